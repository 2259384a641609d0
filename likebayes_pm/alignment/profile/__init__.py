"""Plan 7 profile HMMs: building, training, searching and aligning, and the PyMC model of a family."""
