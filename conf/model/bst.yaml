# Behavior Sequence Transformer (Chen et al., DLP-KDD 2019). It needs a history.
defaults: [/keys_bst@_here_, _self_]
_target_: recsys.models.BST
embedding_dim: 16
transformer_layers: 1  # How many transformer layers read each history.
heads: 4  # Attention heads in a layer.
top_hidden: [1024, 512, 256]
dropout: 0.0
batch_norm: false
pooling: sum
