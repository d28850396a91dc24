# A generated click log in Criteo's form. The table sizes are Kaggle's, capped at 10,000.
defaults: [/keys_synthetic@_here_, _self_]
rows: 600000
valid_rows: 50000
test_rows: 50000
table_sizes: [1460, 583, 10000, 10000, 305, 24, 10000, 633, 3, 10000, 5683, 10000, 3194,
              27, 10000, 10000, 10, 5652, 2173, 4, 10000, 18, 15, 10000, 105, 10000]
