# DLRM (arXiv 1906.00091), in the size that the paper uses on Kaggle.
defaults: [/keys_dlrm@_here_, _self_]
_target_: recsys.models.DLRM
embedding_dim: 16
top_hidden: [512, 256]
dropout: 0.0
batch_norm: false
pooling: sum
bottom_hidden: [512, 256, 64]
interaction: dot
