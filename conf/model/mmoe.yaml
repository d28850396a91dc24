# Multi-gate mixture of experts (Ma et al., KDD 2018).
defaults: [/keys_mmoe@_here_, _self_]
_target_: recsys.models.MMoE
embedding_dim: 16
experts: 8  # How many experts.
expert_hidden: [256, 128]  # Each expert's MLP.
top_hidden: [64]
dropout: 0.0
batch_norm: false
pooling: sum
