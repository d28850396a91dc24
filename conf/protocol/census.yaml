# @package _global_
# The two tasks of the MMoE paper's first group, which the PLE paper repeats.
defaults:
  - override /data: table
  - override /schedule: cosine

expected_data:
  rows: 199523
  table_sizes: 30
  categorical_features: 37
  dense_features: 0
data:
  buckets: 256
  min_count: 3
  features:  # most are 0, and the others come in a few exact amounts
    capital_gains: {encoding: vocabulary}
    capital_losses: {encoding: vocabulary}
tasks:
  income: {label: income_over_50k}
  never_married: {label: never_married}
embedding:
  initial_scale: 0.01
optimizer:
  lr: 0.01
trainer:
  epochs: 4
  global_batch_size: 1024
