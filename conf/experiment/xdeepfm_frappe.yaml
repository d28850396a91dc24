# @package _global_
# xDeepFM on Frappe_x1, as the BARS benchmark ran it. protocol/frappe.yaml has the data protocol.
# It departs from the source in its random numbers and its order of rows, and has no bias before a batch norm.
# One linear layer reads its interactions and its MLP.
defaults:
  - /protocol/frappe
  - _self_
  - override /model: xdeepfm

published: {auc: 0.9845, logloss: 0.1466}
model:
  embedding_dim: 10
  cin_maps: [64]
  top_hidden: [400, 400, 400]
  batch_norm: true
  dropout: 0.2
embedding:
  l2: 0.1
