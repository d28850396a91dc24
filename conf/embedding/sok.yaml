# Our fused C++ kernels.
defaults: [/keys_embedding@_here_, _self_]
kind: sok
