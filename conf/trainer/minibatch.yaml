# One optimizer step for each batch of rows.
defaults: [/keys_minibatch@_here_, _self_]
global_batch_size: 1024
epochs: 1
