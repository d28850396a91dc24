"""Tables and plots over runs. Nothing here imports TensorFlow."""
