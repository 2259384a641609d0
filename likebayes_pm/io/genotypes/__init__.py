"""Genotypes in tables, lists and mappings.

`locus` counts those of one locus, which `layouts` brings to one table and `calls` splits into alleles.
`reading` reads many loci, from a table or the files of `programs`, and `study` counts them.
`count_tables` reads counts with a row for each variant. `other_formats` explains files that are no tables.
"""
