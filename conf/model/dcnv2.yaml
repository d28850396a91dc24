# DCN-V2 (arXiv 2008.13535).
defaults: [/keys_dcnv2@_here_, _self_]
embedding_dim: 16
cross_layers: 2
cross_rank: null
structure: stacked
top_hidden: [512, 256]
