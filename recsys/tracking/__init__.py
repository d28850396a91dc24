"""The terminal, metrics.jsonl and MLflow."""
