"""The distribution of allele counts sampled from a Wright-Fisher population."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable
from scipy.special import expit, logit

from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.ops import KernelOp, Kernels, LikelihoodOp
from likebayes_pm.markov.wright_fisher import kernels
from likebayes_pm.markov.wright_fisher.generation_kernels import expected_frequency

UNIFORM = -1
"""In place of a starting frequency: all are equally likely."""


class AlleleCountTerms(LikelihoodOp):
    signature = "i8(t),i8(t),f8(t),b1(t),f8(9),i8()->f8(t)"
    differentiable = (4,)
    kernels = Kernels(
        kernels.terms, pullback=kernels.pullback, total=kernels.total, gradient=kernels.total_and_gradient
    )


class AlleleCountLeaveOneOut(KernelOp):
    signature = AlleleCountTerms.signature
    kernels = Kernels(kernels.leave_one_out)


class AlleleCountsRV(SimulatedRV):
    likelihood = "likebayes_pm.markov.wright_fisher.likelihood:AlleleLikelihood"
    name = "allele_counts"
    signature = "(t),(t),(t),(p),()->(t)"
    dtype = "int64"
    _print_name = ("AlleleCounts", "\\operatorname{AlleleCounts}")

    def simulate(
        self,
        rng: np.random.Generator,
        sizes: NDArray,
        generations: NDArray,
        first: NDArray,
        population: NDArray,
        grid: NDArray,
    ) -> NDArray:
        """Always from the exact chain, with the number of gene copies rounded."""
        fitness, mutation, copies, start, origin, variance = kernels.unpack(population)
        copies, counts, number = round(min(copies, 2.0**53)), np.zeros(len(sizes), np.int64), 0
        for t, gap in enumerate(kernels.waits(generations, first, origin)):
            if first[t] and start < 0:
                number = int((copies + 1) * rng.random())
            elif first[t]:
                own = start if variance < 0 else expit(rng.normal(logit(start), kernels.start_sd(variance)))
                number = int(own * copies + rng.random())
            if gap >= 0:
                for _ in range(int(gap + rng.random())):
                    number = rng.binomial(copies, expected_frequency(number / copies, fitness, mutation)[0])
                counts[t] = rng.binomial(sizes[t], number / copies)
        return counts

    def log_density(
        self, value: Any, sizes: Any, generations: Any, first: Any, population: Any, grid: Any
    ) -> Variable:
        """``population`` is the vector of parameters that `kernels.unpack` takes apart."""
        return AlleleCountTerms()(value, sizes, generations, first, population, grid)


class AlleleCounts(pm.Discrete):
    """Binomial samples from a Wright-Fisher population, summed over its frequencies; see `wright_fisher`.

    The density has one term a sample, given the earlier ones.

    Parameters
    ----------
    sizes, generations : (sample,) tensors
        The gene copies in each sample, and when it was taken, oldest first.
    population_size
        Diploid individuals. Below 1 it counts as 1.
    fitness : (3,) tensor
        Of 0, 1 and 2 copies.
    mutation : scalar or (2,) tensor
        The rates to the allele and from it.
    start, origin : optional
        The starting frequency, by default uniform, and its generation, by default the first sample's.
    first : (sample,) tensor of booleans, optional
        Where each independent series begins.
    grid
        The number of intervals of frequency; 0 for the exact chain, which has no gradient in the size.
        With ``-n`` there are at most n intervals, and a smaller population uses fewer.
    start_variance : optional
        Each series then has a start of its own, whose log odds are normal around those of ``start``.
    """

    rv_op = AlleleCountsRV()

    @classmethod
    def dist(
        cls,
        sizes: Any,
        generations: Any,
        population_size: Any,
        fitness: Any = (1, 1, 1),
        mutation: Any = 0,
        start: Any = None,
        origin: Any = None,
        first: Any = None,
        grid: Any = -1024,
        start_variance: Any = None,
        **kwargs: Any,
    ) -> Variable:
        sizes = pt.as_tensor(sizes).astype("int64")
        first = pt.eq(pt.arange(sizes.shape[0]), 0) if first is None else pt.as_tensor(first).astype("bool")
        copies = 2 * pt.maximum(_real(population_size), 1)
        start = UNIFORM if start is None else start
        origin = -np.inf if origin is None else origin
        start_variance = -1 if start_variance is None else start_variance
        scalars = pt.stack([_real(value) for value in (copies, start, origin, start_variance)])
        population = pt.concatenate([_real(fitness), _real(mutation) * np.ones(2), scalars])
        inputs = [sizes, _real(generations), first, population, pt.as_tensor(grid).astype("int64")]
        return super().dist(inputs, **kwargs)


def _real(value: Any) -> Variable:
    return pt.as_tensor(value if isinstance(value, Variable) else np.asarray(value, float)).astype("float64")
