# Adam with a running maximum in place of the second moment.
defaults: [/keys_adamax@_here_, _self_]
lr: 0.002
