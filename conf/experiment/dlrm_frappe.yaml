# @package _global_
# DLRM, which concatenates its vectors here, on Frappe_x1, as the BARS benchmark ran it. protocol/frappe.yaml has the data protocol.
# It departs from the source in its random numbers and its order of rows, and has no bias before a batch norm.
defaults:
  - /protocol/frappe
  - _self_
  - override /model: dlrm

published: {auc: 0.9840, logloss: 0.1444}
model:
  interaction: concat
  bottom_hidden: []
  embedding_dim: 10
  top_hidden: [400, 400, 400]
  batch_norm: true
  dropout: 0.4
embedding:
  l2: 0.1
