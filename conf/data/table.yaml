# Any CSV, TSV or Parquet. With only `path` and `label`, the other columns are inferred.
defaults: [/keys_table@_here_, _self_]
standardize: true
