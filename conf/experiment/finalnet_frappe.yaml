# @package _global_
# FinalNet on Frappe_x1, as the BARS benchmark ran it. protocol/frappe.yaml has the data protocol.
# It departs from the source in its random numbers and its order of rows.
defaults:
  - /protocol/frappe
  - _self_
  - override /model: finalnet

published: {auc: 0.9857, logloss: 0.1311}
model:
  embedding_dim: 10
  top_hidden: [400, 400]
  second_hidden: [400]
  batch_norm: true
  dropout: 0.1
embedding:
  l2: 0.1
