# @package _global_
# DIN on MovieLens 1M under ReChorus's protocol (Li et al., RecSys 2024): data.path=FOLDER/ratings.parquet, with
# movies.csv beside it.
defaults:
  - override /data: table
  - override /model: din
  - override /embedding_optimizer: adam

published: {source: 'ReChorus 2.0, RecSys 2024', auc: 0.7904}
expected_data:
  rows: 989404
  table_sizes: [3700, 6040, 20, 26, 9]
  ids_per_row: [1, 1, 6, 1, 1]
  dense_features: 0
  history_length: 20
data:
  time: timestamp
  time_features: [hour, weekday]
  valid_from: 2002-08-05
  test_from: 2002-11-17
  join:
    movies: {path: '${beside:${data.path},movies.csv}', key: movie_id}
  categorical: [user_id, movie_id, genres]
  features:
    genres: {separator: '|'}
  histories:
    movies: {of: movie_id, by: user_id, keep_last: 20}
    their_genres: {of: genres, by: user_id, keep_last: 20}
tasks:
  liked: {label: rating, at_least: 4}
model:
  embedding_dim: 64
  attention_hidden: [64]
  attention_activation: sigmoid
  top_hidden: [512, 64]
  batch_norm: true
  dropout: 0.5
  pooling: mean
embedding:
  initial_scale: 0.01
  l2: 0.0001
optimizer:
  lr: 0.0005
embedding_optimizer:
  lr: ${optimizer.lr}
trainer:
  global_batch_size: 1024
  epochs: 10
  patience_evals: 3
