# One MLP under a tower for each task.
defaults: [/keys_shared_bottom@_here_, _self_]
_target_: recsys.models.SharedBottom
embedding_dim: 16
shared_hidden: [512, 256]  # The MLP that all towers read.
top_hidden: [64]
dropout: 0.0
batch_norm: false
pooling: sum
