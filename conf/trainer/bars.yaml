# `minibatch` as the BARS benchmark sets it. As an option, and not in protocol/, it can give way to trainer=lbfgs.
defaults: [minibatch, _self_]
global_batch_size: 4096
epochs: 100
patience_evals: 2
min_delta: 1.0e-6
clip_norm: 10.0
