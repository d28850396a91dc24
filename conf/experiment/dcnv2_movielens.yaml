# @package _global_
# DCN-V2 on MovieLens 100K joined with its users and films, where `liked` is a rating of 4 or 5, on a random 80/10/10
# split. The settings were picked by validation AUC.
defaults:
  - override /data: table
  - override /model: dcnv2
  - override /optimizer: adagrad

expected_data:
  rows: 80000
  table_sizes: [945, 1650, 63, 4, 23, 797, 73, 21]
  ids_per_row: [1, 1, 1, 1, 1, 1, 1, 6]
  dense_features: 1
data:
  label: liked
  dense: [timestamp]
  categorical: [user_id, item_id, age, gender, occupation, zip_code, release_year, genres]
  features:
    genres: {separator: '|'}
  split: random
model:
  structure: parallel
  top_hidden: [128, 64]
  pooling: mean
embedding:
  initial_scale: 0.01
optimizer:
  lr: 0.03
trainer:
  global_batch_size: 512
  epochs: 10
  patience_evals: 2
