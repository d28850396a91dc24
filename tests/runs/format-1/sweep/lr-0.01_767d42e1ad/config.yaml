# The settings of the run in this folder, as recsys resolved them.
seed: 0
run_dir: sweep/lr-0.01_767d42e1ad
init_from: null
rehearsal: false
name: null
published:
  source: null
  auc: null
  logloss: null
expected_data: null
data:
  shuffle: true
  path:
  - clicks.csv
  valid_path: null
  test_path: null
  split: null
  split_seed: 0
  valid_fraction: 0.3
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
    tags:
      encoding: null
      hash_buckets: null
      min_count: null
      max_vocabulary_size: null
      separator: '|'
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
  categorical:
  - user
  - tags
  dense:
  - price
  ignore: []
  weight: null
  offset: null
  group: null
  columns: null
  delimiter: null
  decimal_comma: null
  quotes: true
model:
  _target_: recsys.models.MLPModel
  embedding_dim: 2
  top_hidden:
  - 2
  dropout: 0.0
  batch_norm: false
  pooling: sum
embedding:
  kind: sok
  initializer: uniform
  initial_scale: null
  frozen: []
  l2: 0.0
  dtype: float32
  hash_tables: false
  hash:
    capacity: null
    admit_after: 1
    eviction: lru
    partitions: 64
  host_memory: false
optimizer:
  lr: 0.01
  beta1: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
  kind: adam
embedding_optimizer:
  lr: 0.01
  beta1: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
  kind: lazy_adam
schedule:
  kind: constant
embedding_schedule:
  kind: constant
strategy:
  kind: single
  workers: 1
  device: auto
  cores: []
trainer:
  max_seconds: null
  checkpoint_every_steps: null
  checkpoint_every_seconds: 1800.0
  keep_checkpoints: 2
  kind: minibatch
  global_batch_size: 1024
  epochs: 1
  max_steps: null
  eval_every_steps: null
  monitor: auc
  min_delta: 0.0
  patience_evals: null
  target_auc: null
  keep_best: true
  clip_norm: null
  precision: float32
  loss_scale: null
  xla: false
tracking:
  mlflow: false
  experiment: recsys
  log_every_steps: 50
  timeout_seconds: 30.0
  profile_steps: null
  profile_trace: false
