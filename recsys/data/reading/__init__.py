"""Text and Parquet files, as people have saved them, to labels, numbers and keys."""
