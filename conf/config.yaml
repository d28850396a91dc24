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
rehearsal: auto
name: null
published: {source: null, auc: null, logloss: null}
expected_data: null

hydra:
  # A run makes its own folder, so Hydra gets none.
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: outputs/sweeps
    subdir: .
  help:
    app_name: recsys
    template: |
      recsys trains click-through recommenders.

      Usage: recsys [COMMAND] [GROUP=OPTION ...] [KEY=VALUE ...] [+experiment=NAME]

      Commands:
        train     train, evaluate and record a model, or resume what is in run_dir (the default)
        plan      print placement, memory, traffic, steps and rates; allocate no table
        prepare   build the binary cache of `data` ahead of training
        evaluate  run_dir=DIR input=FILE: print the metrics of a run's best weights as JSON
        predict   run_dir=DIR input=FILE output=FILE: write a score for each row
        export    run_dir=DIR output=DIR: write a SavedModel of raw features, or the tables for SOK
        report    input=DIR: compare the runs below a folder, in a table and a page of plots
        rerun     run_dir=DIR output=DIR: repeat a run from its stored settings, and compare the weights

      Groups:
      $APP_CONFIG_GROUPS
      Flags:
        --cfg job          print every key and its value, and run nothing
        --config-dir DIR   add your own configs
        -m                 run once for each combination, as in -m optimizer.lr=0.01,0.1
                           with hydra/sweeper=optuna: search, as in 'optimizer.lr=interval(0.01,0.1)'
        --hydra-help       Hydra's other flags
