# Adam on the rows of the batch only.
defaults: [/keys_lazy_adam@_here_, _self_]
lr: 0.001
