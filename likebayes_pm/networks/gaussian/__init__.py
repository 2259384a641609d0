"""Linear Gaussian networks: `network` has known parameters, and `distribution` is the likelihood of rows."""
