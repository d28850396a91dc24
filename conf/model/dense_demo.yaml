# The benchmark model of NVIDIA's Sparse Operation Kit: one shared table, unpooled, into an MLP.
defaults: [/keys_dense_demo@_here_, _self_]
_target_: recsys.models.DenseDemo
embedding_dim: 4
top_hidden: [1024, 1024, 1024, 1024, 1024, 1024]
dropout: 0.0
batch_norm: false
