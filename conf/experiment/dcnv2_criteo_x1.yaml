# @package _global_
# DCN-V2 on Criteo_x1, as the BARS benchmark ran it: data.path=FOLDER with its train.csv, valid.csv and test.csv, a
# random 7:2:1 split whose numbers are used as they are and whose ids are all kept. Not yet reproduced.
# It departs from the source in joining the 13 numbers to x₀ as they are, where the source makes a vector of each.
defaults:
  - /protocol/bars
  - _self_
  - override /model: dcnv2

published: {source: "BARS, Criteo_x1", auc: 0.8142, logloss: 0.4378}
expected_data:
  rows: 33003326
  table_sizes: 80000  # a stand-in for rehearsals and `plan`; the real sizes come from the data
  categorical_features: 26
data:
  dense: [I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13]
  categorical: [C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
                C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]
  standardize: false
model:
  embedding_dim: 10
  cross_layers: 3
  structure: parallel
  top_hidden: [500, 500, 500]
  dropout: 0.1
embedding:
  l2: 1.0e-5
