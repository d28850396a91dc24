# A factorization machine (Rendle, ICDM 2010).
defaults: [/keys_fm@_here_, _self_]
_target_: recsys.models.FM
embedding_dim: 16
pooling: sum
