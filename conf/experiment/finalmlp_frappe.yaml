# @package _global_
# FinalMLP on Frappe_x1, as the BARS benchmark ran it. protocol/frappe.yaml has the data protocol.
# It departs from the source in its random numbers and its order of rows, and has no bias before a batch norm.
# Its two parts share one bias.
defaults:
  - /protocol/frappe
  - _self_
  - override /model: finalmlp

published: {auc: 0.9861, logloss: 0.1484}
model:
  embedding_dim: 10
  top_hidden: [400]
  second_hidden: [100]
  gate_hidden: [400]
  first_gate: [user]
  second_gate: [item]
  heads: 5
  batch_norm: true
  dropout: 0.4
embedding:
  l2: 0.05
