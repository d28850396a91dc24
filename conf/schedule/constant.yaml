# The optimizer's rate throughout.
defaults: [/keys_constant@_here_, _self_]
