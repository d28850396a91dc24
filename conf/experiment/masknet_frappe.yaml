# @package _global_
# MaskNet on Frappe_x1, as the BARS benchmark ran it. protocol/frappe.yaml has the data protocol.
# It departs from the source in its random numbers and its order of rows.
defaults:
  - /protocol/frappe
  - _self_
  - override /model: masknet

published: {auc: 0.9837, logloss: 0.1696}
model:
  embedding_dim: 10
  mask_blocks: 3
  block_dim: 50
  mask_ratio: 2.0
  top_hidden: [400, 400, 400]
  dropout: 0.1
embedding:
  l2: 0.1
