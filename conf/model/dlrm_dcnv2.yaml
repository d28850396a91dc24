# DLRM with low-rank cross layers in place of dot products: MLPerf's architecture, in a smaller size.
defaults: [/keys_dlrm_dcnv2@_here_, _self_]
_target_: recsys.models.DLRMDCNv2
embedding_dim: 16
top_hidden: [512, 256]
dropout: 0.0
batch_norm: false
pooling: sum
bottom_hidden: [512, 256]
cross_layers: 3
cross_rank: 64
