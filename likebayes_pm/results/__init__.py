"""What becomes of a result.

`storage` saves and loads it, `plots` draws it, and `report` writes it up. `batch` runs one analysis on many data
sets, and `checkpoints` lets long work resume, under the keys of `fingerprints`.
"""

from likebayes_pm.core.namespaces import public_names

__getattr__, __dir__, __all__ = public_names(__name__, __file__)
