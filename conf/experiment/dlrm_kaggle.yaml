# @package _global_
# The DLRM paper's run on Kaggle's Criteo log (arXiv 1906.00091, section 5.1): data.path=train.txt. Six sevenths train,
# for one epoch and with every id kept; the last is halved into test and validation. The published accuracy, 78.9%, and
# log loss are read off a plot. Not yet reproduced.
# It departs from the source in starting biases at zero, in how it shuffles, and in giving ids that training never saw
# one shared row.
defaults:
  - override /data: criteo_tsv
  - override /model: dlrm
  - override /optimizer: sgd

published: {source: arXiv 1906.00091, logloss: 0.452}
expected_data:
  rows: 39291957
  table_sizes: [1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194,
                27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572]
data:
  split: kaggle
  encoding: vocabulary
model:
  embedding_dim: 16
  bottom_hidden: [512, 256, 64]
  top_hidden: [512, 256]
optimizer:
  lr: 0.1
trainer:
  global_batch_size: 128
  eval_every_steps: 30000
  keep_best: false
