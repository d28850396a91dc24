"""Many runs from one command: a grid or a search, each trial in processes of its own."""
