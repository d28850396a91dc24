# Linear warm-up, a hold, then polynomial decay.
defaults: [/keys_warmup_poly@_here_, _self_]
warmup_steps: 100
power: 2.0
