"""What the families share: errors, parameters, kernels and Ops, and the shortcuts offered to inference."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
