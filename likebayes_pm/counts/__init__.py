"""Models of counts and measurements, and population genetics.

Each model has a module or package of its own name. They share `univariate` (lists and frequency tables of one
quantity), `tables` (reading counts over categories), `closed_forms` and `plots`.
"""

from likebayes_pm.core.namespaces import public_names

__getattr__, __dir__, __all__ = public_names(__name__, __file__)
