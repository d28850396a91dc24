# @package _global_
# PLE on Census-Income (KDD): data.path=FOLDER with train, valid and test. The settings were picked on validation rows.
defaults:
  - /protocol/census
  - _self_
  - override /model: ple

model:
  embedding_dim: 8
  expert_hidden: [64]
  top_hidden: [32]
