# An MLP over the vectors and the numeric features.
defaults: [/keys_mlp@_here_, _self_]
embedding_dim: 16
top_hidden: [512, 256]
