# Logistic regression: a weight for each id and for each numeric feature.
defaults: [/keys_logistic@_here_, _self_]
