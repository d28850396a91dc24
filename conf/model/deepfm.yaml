# DeepFM (arXiv 1703.04247).
defaults: [/keys_deepfm@_here_, _self_]
embedding_dim: 16
top_hidden: [512, 256]
