# DLRM (arXiv 1906.00091), in the size that the paper uses on Kaggle.
defaults: [/keys_dlrm@_here_, _self_]
embedding_dim: 16
bottom_hidden: [512, 256, 64]
top_hidden: [512, 256]
