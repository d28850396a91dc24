"""From the files of a text source to the cache, in jobs that are small, independent and remembered."""
