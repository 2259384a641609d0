"""What the families share: errors, the parameter rule, and the bases of kernels, Ops and likelihoods."""

from likebayes_pm.core.namespaces import public_names

__getattr__, __dir__, __all__ = public_names(__name__, __file__)
