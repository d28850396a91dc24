# @package _global_
# The `dense_demo` workload of docs/performance.md: 100 slots of 10 ids, unpooled, in one table of 8,192 rows.
defaults:
  - override /data: synthetic
  - override /model: dense_demo
  - override /optimizer: adagrad

data:
  rows: 32768
  valid_rows: 8192
  test_rows: 0
  missing_rate: 0.0
  table_sizes: 8192
  categorical_features: 100
  ids_per_row: 10
  dense_features: 0
optimizer:
  lr: 0.001
trainer:
  global_batch_size: 8192
