# FinalMLP (arXiv 2304.00902).
defaults: [/keys_finalmlp@_here_, _self_]
_target_: recsys.models.FinalMLP
embedding_dim: 16
top_hidden: [512, 256]
second_hidden: [256]  # The second stream's MLP; `top_hidden` is the first's.
gate_hidden: [64]  # Each gate's MLP.
first_gate: []
second_gate: []
heads: 4  # Parts of the bilinear form that joins the streams.
dropout: 0.0
batch_norm: false
pooling: sum
