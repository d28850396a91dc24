"""Which columns a run reads, and as what: from its settings, and else from a sample of the files' values."""
