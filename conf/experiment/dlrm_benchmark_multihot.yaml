# @package _global_
# The `multihot` workload of docs/performance.md: MLPerf's 214 ids a row, in its tables capped at a million rows.
defaults: [dlrm_benchmark_kaggle, _self_]

data:
  table_sizes: [1000000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 1000000, 1000000, 405282, 10,
                2209, 11938, 155, 4, 976, 14, 1000000, 1000000, 1000000, 590152, 12973, 108, 36]
  ids_per_row: [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1]
model:
  embedding_dim: 64
  bottom_hidden: [512, 256]
