# @package _global_
# DeepFM on Frappe_x1, as the BARS benchmark ran it. protocol/frappe.yaml has the data protocol.
# It departs from the source in its random numbers and its order of rows, and has no bias before a batch norm.
# Its linear and deep parts share one bias.
defaults:
  - /protocol/frappe
  - _self_
  - override /model: deepfm

published: {auc: 0.9842, logloss: 0.1482}
model:
  embedding_dim: 10
  top_hidden: [400, 400, 400]
  batch_norm: true
  dropout: 0.2
embedding:
  l2: 0.05
