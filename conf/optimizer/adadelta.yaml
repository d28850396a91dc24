# Adadelta.
defaults: [/keys_adadelta@_here_, _self_]
lr: 1.0
