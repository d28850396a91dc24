# Full-batch L-BFGS, for model=logistic.
defaults: [/keys_lbfgs@_here_, _self_]
