"""The Hardy-Weinberg scan. `run` holds the entry points, and feeds each chunk to `ploidy` and then `columns`."""
