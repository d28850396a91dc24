# @package _global_
# The DCN benchmark of NVIDIA's Sparse Operation Kit: MLPerf's DLRM-DCNv2 on hash tables, with DLRM's SGD and schedule.
# It departs from the kit in starting rows within ±√(1/rows), and in not scaling their step by the number of workers.
defaults:
  - dlrm_dcnv2_8gpu
  - _self_
  - override /optimizer: sgd
  - override /schedule: warmup_poly

embedding:
  hash_tables: true
optimizer:
  lr: 24.0
schedule:
  warmup_steps: 2750
  decay_start_step: 49315
  decay_steps: 27772
  min_lr: 1.0e-7
  reference_batch_size: 55296
trainer:
  eval_every_steps: 3793
  target_auc: 0.8025
