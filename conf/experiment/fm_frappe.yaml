# @package _global_
# A factorization machine on Frappe_x1, as the BARS benchmark ran it. protocol/frappe.yaml has the data protocol.
# It departs from the source in its random numbers and its order of rows.
defaults:
  - /protocol/frappe
  - _self_
  - override /model: fm

published: {auc: 0.9671, logloss: 0.2065}
model:
  embedding_dim: 10
embedding:
  l2: 5.0e-6
