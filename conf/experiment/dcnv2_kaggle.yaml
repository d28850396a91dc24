# @package _global_
# The DCN-V2 paper's best model on Kaggle's Criteo log (arXiv 2008.13535): data.path=train.txt. Six sevenths train, and
# the last is halved into test and validation. The published figures are means of 5 runs. Not yet reproduced.
# It departs from the source in halving that seventh in order and not at random, starting weights Glorot and not He
# normal, testing the best weights and not their moving average, and updating only the batch's rows. The rate is the
# middle of the range that the source searched, and min_count is a guess at what gave its 2.3 million ids.
defaults:
  - override /data: criteo_tsv
  - override /model: dcnv2
  - override /optimizer: adam

published: {source: arXiv 2008.13535, auc: 0.8115, logloss: 0.4406}
expected_data:
  rows: 39291957
  table_sizes: 88500  # the source's total, spread evenly
  categorical_features: 26
data:
  split: kaggle
  encoding: vocabulary
  min_count: 4
  features:
    I2: {dense_transform: log_plus_4}
model:
  embedding_dim: 39
  cross_layers: 2
  structure: stacked
  top_hidden: [768, 768]
optimizer:
  lr: 0.0003
trainer:
  global_batch_size: 512
  max_steps: 150000
  eval_every_steps: 10000
  clip_norm: 10.0
