# Criteo text: a label, 13 counts and 26 ids a line.
defaults: [/keys_criteo_tsv@_here_, _self_]
