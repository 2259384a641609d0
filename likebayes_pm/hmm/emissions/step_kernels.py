r"""The parts of log emissions that `likebayes_pm.markov.forward.stepwise` computes at each step.

A count y with exposure e takes its row from the table of distinct counts at a reference exposure r. The term is
then the log of the ratio of its probabilities at e and at r. Its values are the ``excess`` e - r, y, and the
part y log(e / r) that all states share.
"""

from typing import Any

from likebayes_pm.core import simd
from likebayes_pm.core.kernels import inner_kernel
from likebayes_pm.markov.forward.stepwise import StepTerm


@inner_kernel(forceinline=True)
def _nothing(zero: Any, _: Any, __: float, ___: float) -> Any:
    return zero


@inner_kernel(forceinline=True)
def _no_sums(weights: Any, _: Any, __: Any, ___: float, ____: float) -> tuple:
    return (weights,)


NO_TERM = StepTerm(_nothing, _no_sums, values=0, coefficients=0, sums=0)
"""For emissions that the table gives whole."""


@inner_kernel(forceinline=True)
def _poisson(excess: Any, y: Any, rate: float, _: float) -> Any:
    return excess * -rate


@inner_kernel(forceinline=True)
def _poisson_sums(weights: Any, excess: Any, y: Any, rate: float, _: float) -> tuple:
    return (0.0 - weights * excess,)


POISSON_TERM = StepTerm(_poisson, _poisson_sums, values=3, coefficients=1, sums=1)


@inner_kernel(forceinline=True)
def _log1p(x: Any) -> Any:
    rounded = x + 1.0
    return simd.log(rounded) + simd.select(x < 1.0, x - (rounded - 1.0), 0.0)


@inner_kernel(forceinline=True)
def _negative_binomial(excess: Any, y: Any, b: float, alpha: float) -> Any:
    return (-alpha - y) * _log1p(excess * b)


@inner_kernel(forceinline=True)
def _negative_binomial_sums(weights: Any, excess: Any, y: Any, b: float, alpha: float) -> tuple:
    weighted = weights * excess
    d_b, d_alpha = weighted * (-alpha - y) / (excess * b + 1.0), 0.0 - weights * _log1p(excess * b)
    return d_b, d_alpha, weighted, weighted * excess, weighted * y


NEGATIVE_BINOMIAL_TERM = StepTerm(
    _negative_binomial, _negative_binomial_sums, values=3, coefficients=2, sums=5
)
"""Its ``b`` is mean / (alpha + mean r). The last three sums are for the estimate by moments."""


@inner_kernel(forceinline=True)
def _normal(y: Any, _: Any, mean: float, inverse_sd: float) -> Any:
    z = (y - mean) * inverse_sd
    return z * z * -0.5


@inner_kernel(forceinline=True)
def _normal_sums(weights: Any, y: Any, _: Any, mean: float, inverse_sd: float) -> tuple:
    weighted_z = weights * (y - mean) * inverse_sd
    return weighted_z * inverse_sd, weighted_z * (mean - y)


NORMAL_TERM = StepTerm(_normal, _normal_sums, values=1, coefficients=2, sums=2)

STEP_TERMS = {
    "none": NO_TERM,
    "poisson": POISSON_TERM,
    "negative_binomial": NEGATIVE_BINOMIAL_TERM,
    "normal": NORMAL_TERM,
}
