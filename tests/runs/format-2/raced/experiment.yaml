# @package _global_
# What `recsys auto` chose. To train it again: recsys +experiment=PATH/experiment.yaml run_dir=DIR
defaults:
  - override /data: table
  - override /embedding: sok
  - override /optimizer: adam
  - override /embedding_optimizer: adam
  - override /schedule: cosine
  - override /strategy: single
  - override /model: mlp

next_day: [trainer.epochs=1, trainer.max_steps=null, trainer.keep_best=true, schedule=constant, optimizer.lr=0.0005]
name: auto
data:
  path: [log.csv]
  min_count: 2
  buckets: 8
  label: click
  categorical: [user, item]
  dense: [number]
model:
  start_at_base_rate: true
  top_hidden: [128, 64]
  dropout: 0.2
  batch_norm: true
  pooling: mean
embedding: {initializer: normal, initial_scale: 0.01, l2: 17.1}
optimizer: {lr: 0.003}
embedding_optimizer: {lr: 0.003}
schedule: {min_lr: 6.0e-05}
trainer: {global_batch_size: 64, epochs: 32, keep_best: false}
tracking: {mlflow: false}
