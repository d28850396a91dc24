# @package _global_
# DCN-V2 on Avazu's click log (train.csv). The settings were picked by validation log loss on a 9,999-row sample.
# At a constant rate the mean prediction swings from step to step, so the rate decays.
defaults:
  - override /data: table
  - override /model: dcnv2
  - override /optimizer: adagrad
  - override /schedule: cosine

expected_data:
  rows: 7999
  table_sizes: 100
  categorical_features: 22
  dense_features: 0
data:
  label: click
  categorical: [hour, C1, banner_pos, site_id, site_domain, site_category, app_id, app_domain, app_category, device_id,
                device_ip, device_model, device_type, device_conn_type, C14, C15, C16, C17, C18, C19, C20, C21]
  min_count: 2
model:
  structure: parallel
  top_hidden: [128, 64]
embedding:
  initial_scale: 0.01
optimizer:
  lr: 0.03
trainer:
  global_batch_size: 256
  epochs: 2
  monitor: logloss
  patience_evals: 3
