"""One short file for each command. It wires other packages together, and takes the command's settings."""
