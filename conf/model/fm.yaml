# A factorization machine (Rendle, ICDM 2010).
defaults: [/keys_fm@_here_, _self_]
embedding_dim: 16
