# Optuna's TPE search for the best validation score by trainer.monitor.
defaults: [/keys_optuna@_here_, _self_]
_target_: hydra_plugins.recsys_sweeper.RecsysSweeper
