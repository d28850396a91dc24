# @package _global_
# DCN-V2 on Frappe_x1, as the BARS benchmark ran it. protocol/frappe.yaml has the data protocol.
# It departs from the source in its random numbers and its order of rows, and has no bias before a batch norm.
defaults:
  - /protocol/frappe
  - _self_
  - override /model: dcnv2

published: {auc: 0.9845, logloss: 0.1491}
model:
  cross_layers: 4
  structure: parallel
  embedding_dim: 10
  top_hidden: [400, 400, 400]
  batch_norm: true
  dropout: 0.4
embedding:
  l2: 0.05
