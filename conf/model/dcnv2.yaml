# DCN-V2 (arXiv 2008.13535).
defaults: [/keys_dcnv2@_here_, _self_]
_target_: recsys.models.DCNv2
embedding_dim: 16
top_hidden: [512, 256]
dropout: 0.0
batch_norm: false
pooling: sum
cross_layers: 2
cross_rank: null
structure: stacked
cross_experts: null
