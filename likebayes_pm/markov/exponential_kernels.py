"""The matrix exponential of a rate matrix at many times, by uniformisation with squaring.

With A = I + Q / rate, exp(Qt) is the sum over n of Poisson(n; rate t) A^n. No term is negative, so small
probabilities keep their relative accuracy and impossible moves are exactly 0. The powers of A serve every
time, and the reverse pass differentiates this same sum, so repeated eigenvalues are no special case.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import FAST, kernel

_REACH = 2.0  # the largest rate * t that is summed directly; longer times are halved and then squared
_TERMS = 24  # enough for that reach: 2**24 / 24! is below 1e-16
_PRECISION = 1e-17


@kernel
def uniformise(rates: NDArray, jumps: NDArray) -> float:
    """Fill ``jumps`` with A, and return the rate."""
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


@kernel
def poisson_weights(mean: float, distance: int, weights: NDArray) -> int:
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


@kernel
def by_group(group: NDArray, groups: int) -> tuple[NDArray, NDArray]:
    """Positions sorted by group, leaving out negative groups, and where each group's begin and end."""
    edges = np.zeros(groups + 2, np.int64)
    for g in group:
        if g >= groups:
            raise ValueError("A group has no rate matrix.")
        if g >= 0:
            edges[g + 2] += 1
    for g in range(groups):
        edges[g + 2] += edges[g + 1]
    order = np.empty(edges[-1], np.int64)
    for position in range(len(group)):
        if group[position] >= 0:
            order[edges[group[position] + 1]] = position
            edges[group[position] + 1] += 1
    return order, edges


@kernel(fastmath=FAST)
def _add_product(a: NDArray, b: NDArray, out: NDArray) -> None:
    k = len(a)
    for i in range(k):
        for m in range(k):
            factor = a[i, m]
            for j in range(k):
                out[i, j] += factor * b[m, j]


@kernel(fastmath=FAST)
def _reverse_product(a: NDArray, b: NDArray, cotangent: NDArray, for_a: NDArray, for_b: NDArray) -> None:
    k = len(a)
    for i in range(k):
        for m in range(k):
            factor, inner = a[i, m], 0.0
            for j in range(k):
                inner += cotangent[i, j] * b[m, j]
                for_b[m, j] += factor * cotangent[i, j]
            for_a[i, m] += inner


@kernel
def _powers(jumps: NDArray) -> NDArray:
    """A^0, A^1 and so on, to `_TERMS` beyond the longest shortest path between two states."""
    k = len(jumps)
    distance = 0
    queue, depth = np.empty(k, np.int64), np.empty(k, np.int64)
    for source in range(k):
        depth.fill(-1)
        queue[0], depth[source] = source, 0
        head, tail = 0, 1
        while head < tail < k:
            for j in range(k):
                if depth[j] < 0 and jumps[queue[head], j] != 0:
                    queue[tail], depth[j] = j, depth[queue[head]] + 1
                    distance = max(distance, depth[j])
                    tail += 1
            head += 1
    powers = np.zeros((distance + _TERMS + 1, k, k))
    for i in range(k):
        powers[0, i, i] = 1.0
    for n in range(1, len(powers)):
        _add_product(powers[n - 1], jumps, powers[n])
    return powers


@kernel
def _conserves(rates: NDArray) -> bool:
    for i in range(len(rates)):
        total = 0.0
        for j in range(len(rates)):
            total += rates[i, j]
        if abs(total) > 1e-14 * abs(rates[i, i]):
            return False
    return True


@kernel(fastmath=FAST)
def _one_time(powers: NDArray, mean: float, conserves: bool, weights: NDArray, squares: NDArray) -> int:
    """Fill ``squares`` with exp(Qt / 2^s) and its squares up to exp(Qt); return the number of terms used."""
    k = powers.shape[1]
    terms = poisson_weights(math.ldexp(mean, 1 - len(squares)), len(powers) - _TERMS, weights)
    flat, first = powers.reshape(len(powers), k * k), squares.reshape(squares.size)
    for e in range(len(first)):
        first[e] = 0.0
    for n in range(terms):
        weight = weights[n]
        for e in range(k * k):
            first[e] += weight * flat[n, e]
    for s in range(1, len(squares)):
        _add_product(squares[s - 1], squares[s - 1], squares[s])
        if conserves and s % 4 == 0:  # each squaring doubles the rounding error of the row sums
            for i in range(k):
                total = 0.0
                for j in range(k):
                    total += squares[s, i, j]
                for j in range(k):
                    squares[s, i, j] /= total
    return terms


@kernel(fastmath=FAST)
def exponentials(
    rates: NDArray, group: NDArray, times: NDArray, cotangent: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """exp(rates[group[t]] times[t]) for each t; then, unless ``cotangent`` is empty, the two gradients."""
    k, reverse = rates.shape[1], len(cotangent) > 0
    if rates.shape[2] != k or len(group) != len(times):
        raise ValueError("A matrix exponential needs square matrices, and one group for each time.")
    out, for_rates, for_times = np.empty((len(times), k, k)), np.zeros(rates.shape), np.zeros(len(times))
    jumps, squares, back = np.empty((k, k)), np.empty((4, k, k)), np.empty((2, k, k))
    order, edges = by_group(group, len(rates))
    if len(order) < len(times):
        raise ValueError("A group has no rate matrix.")
    for g in range(len(rates)):
        if edges[g] == edges[g + 1]:
            continue
        rate, conserves = uniformise(rates[g], jumps), _conserves(rates[g])
        powers = _powers(jumps)
        weights, for_powers = np.empty(len(powers)), np.zeros((len(powers) if reverse else 0, k, k))
        for_flat, back_flat = for_powers.reshape(len(for_powers), k * k), back.reshape(2, k * k)
        for t in order[edges[g] : edges[g + 1]]:
            mean = rate * times[t]
            last = math.frexp(mean / _REACH)[1] if _REACH < abs(mean) < np.inf else 0
            if last >= len(squares):
                squares = np.empty((last + 1, k, k))
            terms = _one_time(powers, mean, conserves, weights, squares[: last + 1])
            for i in range(k):
                for j in range(k):
                    out[t, i, j] = squares[last, i, j]
            if reverse:
                for i in range(k):
                    for j in range(k):
                        back[last % 2, i, j] = cotangent[t, i, j]
                        for m in range(k):
                            for_times[t] += cotangent[t, i, m] * rates[g, i, j] * out[t, j, m]
                for s in range(last - 1, -1, -1):
                    for e in range(k * k):
                        back_flat[s % 2, e] = 0.0
                    _reverse_product(squares[s], squares[s], back[1 - s % 2], back[s % 2], back[s % 2])
                for n in range(terms):
                    weight = weights[n] / rate
                    for e in range(k * k):
                        for_flat[n, e] += weight * back_flat[0, e]
        for n in range(len(for_powers) - 1, 0, -1):
            _reverse_product(powers[n - 1], jumps, for_powers[n], for_powers[n - 1], for_rates[g])
    return out, for_rates, for_times


@kernel
def exponential(rates: NDArray, group: NDArray, times: NDArray) -> NDArray:
    return exponentials(rates, group, times, np.empty((0, 0, 0)))[0]


@kernel
def exponential_pullback(
    rates: NDArray, group: NDArray, times: NDArray, cotangent: NDArray
) -> tuple[NDArray, NDArray]:
    _, for_rates, for_times = exponentials(rates, group, times, cotangent)
    return for_rates, for_times
