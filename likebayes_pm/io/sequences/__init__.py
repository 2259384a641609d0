"""Sequences, alignments and profiles.

`alignment` is the type and `alphabets` its letters. `alignment_files` tells a file's format and hands it to
`fasta`, `phylip`, `clustal_stockholm`, `maf` or `nexus_matrices`, and a table to `character_tables`.
`mixed_alignment` holds several alphabets at once, and `concatenation` joins genes.
`nexus_sets`, `partition_files` and `model_names` divide the sites. `hmmer` reads and writes profiles.
"""
