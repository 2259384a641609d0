"""What the families and the routes share.

- Users' input: `errors`, `checks`, `options`, `labels`, `times` and `seeds`.
- Writing a model: `factory`, and the bases in `kernels`, `simd`, `ops` and `distributions`.
- What a family tells the routes: `protocols`, found by `likelihoods`; `conjugate` and `pymc_likelihoods`.
- Reading a model: `graphs`, `flat_graphs`, `reuse`, `draws` and `model_text`.
- Running: `parallel`, `threads`, `progress` and `notebooks`.
"""

from likebayes_pm.core.namespaces import public_names

__getattr__, __dir__, __all__ = public_names(__name__, __file__)
