"""What a run shows and records: the terminal, metrics.jsonl, MLflow, its provenance and the profiler."""
