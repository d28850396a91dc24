# @package _global_
# A deep MLP on generated data, cut into 8 stages.
defaults:
  - override /model: mlp
  - override /strategy: pipeline

data:
  rows: 131072
  valid_rows: 8192
  test_rows: 8192
model:
  top_hidden: [1024, 2048, 1024, 2048, 1024, 2048, 1024, 2048, 1024]
optimizer:
  lr: 0.0003
strategy:
  workers: 8
trainer:
  global_batch_size: 4096
