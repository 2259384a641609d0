"""The uniform prior on the allele frequencies of many loci, which are held in one vector."""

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
from likebayes_pm.counts.hardy_weinberg.loci import frequency_kernels


class BreakSticks(KernelOp):
    signature = "f8(x),i8(a)->f8(a),f8()"
    differentiable = (0,)
    kernels = Kernels(frequency_kernels.break_sticks, pullback=frequency_kernels.break_sticks_pullback)


class StickLogOdds(KernelOp):
    signature = "f8(a),i8(a)->f8(x)"
    kernels = Kernels(frequency_kernels.stick_log_odds)


def _is_last(locus: Variable) -> Variable:
    return pt.concatenate([pt.neq(locus[1:], locus[:-1]), [True]])


class StickBreaking(Transform):
    name = "sticks"
    ndim_supp = 1

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return StickLogOdds()(value, _is_last(inputs[-1]))

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return BreakSticks()(value, _is_last(inputs[-1]))[0]

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return BreakSticks()(value, _is_last(inputs[-1]))[1]


def _by_locus(values: Any, locus: Variable) -> Variable:
    return pt.zeros(locus[-1] + 1)[locus].inc(values)


class UniformFrequenciesRV(SimulatedRV):
    name = "uniform_frequencies"
    parameter_names = "locus"
    signature = "(a)->(a)"
    dtype = "float64"
    _print_name = ("UniformAtEachLocus", "\\operatorname{UniformAtEachLocus}")

    def simulate(self, rng: np.random.Generator, locus: NDArray) -> NDArray:
        weights = rng.exponential(size=len(locus))
        return weights / np.bincount(locus, weights)[locus]

    def log_density(self, value: Variable, locus: Variable) -> Variable:
        constant = pt.gammaln(_by_locus(1.0, locus)).sum()
        return pt.switch(pt.all(value >= 0), constant, -np.inf)

    def typical_value(self, rv: Variable, locus: Variable) -> Variable:
        return 1 / _by_locus(1.0, locus)[locus]


class UniformFrequencies(pm.Continuous):
    """A flat Dirichlet at each locus. ``locus`` numbers each allele's locus, in order from 0."""

    rv_op = UniformFrequenciesRV()

    @classmethod
    def dist(cls, locus: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(locus)], **kwargs)


@dispatch_default_transform.register(UniformFrequenciesRV)
def _stick_breaking(op: UniformFrequenciesRV, rv: Variable) -> Transform:
    return StickBreaking()
