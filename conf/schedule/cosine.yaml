# Linear warm-up, a hold, then half a cosine.
defaults: [/keys_cosine@_here_, _self_]
warmup_steps: 0
