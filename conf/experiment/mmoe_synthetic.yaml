# @package _global_
# MMoE on a generated log with three related tasks, whose best possible scores are known. It needs no data.
defaults:
  - override /model: mmoe

data:
  rows: 300000
  table_sizes: [1460, 583, 10000, 10000, 305, 24, 10000, 633]
tasks:
  click: {label: click}
  like: {label: like, given: click}
  watch: {label: watch_seconds, kind: regression}
model:
  experts: 4
  expert_hidden: [128, 64]
optimizer:
  lr: 0.003
trainer:
  epochs: 2
