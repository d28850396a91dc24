# The settings of the run in this folder, as recsys resolved them.
# Their checksum: ac17f6ea23a5464c
seed: 0
run_dir: raced
init_from: null
continue_from: null
next_day:
- trainer.epochs=1
- trainer.max_steps=null
- trainer.keep_best=true
- schedule=constant
- optimizer.lr=0.0005
rehearsal: false
name: auto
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
  - log.csv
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
  min_count: 2
  max_vocabulary_size: null
  unseen_rate: 0.0
  dense_transform: null
  standardize: true
  buckets: 8
  pieces: null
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
  categorical:
  - user
  - item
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
  vectors: []
  pad_bags: false
  time: null
  time_zone: UTC
  time_format: null
  time_features: []
  valid_from: null
  test_from: null
  join: {}
  histories: {}
  max_lateness_hours: 24.0
tasks: {}
model:
  _target_: recsys.models.MLPModel
  ensemble_with: {}
  start_at_base_rate: true
  embedding_dim: 16
  top_hidden:
  - 128
  - 64
  dropout: 0.2
  batch_norm: true
  pooling: mean
embedding:
  kind: sok
  initializer: normal
  initial_scale: 0.01
  frozen: []
  l2: 17.1
  dtype: float32
  hash_tables: false
  hash:
    capacity: null
    admit_after: 1
    eviction: lru
    partitions: 64
  host_memory: false
optimizer:
  lr: 0.003
  beta1: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
  kind: adam
embedding_optimizer:
  lr: 0.003
  beta1: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
  kind: adam
schedule:
  min_lr: 6.0e-05
  start_step: null
  warmup_steps: 0
  decay_start_step: null
  decay_steps: null
  reference_batch_size: null
  kind: cosine
embedding_schedule:
  min_lr: 6.0e-05
  start_step: null
  warmup_steps: 0
  decay_start_step: null
  decay_steps: null
  reference_batch_size: null
  kind: cosine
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
  keep_checkpoints: 2
  fused_ops: null
  kind: minibatch
  global_batch_size: 64
  epochs: 32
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
