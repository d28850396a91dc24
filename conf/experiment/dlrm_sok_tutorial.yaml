# @package _global_
# The DLRM tutorial of NVIDIA's Sparse Operation Kit, for which no result is published. It departs from the tutorial in
# shuffling, feeding the top MLP the 351 dot products without their 378 zeros, starting weights Glorot normal, and
# scoring all validation rows now and then in place of one batch every 100 steps.
defaults:
  - override /data: criteo_tsv
  - override /model: dlrm
  - override /optimizer: adam
  - override /embedding_optimizer: sgd
  - override /embedding_schedule: warmup_poly
  - override /strategy: multiworker

expected_data:
  rows: 4195155968
  table_sizes: [39884407, 39043, 17289, 7420, 20263, 3, 7120, 1543, 63, 38532952, 2953546, 403346, 10,
                2208, 11938, 155, 4, 976, 14, 39979772, 25641295, 39664985, 585935, 12972, 108, 36]
data:
  preprocessed: true
  table_sizes: ${expected_data.table_sizes}
model:
  embedding_dim: 32
  bottom_hidden: [512, 256]
  top_hidden: [1024, 1024, 512, 256]
embedding:
  initial_scale: 0.05
embedding_optimizer:
  lr: 10.0  # 1.25 for each 2,048 rows of the batch
embedding_schedule:
  warmup_steps: 8000
  decay_start_step: 70000
  decay_steps: 30000
  min_lr: 0.01
strategy:
  workers: 4
  device: gpu
trainer:
  global_batch_size: 16384
  tf32: true
  eval_every_steps: 12800
  target_auc: 0.8025
  keep_best: false
  checkpoint_every_steps: 0  # each is very large, so only by the clock and at the end
