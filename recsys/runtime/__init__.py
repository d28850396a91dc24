"""The process and the machine: cores, GPUs, signals, and starting TensorFlow with our kernels."""
