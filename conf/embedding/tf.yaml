# The same mathematics in stock TensorFlow ops.
defaults: [/keys_embedding@_here_, _self_]
kind: tf
