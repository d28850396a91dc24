"""From the files of a text source to the cache, in tasks that are small, independent and remembered."""
