# Deep & Cross Network (arXiv 1708.05123).
defaults: [/keys_dcn@_here_, _self_]
embedding_dim: 16
cross_layers: 3
top_hidden: [512, 256]
