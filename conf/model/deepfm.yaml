# DeepFM (arXiv 1703.04247).
defaults: [/keys_deepfm@_here_, _self_]
_target_: recsys.models.DeepFM
embedding_dim: 16
top_hidden: [512, 256]
dropout: 0.0
batch_norm: false
pooling: sum
