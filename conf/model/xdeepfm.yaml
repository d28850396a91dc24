# xDeepFM (arXiv 1803.05170).
defaults: [/keys_xdeepfm@_here_, _self_]
_target_: recsys.models.XDeepFM
embedding_dim: 16
cin_maps: [32]  # Maps in each layer of the compressed interaction network.
top_hidden: [512, 256]
dropout: 0.0
batch_norm: false
pooling: sum
