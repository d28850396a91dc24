# Deep Interest Network (Zhou et al., KDD 2018). It needs a history.
defaults: [/keys_din@_here_, _self_]
_target_: recsys.models.DIN
embedding_dim: 16
attention_hidden: [36]  # The MLP that weighs each event of a history.
attention_activation: dice
top_hidden: [200, 80]
dropout: 0.0
batch_norm: false
pooling: sum
