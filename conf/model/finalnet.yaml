# FinalNet (Zhu et al., SIGIR 2023).
defaults: [/keys_finalnet@_here_, _self_]
_target_: recsys.models.FinalNet
embedding_dim: 16
top_hidden: [256, 256]
second_hidden: [256]  # The second block's layers; `top_hidden` has the first's.
dropout: 0.0
batch_norm: false
pooling: sum
