# Each option starts from /keys_NAME: all of its keys, with the defaults of recsys/config/. `--cfg job` prints them.
defaults:
  - _self_
  - data: synthetic
  - model: dlrm
  - embedding: sok
  - optimizer: adam
  - embedding_optimizer: follow
  - schedule: constant
  - embedding_schedule: follow
  - strategy: single
  - trainer: minibatch
  - keys_tracking@tracking
  - hydra/default_sweeper
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
run_dir: null
init_from: null
continue_from: null
next_day: null
rehearsal: auto
name: null
published: {source: null, auc: null, logloss: null}
expected_data: null
tasks: {}

hydra:
  # A run makes its own folder, so Hydra gets none.
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: outputs/sweeps
    subdir: .
