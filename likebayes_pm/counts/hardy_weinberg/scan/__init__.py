"""The Hardy-Weinberg scan.

`run` opens the files, and `panel` gives each sample its population and sex.
Each chunk of calls then passes through `ploidy`, which counts genotypes, and `columns`, which tests them.
`departures` summarises a finished scan.
"""
