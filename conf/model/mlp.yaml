# An MLP over the vectors and the numeric features.
defaults: [/keys_mlp@_here_, _self_]
_target_: recsys.models.MLPModel
embedding_dim: 16
top_hidden: [512, 256]
dropout: 0.0
batch_norm: false
pooling: sum
