"""How good a trained model is, for whom, and why: `evaluate` and `explain`."""
