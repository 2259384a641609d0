"""The distribution of answers under the latent class model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.likelihood_ops import LikelihoodOp
from likebayes_pm.core.ops import KernelOp
from likebayes_pm.counts import class_kernels


class DistinctRows(KernelOp):
    signature = "i2(t,m)->i2(u,m),f8(u),i8(t)"

    def kernel(self) -> Any:
        return class_kernels.distinct_rows


class ClassTerms(LikelihoodOp):
    signature = "i2(u,m),f8(u),i8(t),f8(k),f8(k,m,l)->f8(t)"
    differentiable = (3, 4)

    def kernel(self) -> Any:
        return class_kernels.class_terms

    def total_kernel(self) -> Any:
        return class_kernels.class_total

    def gradient_kernel(self) -> Any:
        return class_kernels.class_gradient

    def pullback_kernel(self) -> Any:
        return class_kernels.class_pullback


class LatentClassRV(SimulatedRV):
    name = "latent_class"
    signature = "(k),(k,m,l),(t,m)->(t,m)"
    dtype = "int16"
    _print_name = ("LatentClass", "\\operatorname{LatentClass}")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        weights, probs, answered = parameters
        member = rng.choice(len(weights), len(answered), p=weights / weights.sum())
        running = np.cumsum(probs, axis=-1)
        running /= running[..., -1:]
        answers = np.empty(answered.shape, np.int16)
        for item in range(probs.shape[1]):
            answers[:, item] = (running[member, item] <= rng.random((len(member), 1))).sum(axis=1)
        return np.where(answered, answers, -1)

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        return ClassTerms()(*DistinctRows()(value), *parameters[:2])


class LatentClass(pm.Discrete):
    """Subject by item: the numbers of the levels answered, and -1 wherever ``answered`` is false.

    ``item_probs`` is class by item by level. Each subject's class is summed out.
    """

    rv_op = LatentClassRV()

    @classmethod
    def dist(cls, weights: Any, item_probs: Any, answered: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(x) for x in (weights, item_probs, answered)], **kwargs)
