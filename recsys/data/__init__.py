"""Files to Datasets, the encoding of ids, and the order of rows. Nothing here imports TensorFlow."""
