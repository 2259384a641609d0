"""Linear Gaussian networks: their queries and likelihood."""
