"""Hardy-Weinberg equilibrium.

- The model: the factory is in `model`, its data in `locus`, and its distributions in `genotypes` (one
  population) and `populations` (several, with F_ST).
- `low_coverage` has the model for genotype likelihoods, and `loci` that of many loci and populations.
- The tests of one locus: `classical_tests` reports what `exact_test` computes.
- `scan` runs `exact_test` on every variant of a genome.
"""
