# One process.
defaults: [/keys_single@_here_, _self_]
