"""From a log's checked values to rows: left joins, the order of time, and histories. DuckDB does the work."""
