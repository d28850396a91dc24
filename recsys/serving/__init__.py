"""Using a trained model: `evaluate`, `predict` and `export`."""
