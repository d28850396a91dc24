# @package _global_
# MLPerf Training's DLRM-DCNv2 on the multi-hot Terabyte log, which reaches AUC 0.80275 in about 0.8 of an epoch.
# It departs from the reference in starting the MLPs Glorot normal with zero biases, and in how it shuffles.
defaults:
  - override /data: binary
  - override /model: dlrm_dcnv2
  - override /optimizer: adagrad
  - override /strategy: multiworker

expected_data:
  rows: 4195197692
  table_sizes: [40000000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40000000, 3067956, 405282, 10,
                2209, 11938, 155, 4, 976, 14, 40000000, 40000000, 40000000, 590152, 12973, 108, 36]
  ids_per_row: [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1]
model:
  embedding_dim: 128
  bottom_hidden: [512, 256]
  cross_layers: 3
  cross_rank: 512
  top_hidden: [1024, 1024, 512, 256]
optimizer:
  lr: 0.004
strategy:
  workers: 8
  device: gpu
trainer:
  global_batch_size: 65536
  tf32: true
  eval_every_steps: 3200
  target_auc: 0.80275
  keep_best: false
  checkpoint_every_steps: 0  # each is very large, so only by the clock and at the end
