# MaskNet (arXiv 2102.07619).
defaults: [/keys_masknet@_here_, _self_]
_target_: recsys.models.MaskNet
embedding_dim: 16
mask_blocks: 3  # How many mask blocks.
block_dim: 64  # The width of each one's output.
mask_ratio: 1.0
structure: parallel
top_hidden: [256]
dropout: 0.0
batch_norm: false
pooling: sum
