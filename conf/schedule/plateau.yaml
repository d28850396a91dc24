# Cuts the rate when trainer.monitor stops improving.
defaults: [/keys_plateau@_here_, _self_]
factor: 0.1
patience_evals: 1
