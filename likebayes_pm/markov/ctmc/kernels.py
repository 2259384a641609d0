"""The likelihood of states seen at irregular times.

An interval needs one entry of exp(Qt), so only that entry's uniformisation series is summed. The rows of the
powers that it reads are computed when first needed, and shared by the intervals with the same rates.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core import simd
from likebayes_pm.core.kernels import FAST, check_signals, inner_kernel, kernel
from likebayes_pm.markov.matrices.expm_kernels import by_group, exponentials

_MAX_MEAN_JUMPS = 50.0  # beyond this rate * t, the whole matrix is found by squaring
_MAX_TERMS = 144  # enough for that many jumps
_MAX_LENGTH = 1024  # of a series, however many states there are
_PRECISION = 1e-17
_LANES = 8  # terms of a series, which are taken together
_SAME_GAP = 1e-12  # gaps whose relative difference is smaller differ only by the rounding of their times

_FIRST_INVERSE_FACTORIALS = np.array([1 / math.factorial(n) for n in range(_LANES)])
_FACTORIAL_RATIOS = np.array([1 / math.perm(n + _LANES, _LANES) for n in range(_MAX_LENGTH)])
# The three bits of each lane's number, which say what goes into its power of a number; then their opposites.
_BITS = np.array([[(n >> bit & 1) == on for n in range(_LANES)] for on in (1, 0) for bit in range(3)], float)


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


@kernel
def distinct_intervals(group: NDArray, gaps: NDArray, by_gap: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The group and the gap of each distinct interval, and which of those leads to each visit (0 for none).

    ``by_gap`` is the order of the visits that sorts ``gaps``.
    """
    if not len(group) == len(gaps) == len(by_gap):
        raise ValueError("The visits do not match their design. Change both, with likebayes_pm.set_data.")
    sorted_groups, n_groups = np.empty(len(group), np.int64), 0
    for i, t in enumerate(by_gap):
        sorted_groups[i], n_groups = group[t], max(n_groups, group[t] + 1)
    groups, lengths = np.empty(len(group), np.int64), np.empty(len(group))
    which, last = np.zeros(len(group), np.int64), -1
    for i in by_group(sorted_groups, n_groups)[0]:
        t = by_gap[i]
        if last < 0 or group[t] != groups[last] or not gaps[t] <= lengths[last] * (1 + _SAME_GAP):
            last += 1
            groups[last], lengths[last] = group[t], gaps[t]
        which[t] = last
    return groups[: last + 1].copy(), lengths[: last + 1].copy(), which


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


@inner_kernel(forceinline=True)
def _series_weights(mean: float, distance: int, weights: NDArray) -> int:
    """Fill ``weights`` with as many of the terms mean**n / n! as matter, and return that number.

    An entry of A^n may be zero until n = ``distance``, so terms are judged against those from there on.
    """
    square = mean * mean
    power = (
        simd.fma(simd.load(_BITS, 0, _LANES), mean, simd.load(_BITS, 3 * _LANES, _LANES))
        * simd.fma(simd.load(_BITS, _LANES, _LANES), square, simd.load(_BITS, 4 * _LANES, _LANES))
        * simd.fma(simd.load(_BITS, 2 * _LANES, _LANES), square**2, simd.load(_BITS, 5 * _LANES, _LANES))
    )
    weight, largest = power * simd.load(_FIRST_INVERSE_FACTORIALS, 0, _LANES), 0.0
    for n in range(0, len(weights), _LANES):
        simd.store(weights, n, weight)
        if distance < n + _LANES:
            largest = max(largest, simd.element(weights, max(n, distance)))
            if simd.lane(weight, _LANES - 1) <= _PRECISION * largest:
                return n + _LANES
        weight = weight * (simd.load(_FACTORIAL_RATIOS, n, _LANES) * square**4)
    return len(weights)


@inner_kernel(forceinline=True)
def _dot(series: NDArray, table: NDArray, at: int, count: int) -> float:
    total = simd.splat(0.0, _LANES)
    for n in range(0, count, _LANES):
        total = simd.fma(simd.load(series, n, _LANES), simd.load(table, at + n, _LANES), total)
    return simd.lane_sum(total)


@inner_kernel(forceinline=True)
def _add_multiple(series: NDArray, factor: float, table: NDArray, at: int, count: int) -> None:
    for n in range(0, count, _LANES):
        simd.store(
            table, at + n, simd.fma(simd.load(series, n, _LANES), factor, simd.load(table, at + n, _LANES))
        )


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
    matrix = np.empty((1, k, k))
    d_rates = exponentials(rates, np.zeros(1, np.int64), np.full(1, gap), ending, matrix, np.empty(0))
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
    length = min(k // _LANES * _LANES + _MAX_TERMS, _MAX_LENGTH)
    jumps, series, computed = np.empty((k, k)), np.empty(length), np.zeros(k, np.int64)
    powers, d_powers = np.empty((k, k, length)), np.empty((k, k, length))
    reached, (order, edges) = np.empty(k), by_group(group, len(rates))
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
                count = _series_weights(rate * gap, k - 1, series)
                if count > computed[start]:
                    _extend_powers(powers, d_powers, jumps, start, computed[start], count)
                    computed[start] = count
                # An exactly timed arrival comes from any state m, at the rate from there.
                first, last = (0, k) if timed else (end, end + 1)
                probability, log_scale = 0.0, -rate * gap
                for m in range(first, last):
                    entry = _dot(series, powers, (start * k + m) * length, count)
                    probability += entry * (rates[g, m, end] if timed else 1.0)
                    reached[m] = entry
                if weight != 0 and probability > 0:
                    for m in range(first, last):
                        factor = weight / (probability * rate) * (rates[g, m, end] if timed else 1.0)
                        _add_multiple(series, factor, d_powers, (start * k + m) * length, count)
                        if timed:
                            gradient[g, m, end] += weight / probability * reached[m]
            else:
                probability = _long_interval(
                    rates[g : g + 1], gap, start, end, timed, weight, gradient[g : g + 1]
                )
                log_scale = 0.0
            terms[t] = math.log(probability) + log_scale if probability > 0 else -np.inf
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
