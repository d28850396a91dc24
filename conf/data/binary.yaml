# The binary layout of NVIDIA's Sparse Operation Kit, one-hot or multi-hot, read in place.
defaults: [/keys_binary@_here_, _self_]
