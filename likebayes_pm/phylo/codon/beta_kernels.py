r"""The omegas of M7 and M8: the medians of equally probable classes of a beta distribution.

A quantile is found as :math:`z = \operatorname{logit} x`, in which the log of the distribution function is
concave, so Newton's method cannot fail. That function is the continued fraction 8.17.22 of the NIST DLMF.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel

_SMALLEST_SHAPE = 1e-8
_NORMAL_SHAPE = 1e4  # beyond this the logits close in on their mode as those of a normal distribution do
_SMALLEST_OMEGA = 1e-30  # as good as 0, and its powers do not underflow
_STEP = 1e-4  # of the differences in the log of a shape; the gradient has about eight digits


@inner_kernel
def _fraction(a: float, b: float, x: float) -> float:
    """1 / (1 + d1 / (1 + d2 / ...)), by the recurrence for its convergents."""
    numerator, value, denominator = 0.0, 1.0, 1.0  # the convergent before ``value``, on the scale of that one
    for n in range(1, 10_000):
        m = n // 2
        d = x * (-(a + m) * (a + b + m) if n % 2 else m * (b - m)) / ((a + n - 1) * (a + n))
        scale, last = 1 / (1 + d * denominator), value
        numerator, value, denominator = value * scale, (value + d * numerator) * scale, scale
        if n % 2 and abs(value - last) < 1e-15 * value:
            break
    return value


@inner_kernel
def _logit_quantile(a: float, b: float, level: float) -> float:
    log_beta, z = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b), math.log(a / b)
    for _ in range(200):
        log_x, log_rest = (
            min(z, 0.0) - math.log1p(math.exp(-abs(z))),
            min(-z, 0.0) - math.log1p(math.exp(-abs(z))),
        )
        log_density = a * log_x + b * log_rest - log_beta
        if math.exp(log_x) < (a + 1) / (a + b + 2):
            log_below = log_density + math.log(_fraction(a, b, math.exp(log_x)) / a)
        else:
            log_below = math.log1p(-math.exp(log_density) * _fraction(b, a, math.exp(log_rest)) / b)
        error = math.log(level) - log_below
        z += error * math.exp(log_below - log_density)
        if abs(error) < 1e-8:  # what remains is its square
            break
    return z


@inner_kernel
def _quantile(p: float, q: float, level: float) -> float:
    p, q = min(max(p, _SMALLEST_SHAPE), 1e150), min(max(q, _SMALLEST_SHAPE), 1e150)
    a, b = min(p, _NORMAL_SHAPE), min(q, _NORMAL_SHAPE)
    z = _logit_quantile(a, b, level) if level <= 0.5 else -_logit_quantile(b, a, 1 - level)
    z = math.log(p / q) + (z - math.log(a / b)) * math.sqrt((1 / p + 1 / q) / (1 / a + 1 / b))
    return max(1 / (1 + math.exp(min(-z, 700.0))), _SMALLEST_OMEGA)


@kernel
def beta_medians(p: float, q: float, count: int) -> NDArray:
    """The quantiles of Beta(p, q) at (i + 1/2) / count.

    They are NaN for a negative shape, and for two infinite ones, whose ratio alone would place the mass.
    """
    medians = np.full(count, np.nan)
    if p >= 0 and q >= 0 and min(p, q) < np.inf:
        for i in range(count):
            medians[i] = _quantile(p, q, (i + 0.5) / count)
    return medians


@kernel
def reverse_beta_medians(p: float, q: float, count: int, given: NDArray) -> tuple[float, float]:
    for_p, for_q, up = 0.0, 0.0, math.exp(_STEP)
    for i in range(count if p > 0 and q > 0 else 0):
        level = (i + 0.5) / count
        for_p += given[i] * (_quantile(p * up, q, level) - _quantile(p / up, q, level)) / (2 * _STEP * p)
        for_q += given[i] * (_quantile(p, q * up, level) - _quantile(p, q / up, level)) / (2 * _STEP * q)
    return for_p, for_q
