# @package _global_
# Logistic regression on Frappe_x1, as the BARS benchmark ran it. protocol/frappe.yaml has the data protocol.
# It departs from the source in its random numbers and its order of rows.
defaults:
  - /protocol/frappe
  - _self_
  - override /model: logistic

published: {auc: 0.9356, logloss: 0.3076}
embedding:
  l2: 1.0e-5
