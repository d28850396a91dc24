# One process for each rank, over Horovod and MPI. scripts/install-horovod builds it.
defaults: [/keys_horovod@_here_, _self_]
