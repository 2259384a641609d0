"""Hardy-Weinberg equilibrium: the model of a locus, its tests, and scans of a genome."""
