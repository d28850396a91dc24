# Adam. Tables follow it as lazy_adam.
defaults: [/keys_adam@_here_, _self_]
lr: 0.001
