# Logistic regression: a weight for each id and for each numeric feature.
defaults: [/keys_logistic@_here_, _self_]
_target_: recsys.models.Logistic
pooling: sum
