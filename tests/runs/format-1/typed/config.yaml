# The settings of the run in this folder, as recsys resolved them.
seed: 0
run_dir: typed
init_from: null
rehearsal: false
name: dcnv2_avazu
published:
  source: null
  auc: null
  logloss: null
expected_data:
  rows: 7999
  table_sizes:
  - 100
  ids_per_row:
  - 1
  categorical_features: 22
  dense_features: 0
data:
  shuffle: true
  path:
  - typed.parquet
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
  min_count: 2
  max_vocabulary_size: null
  dense_transform: null
  standardize: true
  buckets: null
  features: {}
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
  ignore: []
  weight: null
  offset: null
  group: null
  columns: null
  delimiter: null
  decimal_comma: null
  quotes: true
model:
  _target_: recsys.models.DenseDemo
  embedding_dim: 2
  top_hidden:
  - 4
  dropout: 0.0
  batch_norm: false
embedding:
  kind: sok
  initializer: uniform
  initial_scale: 0.5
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
  lr: 0.03
  epsilon: 1.0e-08
  initial_accumulator: 0.0
  kind: adagrad
embedding_optimizer:
  lr: 0.03
  epsilon: 1.0e-08
  initial_accumulator: 0.0
  kind: adagrad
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
  keep_checkpoints: 1
  kind: minibatch
  global_batch_size: 18
  epochs: 10
  max_steps: 3
  eval_every_steps: null
  monitor: auc
  min_delta: 0.0
  patience_evals: 3
  target_auc: null
  keep_best: false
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
