"""The binary layouts. Each describes its files as Shards, and copies nothing."""
