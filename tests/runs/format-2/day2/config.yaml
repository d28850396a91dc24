# The settings of the run in this folder, as recsys resolved them.
# Their checksum: 525f99d22f1b3270
seed: 0
run_dir: day2
init_from: null
continue_from: day1
next_day:
- optimizer.lr=0.02
rehearsal: false
name: null
published:
  source: null
  auc: null
  logloss: null
expected_data: null
data:
  shuffle: true
  negative_rate: 1.0
  sample_rows: null
  path:
  - day2.csv
  valid_path: null
  test_path: null
  split: time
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
  min_count: 4
  max_vocabulary_size: null
  unseen_rate: 0.0
  dense_transform: null
  standardize: true
  buckets: null
  pieces: 2
  features:
    tags:
      encoding: null
      hash_buckets: null
      min_count: null
      max_vocabulary_size: null
      separator: ;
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
  label: null
  categorical:
  - user
  - item
  - tags
  dense:
  - number
  ignore: []
  weight: null
  offset: null
  group: null
  columns: null
  delimiter: null
  decimal_comma: null
  quotes: true
  vectors:
  - look
  pad_bags: false
  time: time
  time_zone: UTC
  time_format: null
  time_features:
  - hour
  valid_from: null
  test_from: null
  join:
    items:
      path:
      - items.csv
      key:
      - item
      right_key: null
      columns: null
      header: null
      delimiter: null
      decimal_comma: null
      quotes: null
  histories:
    liked:
      of: tags
      by:
      - user
      where: click
      keep_last: 3
    seen:
      of: item
      by:
      - user
      where: null
      keep_last: 3
  max_lateness_hours: 24.0
tasks:
  click:
    label: click
    kind: binary
    weight: 1.0
    at_least: null
    positive_label: null
    given: null
    transform: none
    loss: squared
    huber_delta: 1.0
  watch:
    label: watch
    kind: regression
    weight: 1.0
    at_least: null
    positive_label: null
    given: null
    transform: none
    loss: squared
    huber_delta: 1.0
model:
  _target_: recsys.models.DIN
  ensemble_with:
    wide:
      model: logistic
      weight: 1.0
      vector_scale: 1.0
      l2_scale: 1.0
  start_at_base_rate: false
  embedding_dim: 2
  attention_hidden:
  - 36
  attention_activation: dice
  top_hidden:
  - 4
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
  lr: 0.02
  beta1: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
  kind: adam
embedding_optimizer:
  lr: 0.02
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
  test: true
  checkpoint_every_steps: null
  checkpoint_every_seconds: 1800.0
  keep_checkpoints: 1
  fused_ops: null
  kind: minibatch
  global_batch_size: 40
  epochs: 1
  max_steps: null
  eval_every_steps: null
  monitor: auc
  min_delta: 0.0
  patience_evals: null
  target_auc: null
  keep_best: false
  clip_norm: null
  precision: float32
  loss_scale: null
  tf32: false
  xla: false
tracking:
  mlflow: false
  experiment: recsys
  log_every_steps: 50
  timeout_seconds: 30.0
  profile_steps: null
  profile_trace: false
