# One process for each stage of the model's layers, over TensorFlow's collectives.
defaults: [/keys_pipeline@_here_, _self_]
