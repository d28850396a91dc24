# One process, with a thread and a device for each rank.
defaults: [/keys_mirrored@_here_, _self_]
