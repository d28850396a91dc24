# @package _global_
# How the BARS benchmark trains every model with FuxiCTR. The experiments that reproduce it start from this.
defaults:
  - override /data: table
  - override /optimizer: adam
  - override /embedding_optimizer: adam
  - override /schedule: plateau
  - override /trainer: bars

data:
  label: label
embedding:
  initializer: normal
  initial_scale: 1.0e-4
optimizer:
  lr: 0.001
embedding_optimizer:
  lr: ${optimizer.lr}
schedule:
  factor: 0.1
  patience_evals: 1
  min_lr: 1.0e-6
