"""The likelihood of states seen at irregular times.

An interval needs one entry of exp(Qt), so only that entry's uniformisation series is summed. The rows of the
powers that it reads are computed when first needed, and shared by the intervals with the same rates.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import FAST, check_signals, inner_kernel, kernel
from likebayes_pm.markov.matrices.expm_kernels import by_group, exponentials

_MAX_MEAN_JUMPS = 50.0  # beyond this rate * t, the whole matrix is found by squaring
_MAX_TERMS = 140  # enough for that many jumps
_PRECISION = 1e-17


@kernel
def rate_matrices(rates: NDArray, effects: NDArray, patterns: NDArray, moves: NDArray) -> NDArray:
    """Q for each covariate pattern. ``moves`` holds each allowed move's place in ``rates``, or else -1."""
    if effects.shape != (patterns.shape[1], len(rates)) or moves.max() >= len(rates):
        raise ValueError("The rates, effects and covariates do not match in number.")
    matrices = np.zeros((len(patterns), len(moves), len(moves)))
    for g in range(len(patterns)):
        for i in range(len(moves)):
            for j in range(len(moves)):
                if moves[i, j] >= 0:
                    shift = 0.0
                    for c in range(len(effects)):
                        shift += patterns[g, c] * effects[c, moves[i, j]]
                    matrices[g, i, j] = rates[moves[i, j]] * math.exp(shift)
                    matrices[g, i, i] -= matrices[g, i, j]
    return matrices


@kernel
def rate_matrices_pullback(
    rates: NDArray, effects: NDArray, patterns: NDArray, moves: NDArray, cotangent: NDArray
) -> tuple[NDArray, NDArray]:
    factors = rate_matrices(np.ones(len(rates)), effects, patterns, moves)
    d_rates, d_effects = np.zeros(len(rates)), np.zeros(effects.shape)
    for g in range(len(patterns)):
        for i in range(len(moves)):
            for j in range(len(moves)):
                if moves[i, j] >= 0:
                    d_rate = (cotangent[g, i, j] - cotangent[g, i, i]) * factors[g, i, j]
                    d_rates[moves[i, j]] += d_rate
                    for c in range(len(effects)):
                        d_effects[c, moves[i, j]] += d_rate * rates[moves[i, j]] * patterns[g, c]
    return d_rates, d_effects


@inner_kernel(allocates=True)
def _uniformise(rates: NDArray, jumps: NDArray) -> float:
    """Fill ``jumps`` with A = I + Q / rate, and return the rate."""
    k = len(rates)
    rate = 0.0
    for i in range(k):
        size = 0.0
        for j in range(k):
            size += abs(rates[i, j])
        if not size < np.inf:
            return np.nan
        rate = max(rate, size / 2, -rates[i, i])
    if rate == 0:
        rate = 1e-8  # any rate will do, and a small one needs few terms
    for i in range(k):
        for j in range(k):
            jumps[i, j] = rates[i, j] / rate
        jumps[i, i] += 1
    return rate


@inner_kernel(allocates=True)
def _poisson_weights(mean: float, distance: int, weights: NDArray) -> int:
    """Fill ``weights`` with as many Poisson probabilities as matter, and return that number.

    An entry of A^n may be zero until n = ``distance``, so terms are judged against those from there on.
    """
    weights[0] = weight = math.exp(-mean)
    largest = 0.0
    for n in range(1, len(weights)):
        weight *= mean * (1.0 / n)
        weights[n] = weight
        if n >= distance:
            largest = max(largest, abs(weight))
            if abs(weight) <= _PRECISION * largest:
                return n + 1
    return len(weights)


@inner_kernel(fastmath=FAST, allocates=True)
def _extend_powers(
    powers: NDArray, d_powers: NDArray, jumps: NDArray, row: int, computed: int, want: int
) -> None:
    """``powers[row, j, n]`` is entry (row, j) of the n-th power of ``jumps``."""
    for n in range(computed, want):
        for j in range(len(jumps)):
            entry = 1.0 if n == 0 and j == row else 0.0
            if n > 0:
                for m in range(len(jumps)):
                    entry += powers[row, m, n - 1] * jumps[m, j]
            powers[row, j, n], d_powers[row, j, n] = entry, 0.0


@inner_kernel(fastmath=FAST, allocates=True)
def _powers_pullback(
    powers: NDArray, d_powers: NDArray, jumps: NDArray, computed: NDArray, gradient: NDArray
) -> None:
    for row in range(len(jumps)):
        for n in range(computed[row] - 1, 0, -1):
            for m in range(len(jumps)):
                before, inner = powers[row, m, n - 1], 0.0
                for j in range(len(jumps)):
                    inner += d_powers[row, j, n] * jumps[m, j]
                    gradient[m, j] += before * d_powers[row, j, n]
                d_powers[row, m, n - 1] += inner


@inner_kernel(allocates=True)
def _long_interval(
    rates: NDArray, gap: float, start: int, end: int, timed: bool, weight: float, gradient: NDArray
) -> float:
    """One term by squaring. ``rates`` and ``gradient`` hold one matrix each."""
    k = rates.shape[1]
    ending = np.zeros((1, k, k))
    if timed:
        for m in range(k):
            ending[0, start, m] = rates[0, m, end]
    else:
        ending[0, start, end] = 1.0
    matrix, d_rates, _ = exponentials(rates, np.zeros(1, np.int64), np.full(1, gap), ending)
    probability = 0.0
    for m in range(k):
        probability += matrix[0, start, m] * ending[0, start, m]
    if probability > 0:
        for m in range(k):
            for j in range(k):
                gradient[0, m, j] += weight / probability * d_rates[0, m, j]
            if timed:
                gradient[0, m, end] += weight / probability * matrix[0, start, m]
    return probability


@inner_kernel(fastmath=FAST, allocates=True)
def _terms_and_gradient(
    rates: NDArray, visits: NDArray, group: NDArray, exact: NDArray, weights: NDArray
) -> tuple:
    """The terms and, unless ``weights`` is empty, the gradient of their weighted sum."""
    k = rates.shape[1]
    if len(group) != len(visits) or len(exact) != k or (len(group) and group[0] >= 0):
        raise ValueError("The visits do not match their design. Change both, with likebayes_pm.set_data.")
    terms, gradient = np.zeros(len(visits)), np.zeros(rates.shape)
    jumps, poisson, computed = np.empty((k, k)), np.empty(k + _MAX_TERMS), np.zeros(k, np.int64)
    powers, d_powers = np.empty((k, k, k + _MAX_TERMS)), np.empty((k, k, k + _MAX_TERMS))
    order, edges = by_group(group, len(rates))
    for g in range(len(rates)):
        rate = _uniformise(rates[g], jumps)
        computed.fill(0)
        for t in order[edges[g] : edges[g + 1]]:
            check_signals()
            start, end, gap = int(visits[t - 1, 0]), int(visits[t, 0]), visits[t, 1] - visits[t - 1, 1]
            if not (0 <= start < k and 0 <= end < k and gap >= 0):
                terms[t] = -np.inf
                continue
            timed, weight = exact[end] and not exact[start], weights[t] if len(weights) else 0.0
            if rate * gap <= _MAX_MEAN_JUMPS:
                count = _poisson_weights(rate * gap, k - 1, poisson)
                if count > computed[start]:
                    _extend_powers(powers, d_powers, jumps, start, computed[start], count)
                    computed[start] = count
                # An exactly timed arrival comes from any state m, at the rate from there.
                first, last = (0, k) if timed else (end, end + 1)
                probability = 0.0
                for m in range(first, last):
                    factor = rates[g, m, end] if timed else 1.0
                    for n in range(count):
                        probability += factor * poisson[n] * powers[start, m, n]
                if weight != 0 and probability > 0:
                    for m in range(first, last):
                        factor = weight / (probability * rate) * (rates[g, m, end] if timed else 1.0)
                        for n in range(count):
                            d_powers[start, m, n] += factor * poisson[n]
                        if timed:
                            for n in range(count):
                                gradient[g, m, end] += weight / probability * poisson[n] * powers[start, m, n]
            else:
                probability = _long_interval(
                    rates[g : g + 1], gap, start, end, timed, weight, gradient[g : g + 1]
                )
            terms[t] = math.log(probability) if probability > 0 else -np.inf
        if len(weights):
            _powers_pullback(powers, d_powers, jumps, computed, gradient[g])
    return terms, gradient


@kernel
def terms(rates: NDArray, visits: NDArray, group: NDArray, exact: NDArray) -> NDArray:
    return _terms_and_gradient(rates, visits, group, exact, np.empty(0))[0]


@kernel
def total(rates: NDArray, visits: NDArray, group: NDArray, exact: NDArray) -> float:
    return terms(rates, visits, group, exact).sum()


@kernel
def total_and_gradient(rates: NDArray, visits: NDArray, group: NDArray, exact: NDArray) -> tuple:
    found, gradient = _terms_and_gradient(rates, visits, group, exact, np.ones(len(visits)))
    return found.sum(), gradient


@kernel
def pullback(rates: NDArray, visits: NDArray, group: NDArray, exact: NDArray, weights: NDArray) -> NDArray:
    return _terms_and_gradient(rates, visits, group, exact, weights)[1]
