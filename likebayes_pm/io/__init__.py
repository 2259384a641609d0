"""Readers and writers of outside formats, and the plain data types they return.

`text` opens and writes every file. The formats are in `tables`, `sequences`, `trees`, `genotypes`, `variants`,
`tracks` (BED and bedGraph) and `bif`. `nexus` has the syntax that alignments and trees share.
"""

from likebayes_pm.core.namespaces import public_names

__getattr__, __dir__, __all__ = public_names(__name__, __file__)
