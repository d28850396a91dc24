"""Files to Datasets, the encoding of ids, and the order of rows. Nothing here imports TensorFlow.

To train, `sources.open_data` returns `Splits`, each a `Dataset` from which `Batches` takes one `Batch` a step. Binary
files are read in place (binary.py, layouts/). Text and Parquet are encoded once into the cache (encoded.py): choosing/
decides what each column is, reading/ checks the values, events/ joins them and finds histories, and preparing/ runs it.

To score, inputs/ streams files under a run's `Encoding`, and requests/ does the same faster for a few rows in memory.

Two callbacks are passed down: `say` prints a line, and `warn` prints one as a warning.
"""
