# @package _global_
# DLRM on some tens of thousands of Criteo rows. The settings were picked by validation AUC on a 25,816-row sample.
defaults:
  - override /data: criteo_tsv
  - override /model: dlrm
  - override /optimizer: adagrad

expected_data:
  rows: 25816
  table_sizes: 200
  categorical_features: 26
data:
  encoding: vocabulary
  min_count: 10
model:
  embedding_dim: 32
  bottom_hidden: [64]
  top_hidden: [256, 128]
embedding:
  initial_scale: 0.01
optimizer:
  lr: 0.02
trainer:
  global_batch_size: 256
  epochs: 20
  eval_every_steps: 50
  patience_evals: 6
