# AutoInt (arXiv 1810.11921). With an MLP it is AutoInt+; top_hidden=[] leaves that out.
defaults: [/keys_autoint@_here_, _self_]
_target_: recsys.models.AutoInt
embedding_dim: 16
attention_layers: 3  # How many layers of self-attention.
attention_dim: 32  # Their width, which the heads share.
heads: 2  # Attention heads.
attention_relu: result
attention_dropout: 0.0
embedding_dropout: 0.0
top_hidden: [512, 256]
dropout: 0.0
batch_norm: false
pooling: sum
