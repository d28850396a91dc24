"""A few rows in memory to a batch, in a millisecond. The result is what data/inputs/ gives for the same rows."""
