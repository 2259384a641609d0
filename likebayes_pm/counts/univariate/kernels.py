"""Kernels for one count, from a truncated mixture of negative binomials or of beta-binomials.

The Poisson and the binomial are the cases of dispersion 0, and zero inflation is a component of mean 0.
A ``mixture`` is the tuple (weights, means, dispersion, has_trials), and a ``size`` is the count's exposure or
number of trials. A ``gradient`` has three entries for each component: all the weights' first, then the
means', then the components' parts of the dispersion's.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import kernel
from likebayes_pm.core.rising import log_rising, stirling_remainders
from likebayes_pm.counts.multinomial_kernels import distinct_rows

UNBOUNDED = 2**62
_MAX_TAIL = 1_000_000
_LARGE_COUNT = 1_000_000  # beyond this, terms of size y log(y) would cancel and leave rounding errors
_NEGLIGIBLE_LOG = 45  # a term this far below the largest is lost in the rounding of a sum
_MAX_DISPERSION = 1e100  # the limiting distribution is reached long before


@kernel
def _negative_binomial(
    y: float, exposure: float, rate: float, dispersion: float
) -> tuple[float, float, float]:
    """The log probability without its -log(y!), and its derivatives in the rate and the dispersion."""
    mean = rate * exposure
    z = mean * dispersion
    value, _, d_dispersion = log_rising(1.0, dispersion, y)
    growth = math.log1p(z)
    if z < 1e-5:  # near the Poisson limit, log(1 + z) / dispersion needs its series
        value -= mean * (1 - z * (1 / 2 - z / 3))
        d_dispersion += mean * mean * (1 / 2 - z * (2 / 3 - z * 3 / 4))
    else:
        value -= growth / dispersion
        d_dispersion += (growth - z / (1 + z)) / dispersion**2
    d_rate = -exposure * (1 + dispersion * y) / (1 + z)
    if y > 0:
        value += y * (math.log(mean) - growth)
        d_rate += y / rate
    return value, d_rate, d_dispersion - y * mean / (1 + z)


@kernel
def _log_remainder(u: float, one_plus_u: float) -> float:
    """(u - log(1 + u)) / u², which tends to 1/2 at 0. The caller knows 1 + u more exactly near -1."""
    if abs(u) < 1e-3:
        return 1 / 2 - u * (1 / 3 - u * (1 / 4 - u * (1 / 5 - u / 6)))
    return (u - (math.log1p(u) if u > -0.5 else math.log(one_plus_u))) / u / u


@kernel
def _large_negative_binomial(
    y: float, exposure: float, rate: float, dispersion: float
) -> tuple[float, float, float]:
    """`_negative_binomial` with its -log(y!), as a deviance plus Stirling's remainders (Loader 2000)."""
    mean = rate * exposure
    if mean == 0:
        return -math.inf, 0.0, 0.0
    residual = (y - mean) / (1 + mean * dispersion)
    ratio = (1 + y * dispersion) / (1 + mean * dispersion)
    of_count = residual**2 * _log_remainder(-residual / y, ratio * mean / y) / y
    of_shape = residual**2 * _log_remainder(residual * dispersion, ratio)
    value = -of_count - dispersion * of_shape - 0.5 * math.log(2 * math.pi * y * (1 + y * dispersion))
    value -= stirling_remainders(y)[0]
    if y * dispersion < 1e-7:  # the Poisson limit
        return value, residual / rate, of_shape - y / 2
    low, high = stirling_remainders(1 / dispersion), stirling_remainders(y + 1 / dispersion)
    return value + high[0] - low[0], residual / rate, of_shape - (low[1] - high[1]) / dispersion**2


@kernel
def _beta_binomial(y: float, trials: float, prob: float, dispersion: float) -> tuple[float, float, float]:
    """The log probability without its binomial coefficient, and its two derivatives."""
    successes, failures = log_rising(prob, dispersion, y), log_rising(1 - prob, dispersion, trials - y)
    both = log_rising(1.0, dispersion, trials)
    return (
        successes[0] + failures[0] - both[0],
        successes[1] - failures[1],
        successes[2] + failures[2] - both[2],
    )


@kernel
def _log_prob(y: float, size: float, mixture: tuple, gradient: NDArray) -> float:
    """The untruncated log probability. Its derivatives are written to ``gradient``."""
    weights, means, dispersion, has_trials = mixture
    k, largest = len(weights), -math.inf
    gradient.fill(0.0)
    if y < 0 or (has_trials and y > size):
        return largest
    for c in range(k):
        if has_trials:
            found = _beta_binomial(y, size, means[c], dispersion)
        elif y > _LARGE_COUNT:
            found = _large_negative_binomial(y, size, means[c], dispersion)
        else:
            found = _negative_binomial(y, size, means[c], dispersion)
        # Until the next loop, the weight's entry holds the component's log probability.
        gradient[c], gradient[k + c], gradient[2 * k + c] = found
        if weights[c] > 0:
            largest = max(largest, gradient[c])
    if not largest > -math.inf:
        gradient.fill(0.0)
        return -math.inf
    total = 0.0
    for c in range(k):
        gradient[c] = math.exp(min(gradient[c] - largest, 300.0))
        total += weights[c] * gradient[c]
    for c in range(k):
        gradient[c] /= total
        share = weights[c] * gradient[c]
        gradient[k + c] = share * gradient[k + c] if share > 0 else 0.0
        gradient[2 * k + c] = share * gradient[2 * k + c] if share > 0 else 0.0
    constant = math.lgamma(size + 1) - math.lgamma(size - y + 1) if has_trials else 0.0
    if has_trials or y <= _LARGE_COUNT:
        constant -= math.lgamma(y + 1)
    return largest + math.log(total) + constant


@kernel
def _log_range(first: int, last: int, size: float, mixture: tuple, mean_gradient: NDArray) -> float:
    """The log probability of ``first`` to ``last``, stopping once the rest is negligible, and its gradient."""
    gradient, largest, total = np.empty(len(mean_gradient)), -math.inf, 0.0
    _, means, _, has_trials = mixture
    last_mode = size * means.max()
    mean_gradient.fill(0.0)
    for y in range(first, last + 1):
        value = _log_prob(float(y), size, mixture, gradient)
        if value > -math.inf:
            shrink, weight = math.exp(min(largest - value, 0.0)), math.exp(min(value - largest, 0.0))
            largest, total = max(largest, value), total * shrink + weight
            for i in range(len(gradient)):
                mean_gradient[i] = mean_gradient[i] * shrink + weight * gradient[i]
        if y > last_mode and not has_trials and not value > largest - _NEGLIGIBLE_LOG:
            break
    for i in range(len(gradient)):
        mean_gradient[i] /= max(total, 1.0)
    return largest + math.log(total)


@kernel
def _log_kept(lower: int, upper: int, size: float, mixture: tuple, gradient: NDArray) -> float:
    """The log probability of the range that truncation keeps, and its gradient."""
    if upper < UNBOUNDED:
        return _log_range(lower, upper, size, mixture, gradient)
    log_cut = _log_range(0, lower - 1, size, mixture, gradient)
    kept = -math.expm1(log_cut)
    # The complement of a sum loses its digits. That of one term does not, however long the tail.
    one_term = lower == 1 and len(mixture[0]) == 1
    if kept < 1e-6 and not one_term:
        return _log_range(lower, lower + _MAX_TAIL, size, mixture, gradient)
    for i in range(len(gradient)):
        gradient[i] *= -math.exp(log_cut) / kept
    return math.log(kept)


@kernel
def _is_valid(mixture: tuple) -> bool:
    weights, means, dispersion, has_trials = mixture
    valid = dispersion >= 0
    for c in range(len(weights)):
        valid = valid and weights[c] >= 0 and 0 <= means[c] <= (1.0 if has_trials else 1e300)
    return valid


@kernel
def _log_probs_and_gradient(
    values: NDArray, sizes: NDArray, mixtures: tuple, bounds: NDArray, cotangent: NDArray
) -> tuple:
    """Each log probability, and for each of ``mixtures`` the gradient of their sum weighted by ``cotangent``."""
    weights, means, dispersions, has_trials = mixtures
    rows, width = len(weights), 3 * weights.shape[1]
    if len(values) != len(sizes) or weights.shape != means.shape or len(bounds) != 2:
        raise ValueError("The counts and their sizes, or the weights and their means, differ in length.")
    if len(dispersions) != rows or rows not in (1, len(values)):
        raise ValueError("The counts and their parameters differ in length.")
    result, summed = np.full(len(values), -math.inf), np.zeros((rows, width))
    gradient, kept_gradient = np.empty(width), np.zeros(width)
    lower, upper = bounds[0], bounds[1]
    for row in range(rows):
        mixture = (weights[row], means[row], min(dispersions[row], _MAX_DISPERSION), has_trials)
        if not _is_valid(mixture):
            continue
        kept, kept_size = 0.0, math.nan
        for i in range(row, len(values), rows):  # all the counts, or just this row's
            if not lower <= values[i] <= upper:
                continue
            if (lower > 0 or upper < UNBOUNDED) and sizes[i] != kept_size:
                kept, kept_size = _log_kept(lower, upper, sizes[i], mixture, kept_gradient), sizes[i]
            value = _log_prob(float(values[i]), sizes[i], mixture, gradient)
            if value > -math.inf:
                result[i] = value - kept
                for j in range(width):
                    summed[row, j] += cotangent[i] * (gradient[j] - kept_gradient[j])
    return result, summed


@kernel
def count_log_probs(
    values: NDArray,
    sizes: NDArray,
    weights: NDArray,
    means: NDArray,
    dispersions: NDArray,
    bounds: NDArray,
    has_trials: int,
) -> NDArray:
    """The log probability of each value. ``sizes`` are numbers of trials if ``has_trials``, else exposures.

    ``weights``, ``means`` and ``dispersions`` have one row for all the values, or a row for each.
    """
    mixtures = (weights, means, dispersions, has_trials)
    return _log_probs_and_gradient(values, sizes, mixtures, bounds, np.zeros(len(values)))[0]


@kernel
def count_pullback(
    values: NDArray,
    sizes: NDArray,
    weights: NDArray,
    means: NDArray,
    dispersions: NDArray,
    bounds: NDArray,
    has_trials: int,
    cotangent: NDArray,
) -> tuple[NDArray, NDArray, NDArray]:
    mixtures, k = (weights, means, dispersions, has_trials), weights.shape[1]
    gradient = _log_probs_and_gradient(values, sizes, mixtures, bounds, cotangent)[1]
    return gradient[:, :k].copy(), gradient[:, k : 2 * k].copy(), gradient[:, 2 * k :].sum(axis=1)


@kernel
def distinct_counts(values: NDArray, sizes: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The distinct (value, size) pairs, and which of them each observation is."""
    if len(values) != len(sizes):
        raise ValueError("The counts and their exposures or trials differ in length.")
    rows, bits = np.empty((len(values), 2), np.int64), sizes.view(np.int64)
    for i in range(len(values)):
        # A round size differs from others only in its high bits. Folding them down spreads the hashes.
        rows[i, 0], rows[i, 1] = values[i], bits[i] ^ (bits[i] >> 32)
    distinct, _, index = distinct_rows(rows, np.ones(len(values)))
    distinct_sizes = np.empty(len(distinct))
    for i in range(len(values)):
        distinct_sizes[index[i]] = sizes[i]
    return distinct[:, 0].copy(), distinct_sizes, index
