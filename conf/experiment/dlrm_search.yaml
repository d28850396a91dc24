# @package _global_
# With -m, a search for the small DLRM with the highest validation AUC on generated data.
defaults:
  - override /optimizer: adagrad
  - override /hydra/sweeper: optuna

data:
  rows: 100000
  valid_rows: 20000
  test_rows: 20000
model:
  bottom_hidden: [64]
  top_hidden: [128, 64]
trainer:
  epochs: 2
  monitor: auc
hydra:
  sweeper:
    n_trials: 12
    n_startup_trials: 5
    params:
      optimizer.lr: tag(log, interval(0.001, 0.3))
      model.embedding_dim: choice(4, 8, 16)
      model.dropout: interval(0, 0.5)
