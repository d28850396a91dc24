# Every combination of the swept values.
defaults: [/keys_grid@_here_, _self_]
_target_: hydra_plugins.recsys_sweeper.RecsysSweeper
