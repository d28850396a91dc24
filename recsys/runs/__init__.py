"""What a run leaves on disk: its folder and its checkpoints. Training writes them, and serving reads them."""
