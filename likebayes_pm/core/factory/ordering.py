"""Priors restricted to increasing order, which give exchangeable hidden states stable labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import Ordered
from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable

from likebayes_pm._backend.pymc_names import (
    dispatch_default_transform,
    dispatch_logprob,
    dispatch_support_point,
)
from likebayes_pm.core.factory.supports import default_transform, is_random, prior_bounds
from likebayes_pm.core.graphs import current_values, shape_of, unwrap


class SortedRV(pm.SymbolicRandomVariable):
    r"""The order statistics of an independent, identically distributed vector.

    The density is :math:`K!\prod_k p(x_k)` on increasing vectors. It integrates to one, so a symmetric
    model has the same evidence with and without the ordering.
    """

    extended_signature = "(k)->(k)"
    _print_name = ("Sorted", "\\operatorname{Sorted}")


def sorted_prior(dist: Variable) -> Variable:
    """The sorted form of ``dist``, a vector of independent draws from one distribution."""
    vector = dist.type()
    return SortedRV(inputs=[vector], outputs=[pt.sort(vector)])(dist)


def is_symmetric(given: Any, shape: Sequence[int], axes: Sequence[int]) -> bool:
    """Whether a parameter argument treats all hidden states alike.

    ``shape`` is the parameter's full shape, and ``axes`` are those that run over states. Fixed values must
    be arrays, already in label order. A hierarchy counts only if it acts through scalars.
    """
    if given is None or isinstance(given, str):
        return True
    if not isinstance(given, Variable):
        values = np.asarray(given, dtype=float)
        if values.ndim > len(shape) or any(
            a not in (1, b) for a, b in zip(values.shape[::-1], shape[::-1], strict=False)
        ):
            return False
        values = np.broadcast_to(values, shape)
        orders = generating_orders(shape[axes[0]])
        return all(np.array_equal(values, permute(values, order, axes)) for order in orders)
    if given.name is None and isinstance(given.owner_op, MeasurableOp):
        op = given.owner.op
        described = getattr(op, "signature", None) is not None
        parts = (
            op.dist_params(given.owner)
            if described
            else [v for v in given.owner.inputs if hasattr(v, "ndim") and v.dtype.startswith("float")]
        )
        return all(is_symmetric(unwrap(part), shape, axes) for part in parts)
    if not is_random(given):
        return is_symmetric(current_values([given])[0], shape, axes)
    padded = (1,) * len(shape) + shape_of(given)
    return all(padded[axis - len(shape)] == 1 for axis in axes)


def generating_orders(count: int) -> tuple[np.ndarray, np.ndarray]:
    """A swap and a rotation of ``count`` states. Together they generate every permutation."""
    states = np.arange(count)
    return np.concatenate([states[:2][::-1], states[2:]]), np.roll(states, 1)


def permute(values: np.ndarray, order: Sequence[int] | np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """Relabel ``values`` along each of ``axes``: new state ``k`` is old state ``order[k]``."""
    for axis in axes:
        values = values.take(order, axis=axis)
    return values


class OrderedWithin(Transform):
    """``Ordered`` on the unconstrained scale of a bounded base distribution."""

    name = "ordered"
    ndim_supp = 1

    def __init__(self, base: Transform, ascending: bool) -> None:
        self.base, self.ordered = base, Ordered(ascending=ascending)

    def forward(self, value: Variable, dist: Variable) -> Variable:
        return self.ordered.forward(self.base.forward(value, *dist.owner.inputs))

    def backward(self, value: Variable, dist: Variable) -> Variable:
        return self.base.backward(self.ordered.backward(value), *dist.owner.inputs)

    def log_jac_det(self, value: Variable, dist: Variable) -> Variable:
        inner = self.base.log_jac_det(self.ordered.backward(value), *dist.owner.inputs)
        return self.ordered.log_jac_det(value) + inner.sum(axis=-1)


@dispatch_default_transform.register(SortedRV)
def _sorted_transform(op: SortedRV, rv: Variable) -> Transform:
    [dist] = rv.owner.inputs
    bounds = prior_bounds(dist)
    if bounds in ((-np.inf, np.inf), (0, np.inf)):
        return Ordered(positive=bounds == (0, np.inf))
    # With an upper bound alone, the unconstrained scale runs backwards.
    return OrderedWithin(default_transform(dist), ascending=bounds is None or bounds[0] > -np.inf)


@dispatch_logprob.register(SortedRV)
def _sorted_logp(op: SortedRV, values: Sequence[Variable], dist: Variable, **_: Any) -> Variable:
    [value] = values
    density = pm.logp(dist, value).sum() + pt.gammaln(value.shape[-1] + 1.0)
    return pt.switch(pt.all(value[1:] >= value[:-1]), density, -np.inf)


@dispatch_support_point.register(SortedRV)
def _sorted_support_point(op: SortedRV, rv: Variable, dist: Variable) -> Variable:
    centre = support_point(dist)
    count = centre.shape[-1]
    offsets = (pt.arange(count) - (count - 1) / 2) / count
    transform = default_transform(dist)
    if transform is None:
        return centre + offsets
    inputs = dist.owner.inputs
    return pt.sort(transform.backward(transform.forward(centre, *inputs) + offsets, *inputs))
