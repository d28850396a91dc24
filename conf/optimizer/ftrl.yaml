# FTRL-Proximal.
defaults: [/keys_ftrl@_here_, _self_]
lr: 0.01
