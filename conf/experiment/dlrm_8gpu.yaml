# @package _global_
# MLPerf Training's DLRM on the Criteo Terabyte log, which reaches AUC 0.8025 in about 0.9 of an epoch.
# It departs from the reference in starting biases at zero, and in how it shuffles.
defaults:
  - override /data: binary
  - override /model: dlrm
  - override /optimizer: sgd
  - override /schedule: warmup_poly
  - override /strategy: multiworker

expected_data:
  rows: 4195197692
  table_sizes: [39884406, 39043, 17289, 7420, 20263, 3, 7120, 1543, 63, 38532951, 2953546, 403346, 10,
                2208, 11938, 155, 4, 976, 14, 39979771, 25641295, 39664984, 585935, 12972, 108, 36]
model:
  embedding_dim: 128
  bottom_hidden: [512, 256]
  top_hidden: [1024, 1024, 512, 256]
optimizer:
  lr: 24.0
schedule:
  warmup_steps: 2750
  decay_start_step: 49315
  decay_steps: 27772
  min_lr: 1.0e-7
  reference_batch_size: 55296
strategy:
  workers: 8
  device: gpu
trainer:
  global_batch_size: 55296
  tf32: true
  eval_every_steps: 3793
  target_auc: 0.8025
  keep_best: false
  checkpoint_every_steps: 0  # each is very large, so only by the clock and at the end
