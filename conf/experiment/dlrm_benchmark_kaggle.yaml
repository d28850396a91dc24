# @package _global_
# The `kaggle` workload of docs/performance.md: one id a feature, in tables of the sizes that Kaggle's Criteo data has.
defaults:
  - override /data: synthetic
  - override /model: dlrm
  - override /optimizer: adagrad

data:
  rows: 524288
  valid_rows: 16384
  test_rows: 0
  missing_rate: 0.0
  skew: 1.0
  table_sizes: [1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194,
                27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572]
model:
  embedding_dim: 16
  bottom_hidden: [512, 256, 64]
  top_hidden: [512, 256]
trainer:
  global_batch_size: 2048
