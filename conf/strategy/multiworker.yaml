# One process for each rank, over TensorFlow's collectives.
defaults: [/keys_multiworker@_here_, _self_]
