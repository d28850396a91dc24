"""Rows for a trained model to score, from raw or binary files or a frame, in order and under the run's encoding."""
