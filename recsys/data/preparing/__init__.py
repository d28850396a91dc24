"""From the files of a text source to the cache, in jobs that are small, independent and remembered.

Every job is a function of files with its result in a file, so threads and Dask run the same ones. No result depends on
how the input was divided.
"""
