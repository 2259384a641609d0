"""The Hardy-Weinberg scan.

`run` opens the files, and `panel` gives each sample its population and sex.
Each chunk of calls then passes through `ploidy`, which counts genotypes, and `columns`, which tests them.
`likelihoods` replaces the results of doubtful calls. `departures` summarises a finished scan.
"""
