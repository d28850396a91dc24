# Stochastic gradient descent, with optional momentum.
defaults: [/keys_sgd@_here_, _self_]
lr: 0.1
