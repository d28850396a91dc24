# @package _global_
# AutoInt+ on Frappe_x1, as the BARS benchmark ran it. protocol/frappe.yaml has the data protocol.
# It departs from the source in its random numbers and its order of rows, and has no bias before a batch norm.
# One linear layer reads both of its parts.
defaults:
  - /protocol/frappe
  - _self_
  - override /model: autoint

published: {auc: 0.9848, logloss: 0.1490}
model:
  embedding_dim: 10
  attention_layers: 5
  attention_dim: 128
  heads: 4
  attention_dropout: 0.1
  top_hidden: [400, 400, 400]
  batch_norm: true
  dropout: 0.1
embedding:
  l2: 0.1
