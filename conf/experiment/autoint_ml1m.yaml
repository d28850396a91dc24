# @package _global_
# AutoInt on MovieLens 1M under its paper's protocol: data.path=FILE, as scripts/autoint_ml1m.py writes it. Ratings of 3
# are dropped, and neither the user's nor the film's id is a feature.
# Its layers are those of the authors' code. They train for 50 epochs at a constant 0.001, with dropout rates of 0.4 and
# 0.1; the shorter training and the rates below were picked on validation rows.
defaults:
  - override /data: table
  - override /model: autoint
  - override /embedding_optimizer: adam
  - override /schedule: cosine

published: {source: 'arXiv 1810.11921', auc: 0.8456, logloss: 0.3797}
expected_data:
  rows: 591210
  table_sizes: [4, 9, 23, 3441, 20, 39]
  ids_per_row: [1, 1, 1, 1, 6, 1]
  dense_features: 1
data:
  label: liked
  categorical: [gender, age, occupation, zip, genres, year]
  dense: [time]
  features:
    genres: {separator: '|'}
  split: random
model:
  attention_layers: 3
  attention_dim: 64
  heads: 2
  attention_relu: projections
  attention_dropout: 0.1
  top_hidden: []
  pooling: mean
embedding:
  initializer: normal
  initial_scale: 0.01
optimizer:
  lr: 0.003
embedding_optimizer:
  lr: ${optimizer.lr}
trainer:
  global_batch_size: 1024
  epochs: 12
  patience_evals: 5
