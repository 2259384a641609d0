"""Simplexes in the compiled density.

PyMC's transform and its Dirichlet density come to some forty Ops a variable, once differentiated, and most
models here have several. One kernel gives the same numbers and compiles sooner, and a gradient of a small
mixture takes 40% less time.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.logprob.transforms import SimplexTransform
from pytensor.graph import Apply, Variable

from likebayes_pm.core.graphs import substitute
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.inference.model.simplex_kernels import reverse_simplex, to_simplex
from likebayes_pm.inference.model.space import Space


class ToSimplex(KernelOp):
    __props__ = ("ndim",)
    differentiable = (0, 1)
    kernels = Kernels(to_simplex, pullback=reverse_simplex)

    def __init__(self, ndim: int) -> None:
        self.ndim = ndim
        batch, other = ("".join(f"{letter}{axis}," for axis in range(ndim - 1)) for letter in "bc")
        self.signature = f"f8({batch}free),f8({other}n)->f8({batch}k),f8(),f8()"

    def make_node(self, *inputs: Any) -> Apply:
        node = super().make_node(*inputs)
        *batch, free = node.inputs[0].type.shape
        shares = pt.tensor(dtype="float64", shape=(*batch, None if free is None else free + 1))
        return Apply(self, node.inputs, [shares, pt.dscalar(), pt.dscalar()])

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[tuple]:
        *batch, free = shapes[0]
        return [(*batch, free + 1), (), ()]


class _KernelSimplex(SimplexTransform):
    """The transform of one variable, whose unconstrained ``value`` is known, and its Dirichlet's density."""

    def __init__(self, value: Variable, concentration: Variable) -> None:
        padded = pt.atleast_Nd(concentration, n=value.ndim)
        self._shares, self._log_jacobian, density = ToSimplex(value.ndim)(value, padded)
        constant = pt.gammaln(concentration.sum(axis=-1)) - pt.gammaln(concentration).sum(axis=-1)
        constant = check_parameters(constant.mean(), concentration > 0, msg="a > 0")
        self.log_density = density + prod(value.shape[axis] for axis in range(value.ndim - 1)) * constant

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return self._shares

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return self._log_jacobian


def by_kernel(
    space: Space,
) -> tuple[Callable[[Sequence[Variable]], list[Variable]], dict[str, Variable], dict[str, Variable]]:
    """Stand-ins for `Space.express`, `Terms.prior` and `Space.log_jacobians`, good for sums of the terms."""
    transforms, priors = dict(space.transforms), dict(space.terms.prior)
    for rv, value in zip(space.rvs, space.inputs, strict=True):
        plain = type(transforms[rv]) is SimplexTransform and value.dtype == "float64"
        if plain and type(rv.owner.op) is type(pm.Dirichlet.rv_op):
            [concentration] = rv.owner.op.dist_params(rv.owner)
            transforms[rv] = simplex = _KernelSimplex(value, *space.terms.express([concentration]))
            priors[rv.name] = simplex.log_density
    own_scale, log_jacobians = space.maps(transforms)
    return partial(substitute, replacements=own_scale), priors, log_jacobians
