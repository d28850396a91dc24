# Progressive layered extraction (Tang et al., RecSys 2020).
defaults: [/keys_ple@_here_, _self_]
_target_: recsys.models.PLE
embedding_dim: 16
levels: 2  # Levels of experts and gates.
shared_experts: 2  # Experts in a level that all tasks read.
task_experts: 2  # Experts in a level for each task alone.
expert_hidden: [128]  # Each expert's MLP.
top_hidden: [64]
dropout: 0.0
batch_norm: false
pooling: sum
