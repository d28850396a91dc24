# @package _global_
# A plain MLP on Frappe_x1, as the BARS benchmark ran it. protocol/frappe.yaml has the data protocol.
# It departs from the source in its random numbers and its order of rows, and has no bias before a batch norm.
defaults:
  - /protocol/frappe
  - _self_
  - override /model: mlp

published: {auc: 0.9833, logloss: 0.1622}
model:
  embedding_dim: 10
  top_hidden: [400, 400, 400]
  batch_norm: true
  dropout: 0.2
embedding:
  l2: 0.05
