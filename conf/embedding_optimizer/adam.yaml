# True Adam: every row of every table moves at every step.
defaults: [/keys_adam@_here_, _self_]
lr: 0.001
