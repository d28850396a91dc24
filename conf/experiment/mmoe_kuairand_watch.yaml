# @package _global_
# The same with watch time in milliseconds, by whose RMSE the weights are kept.
defaults: [mmoe_kuairand, _self_]

tasks:
  watch: {label: play_time_ms, kind: regression}
trainer:
  monitor: tasks.watch.rmse
