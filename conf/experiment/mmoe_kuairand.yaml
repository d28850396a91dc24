# @package _global_
# MMoE for click, long view and like on KuaiRand-Pure. The settings were picked on validation rows.
defaults:
  - /protocol/kuairand
  - _self_
  - override /model: mmoe

tasks:
  click: {label: is_click}
  long_view: {label: long_view}
  like: {label: is_like}
model:
  experts: 4
  expert_hidden: [64]
  top_hidden: [32]
