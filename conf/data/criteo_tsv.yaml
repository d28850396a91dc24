# Raw Criteo text: a label, 13 counts and 26 hexadecimal ids a line.
defaults: [/keys_criteo_tsv@_here_, _self_]
encoding: hash
hash_buckets: 100000
