# Adagrad with one accumulator for each row.
defaults: [/keys_rowwise_adagrad@_here_, _self_]
lr: 0.01
