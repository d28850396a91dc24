# Deep & Cross Network (arXiv 1708.05123).
defaults: [/keys_dcn@_here_, _self_]
_target_: recsys.models.DCN
embedding_dim: 16
top_hidden: [512, 256]
dropout: 0.0
batch_norm: false
pooling: sum
cross_layers: 3
