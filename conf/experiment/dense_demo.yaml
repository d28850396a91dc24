# @package _global_
# The DenseDemo benchmark of NVIDIA's Sparse Operation Kit, on 8 devices of 8,192 rows each. Its data is generated
# either way, so it rehearses until rehearsal=false.
defaults:
  - dense_demo_benchmark
  - _self_
  - override /optimizer: adam
  - override /strategy: multiworker

rehearsal: true
data:
  rows: 1048576
  valid_rows: 65536
strategy:
  workers: 8
  device: gpu
trainer:
  global_batch_size: 65536
  tf32: true
  epochs: 4
