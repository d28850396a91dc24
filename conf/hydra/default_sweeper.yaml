# @package _global_
# In config.yaml itself, this would also override an experiment's choice.
defaults: [override /hydra/sweeper: grid]
