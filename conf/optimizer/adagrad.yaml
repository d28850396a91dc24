# Adagrad, with an accumulator for each weight.
defaults: [/keys_adagrad@_here_, _self_]
lr: 0.01
