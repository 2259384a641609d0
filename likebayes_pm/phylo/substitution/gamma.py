r"""Rate categories: Yang's (1994) discrete gamma, and a class of invariant sites.

With :math:`S(x) = \sum_n x^n / ((a+1) \cdots (a+n))`, the gamma distribution function is
:math:`P(a, x) = x^a e^{-x} S / \Gamma(a+1)`, and the share of the mean below x is :math:`P (1 - 1/S)`.
Differentiating the series gives the exact gradient in the shape.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel

_NORMAL_SHAPE = 1e6  # beyond this the rates close in on 1 as the inverse square root of the shape
_TINY_SHAPE = 1e-10


@inner_kernel
def _digamma(x: float) -> float:
    total = 0.0
    while x < 12:
        total, x = total - 1 / x, x + 1
    y = 1 / (x * x)
    return (
        total + math.log(x) - 0.5 / x - y * (1 / 12 - y * (1 / 120 - y * (1 / 252 - y * (1 / 240 - y / 132))))
    )


@inner_kernel
def _mean_below(shape: float, p: float) -> tuple[float, float]:
    """The share of the mean below the quantile ``p``, and its derivative in the shape."""
    offset = math.log(p) + math.lgamma(shape + 1)
    u = offset / shape  # log x; log P is concave in it, so Newton's method cannot fail
    if shape > 2:
        u = max(u, math.log(shape) + 0.6 * math.log(p / (1 - p)) / math.sqrt(shape) - 1 / (3 * shape))
    rest, by_shape, by_u, step = 0.0, 0.0, 0.0, np.inf
    for _ in range(100):
        x, term, harmonic, n = math.exp(u), 1.0, 0.0, 0.0
        rest = by_shape = by_u = 0.0
        while term > 1e-17 * rest and n < 1e5:
            n += 1
            inverse = 1 / (shape + n)
            term, harmonic = term * (x * inverse), harmonic + inverse
            rest, by_shape, by_u = rest + term, by_shape - term * harmonic, by_u + term * n
        if abs(step) < 1e-8 * max(1.0, -u):  # the error is the square of the last step
            break
        step = (offset + x - shape * u - math.log1p(rest)) * (1 + rest) / shape
        u += step
    total = 1 + rest
    u_derivative = ((_digamma(shape + 1) - u) * total - by_shape) / shape
    return p * rest / total, p * (by_shape + by_u * u_derivative) / (total * total)


@inner_kernel
def gamma_rates(shape: float, rates: NDArray, derivatives: NDArray) -> None:
    """Fill in the mean rates of equally probable categories, and their derivatives in the shape."""
    count, below, below_derivative = len(rates), 0.0, 0.0
    bounded = min(max(shape, _TINY_SHAPE), _NORMAL_SHAPE)
    for c in range(count):
        mean, derivative = 1.0, 0.0
        if c < count - 1 and shape >= 0:
            mean, derivative = _mean_below(bounded, (c + 1) / count)
        rates[c], derivatives[c] = count * (mean - below), count * (derivative - below_derivative)
        below, below_derivative = mean, derivative
        if shape > _NORMAL_SHAPE:
            excess = (rates[c] - 1) * math.sqrt(_NORMAL_SHAPE / shape)
            rates[c], derivatives[c] = 1 + excess, -excess / (2 * shape)
        elif not shape >= 0:
            rates[c] = np.nan


@kernel
def categories(shapes: NDArray, invariant: NDArray, count: int) -> tuple[NDArray, NDArray]:
    """The rates and weights of ``count`` gamma categories and, given ``invariant``, a last of rate 0.

    Rows are partitions, which share an input of length 1. The mean rate is 1.
    """
    shape = (max(len(shapes), len(invariant)), count + (len(invariant) > 0))
    rates, weights, derivatives = np.zeros(shape), np.zeros(shape), np.empty(count)
    for part in range(shape[0]):
        p = invariant[part % len(invariant)] if len(invariant) else 0.0
        gamma_rates(shapes[part % len(shapes)], rates[part, :count], derivatives)
        for c in range(count):
            rates[part, c], weights[part, c] = rates[part, c] / max(1 - p, 1e-100), (1 - p) / count
        if len(invariant):
            weights[part, count] = p
    return rates, weights


@kernel
def reverse_categories(
    shapes: NDArray, invariant: NDArray, count: int, for_rates: NDArray, for_weights: NDArray
) -> tuple[NDArray, NDArray]:
    for_shapes, for_invariant = np.zeros(len(shapes)), np.zeros(len(invariant))
    rates, derivatives = np.empty(count), np.empty(count)
    for part in range(len(for_rates)):
        varying = max(1 - invariant[part % len(invariant)], 1e-100) if len(invariant) else 1.0
        gamma_rates(shapes[part % len(shapes)], rates, derivatives)
        for_p = 0.0
        for c in range(count):
            for_shapes[part % len(shapes)] += for_rates[part, c] * derivatives[c] / varying
            for_p += for_rates[part, c] * rates[c] / (varying * varying) - for_weights[part, c] / count
        if len(invariant):
            for_invariant[part % len(invariant)] += for_p + for_weights[part, count]
    return for_shapes, for_invariant
