"""A lognormal random walk on a tree: the prior of relaxed clocks and of the skygrid.

Such a hierarchy is hard to sample in centred form where the data say little, and in non-centred form where they
say much; one tree has branches of both kinds. So the walk's coordinates are the standard normals of an
approximate posterior, in which each entry has a normal pseudo-observation. These affect only the speed of
sampling, never the density.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable

from likebayes_pm._backend.pymc_names import dispatch_default_transform
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.phylo.dating.calibrations import as_floats
from likebayes_pm.phylo.dating.kernels import reverse_walk, walk_from_normals

_MIN_VARIANCE = 1e-14  # a smaller step would be lost in rounding, and a chain that strayed there would stick


class WalkFromNormals(KernelOp):
    signature = "f8(row,n),f8(row,n),f8(row,n),f8(row,n),i4(n)->f8(row,n),f8(row,n)"
    differentiable = (0, 1, 2)
    kernels = Kernels(walk_from_normals, pullback=reverse_walk)


def _preceding(logs: Variable, previous: Variable) -> Variable:
    """For each entry, the one that it steps from, or 0."""
    return pt.switch(previous >= 0, logs[..., previous], 0.0)


class _Approximation:
    """The approximate posterior of the logs of a walk over its start, from the inputs of its variable."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        start, sigma, steps, exposures, targets, precisions, previous, pair = inputs[-8:]
        self.start = start[..., None]
        # These are the same for every walk of a batch, and its axes have length 1 in them.
        self.previous, self.pair, self.exposures = (
            v[(0,) * (v.ndim - 1)] for v in (previous, pair, exposures)
        )
        self.has_pair = pair.type.shape[-1] == 2
        self.variances = sigma[..., None] ** 2 * steps + _MIN_VARIANCE
        self.targets, self.precisions = pt.log(targets / self.start), precisions

    def walk(self, normals: Variable) -> tuple[Variable, Variable]:
        """The walk and its conditional variances, before the pair is moved."""
        targets = pt.switch(self.precisions > 0, self.targets - pt.log(self.exposures), 0.0)
        precisions = self.precisions[..., self.pair].set(0.0) if self.has_pair else self.precisions
        rows = map(pt.atleast_2d, (normals, self.variances, targets, precisions))
        walk, spreads = WalkFromNormals()(*rows, self.previous)
        return (walk, spreads) if normals.ndim == 2 else (walk[0], spreads[0])

    def pair_move(self, logs: Variable) -> tuple[Variable, Variable, Variable]:
        """The pair's mean, and the centre and the scale that its pseudo-observation gives that mean."""
        two = logs[..., self.pair]
        mean = two.mean(axis=-1, keepdims=True)
        total = (self.exposures[self.pair] * pt.exp(two - mean)).sum(axis=-1, keepdims=True)
        first = self.pair[:1]
        kept = 1 / (1 + self.precisions[..., first] * self.variances[..., first] / 2)
        return mean, (1 - kept) * (self.targets[..., first] - pt.log(total)), pt.sqrt(kept)


class Whitening(Transform):
    name = "whitened"
    ndim_supp = 1
    counts_in_mode = True
    """`fit_map` keeps this Jacobian. Without it the density is infinite where sigma is 0."""

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        approximation = _Approximation(inputs)
        logs = pt.log(value / approximation.start)
        if approximation.has_pair:
            mean, centre, scale = approximation.pair_move(logs)
            logs = logs[..., approximation.pair].inc((mean - centre) / scale - mean)
        means, spreads = approximation.walk(pt.zeros_like(logs))
        carried = spreads / approximation.variances * _preceding(logs - means, approximation.previous)
        return (logs - means - carried) / pt.sqrt(spreads)

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.exp(self._logs_and_jacobian(value, inputs)[0])

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return self._logs_and_jacobian(value, inputs)[1]

    def _logs_and_jacobian(self, value: Variable, inputs: Sequence[Variable]) -> tuple[Variable, Variable]:
        approximation = _Approximation(inputs)
        logs, spreads = approximation.walk(value)
        jacobian = pt.log(spreads).sum(axis=-1) / 2
        if approximation.has_pair:
            mean, centre, scale = approximation.pair_move(logs)
            logs = logs[..., approximation.pair].inc(centre + (scale - 1) * mean)
            jacobian += pt.log(scale[..., 0])
        logs += pt.log(approximation.start)
        return logs, jacobian + logs.sum(axis=-1)


class LogNormalWalkRV(SimulatedRV):
    name = "lognormal_walk"
    signature = "(),(),(n),(n),(n),(n),(n),(pair)->(n)"
    dtype = "float64"
    parameter_names = "median sigma - - - - - -"
    _print_name = ("LogNormalWalk", "\\operatorname{LogNormalWalk}")

    def simulate(self, rng: np.random.Generator, *inputs: NDArray) -> NDArray:
        start, sigma, steps, *_, previous, _ = inputs
        normals, nothing = rng.normal(size=(1, len(steps))), np.zeros((1, len(steps)))
        walk, _ = WalkFromNormals().run(normals, sigma**2 * steps[None], nothing, nothing, previous)
        return start * np.exp(walk[0])

    def log_density(self, value: Variable, *inputs: Variable) -> Variable:
        approximation, logs = _Approximation(inputs), pt.log(value)
        relative, variances = logs - pt.log(approximation.start), approximation.variances
        squares = (relative - _preceding(relative, approximation.previous)) ** 2
        return -(logs + (squares / variances + pt.log(2 * np.pi * variances)) / 2).sum(axis=-1)

    def typical_value(self, rv: Variable, *inputs: Variable) -> Variable:
        return Whitening().backward(pt.zeros(rv.shape), *inputs)


class IndependentLogNormalRV(LogNormalWalkRV):
    """A walk whose entries all step from the start, under the name that a reader knows."""

    name = "independent_lognormal"
    _print_name = ("LogNormal", "\\operatorname{LogNormal}")


@dispatch_default_transform.register(LogNormalWalkRV)
def _transform(op: LogNormalWalkRV, rv: Variable) -> Whitening:
    return Whitening()


class LogNormalWalk(pm.Continuous):
    """Entry i is LogNormal(log of entry ``previous[i]``, ``sigma * sqrt(steps[i])``).

    ``previous[i]`` is a later entry, or -1 for ``start``. The pseudo-observations are that the log of an entry
    times its exposure is the log of its target, with that precision. Two independent entries may be a ``pair``,
    of which only the sum is observed, as for the branches at a root; both then hold that sum's target.
    """

    rv_op = LogNormalWalkRV()

    @classmethod
    def dist(
        cls,
        start: Any,
        sigma: Any,
        steps: Any,
        previous: NDArray,
        *,
        exposures: Any,
        targets: Any,
        precisions: Any,
        pair: Any = (),
        **kwargs: Any,
    ) -> Variable:
        numbers = map(as_floats, (start, sigma, steps, exposures, targets, precisions))
        indices = (pt.constant(np.array(values, np.int32)) for values in (previous, pair))
        return super().dist([*numbers, *indices], **kwargs)


class IndependentLogNormal(LogNormalWalk):
    rv_op = IndependentLogNormalRV()
