seed: 0
run_dir: run
init_from: null
rehearsal: false
expected_data: null
data:
  shuffle: true
  path:
  - clicks.csv
  valid_path: null
  test_path: null
  split: null
  split_seed: 0
  valid_fraction: 0.1
  test_fraction: 0.1
  train_range: null
  valid_range: null
  test_range: null
  table_sizes: null
  multi_hot: null
  cache_dir: outputs/cache
  encoding: null
  hash_buckets:
  - 100000
  min_count: 1
  max_vocabulary_size: null
  dense_transform: null
  standardize: true
  buckets: null
  features:
    age:
      encoding: hash
      hash_buckets: 5
      min_count: null
      max_vocabulary_size: null
      separator: null
      keep_first: null
      dense_transform: null
      standardize: null
      buckets: null
      boundaries: null
  positive_label: null
  missing_values:
  - NA
  - N/A
  - n/a
  - '#N/A'
  - NaN
  - nan
  - 'NULL'
  - 'null'
  - None
  - \N
  max_bad_rows: 0
  threads: null
  dask_scheduler: null
  kind: table
  label: click
  categorical: null
  dense: []
  ignore:
  - id
  weight: null
  offset: null
  group: null
  columns: null
  delimiter: null
  decimal_comma: null
  quotes: true
model:
  _target_: recsys.models.DCNv2
  embedding_dim: 2
  top_hidden:
  - 4
  dropout: 0.1
  batch_norm: true
  pooling: sum
  cross_layers: 1
  cross_rank: null
  structure: stacked
embedding:
  kind: sok
  initializer: uniform
  initial_scale: null
  frozen: []
  l2: 0.0
  dtype: float32
  hash_tables: true
  hash:
    capacity: 10
    admit_after: 2
    eviction: lfu
    partitions: 2
optimizer:
  lr: 0.2
  epsilon: 1.0e-08
  initial_accumulator: 0.1
  kind: adagrad
embedding_optimizer:
  lr: 0.2
  epsilon: 1.0e-08
  initial_accumulator: 0.1
  kind: adagrad
schedule:
  min_lr: 0.0
  kind: plateau
  factor: 0.1
  patience_evals: 1
embedding_schedule:
  min_lr: 0.0
  kind: plateau
  factor: 0.1
  patience_evals: 1
strategy:
  workers: 2
  device: auto
  sharding: row_wise
  table_sharding: {}
  compress_gradients: false
  timeout_seconds: 300.0
  kind: mirrored
trainer:
  kind: minibatch
  global_batch_size: 16
  epochs: 1
  max_steps: 6
  max_seconds: null
  eval_every_steps: 3
  monitor: auc
  min_delta: 0.0
  patience_evals: null
  target_auc: null
  keep_best: true
  checkpoint_every_steps: null
  checkpoint_every_seconds: 1800.0
  keep_checkpoints: 1
  clip_norm: null
tracking:
  mlflow: false
  experiment: recsys
  log_every_steps: 50
  timeout_seconds: 30.0
