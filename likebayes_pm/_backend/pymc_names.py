"""The private names of PyMC and PyTensor that have no public equivalent, so that both backends need them."""

from collections.abc import Callable, Mapping

import pymc as pm

# Single-dispatch functions: ``@dispatch_logprob.register(SomeRV)`` gives a random variable its density.
from pymc.distributions.distribution import _support_point as dispatch_support_point
from pymc.distributions.multivariate import _LKJCholeskyCovRV as LKJCholeskyCovRV
from pymc.distributions.transforms import _default_transform as dispatch_default_transform
from pymc.logprob.abstract import _logprob as dispatch_logprob

__all__ = [
    "LKJCholeskyCovRV",
    "dispatch_default_transform",
    "dispatch_logprob",
    "dispatch_support_point",
    "register_jax_sampler",
    "set_coords",
]


def set_coords(model: pm.Model, coords: Mapping[str, tuple | None]) -> None:
    """Replace the labels of dimensions. ``model.set_dim`` cannot remove labels, or relabel a fixed length."""
    model._coords.update(coords)


def register_jax_sampler(rv_class: type) -> Callable:
    """The decorator for a function that tells JAX how to draw from ``rv_class``. It imports JAX."""
    from pytensor.link.jax.dispatch.random import jax_sample_fn

    return jax_sample_fn.register(rv_class)
