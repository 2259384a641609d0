"""Files of many variants, streamed as counts of calls.

`formats` picks the reader, `vcf` or `plink`. Both yield the types in `chunks`, and count with `kernels`.
`pedigree` reads PLINK's fam file, and `sites` the genotype likelihoods of one site.
"""
