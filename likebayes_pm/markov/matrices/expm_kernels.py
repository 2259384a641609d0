"""The matrix exponential of several rate matrices, each at its own times, as plain arrays.

A matrix whose rows do not sum to zero gets one more state, which takes what they lose. A negative or infinite
rate or time gives NaN.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import check_signals, inner_kernel, kernel
from likebayes_pm.markov.matrices.many_times import lengthened, longest_summed, sum_at_times
from likebayes_pm.markov.matrices.uniformisation import (
    expand,
    reverse_expand,
    reverse_transitions,
    transitions,
)

_ROW_SUM_ROUNDING = 1e-14  # relative to the diagonal


@kernel
def by_group(group: NDArray, groups: int) -> tuple[NDArray, NDArray]:
    """A counting sort: group g has the positions ``order[edges[g]:edges[g + 1]]``; negative ones are left out."""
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


@inner_kernel(allocates=True)
def _conserving(rates: NDArray) -> tuple[NDArray, float]:
    """Write ``rates`` as c I plus the top left block of a true rate matrix. Return that matrix, and c or NaN."""
    k, growth, conserves, valid = len(rates), 0.0, True, True
    sums = np.zeros(k)
    for i in range(k):
        for j in range(k):
            sums[i] += rates[i, j]
            valid &= abs(rates[i, j]) < 1e300 and (i == j or rates[i, j] >= 0)
        if abs(sums[i]) <= _ROW_SUM_ROUNDING * abs(rates[i, i]):
            sums[i] = 0.0
        growth, conserves = max(growth, sums[i]), conserves and sums[i] == 0
    if conserves or not valid:
        return rates, 0.0 if valid else np.nan
    larger = np.zeros((k + 1, k + 1))
    for i in range(k):
        for j in range(k):
            larger[i, j] = rates[i, j]
        larger[i, k] = growth - sums[i]
    return larger, growth


@kernel
def exponentials(
    rates: NDArray, group: NDArray, times: NDArray, cotangent: NDArray, out: NDArray, d_times: NDArray
) -> NDArray:
    """Write exp(rates[group[t]] times[t]) for each t to ``out``, and return the gradient for the rates.

    That needs a ``cotangent``, as does the gradient for the times, which is added to ``d_times``. Of those three
    arrays, any that is not wanted has length 0.
    """
    k, reverse = rates.shape[1], len(cotangent) > 0
    if rates.shape[2] != k or len(group) != len(times):
        raise ValueError("A matrix exponential needs square matrices, and one group for each time.")
    d_rates = np.zeros(rates.shape)
    order, edges = by_group(group, len(rates))
    if len(order) < len(times):
        raise ValueError("A group has no rate matrix.")
    one, unused, block = np.ones(1), np.zeros(1), np.empty((k + 4) * (k + 4))
    for g in range(len(rates)):
        own, longest = order[edges[g] : edges[g + 1]], -1.0
        matrix, growth = _conserving(rates[g])
        for t in own:
            if growth >= 0 and 0 <= times[t] < np.inf:
                longest = max(longest, times[t])
            elif len(out):
                out[t].fill(np.nan)
        if longest < 0:
            continue
        series = expand(matrix, longest)
        limit = -1.0 if growth else min(longest, longest_summed(series, len(own)))
        series = lengthened(series, limit)
        size, d_powers = series.size, np.zeros(len(series.powers) if reverse else 0)
        short = 0  # times, which are gathered at the start of ``own``; the others are taken one by one
        for t in own:
            if 0 <= times[t] <= limit:
                own[short] = t
                short += 1
            elif 0 <= times[t] < np.inf:
                check_signals()
                transitions(series, times[t], one, (block, 0, size))
                factor, d_time = math.exp(growth * times[t]), 0.0
                for i in range(k):
                    for j in range(k):
                        entry = block[j * size + i] * factor
                        if len(out):
                            out[t, i, j] = entry
                        if reverse:
                            d_time += growth * cotangent[t, i, j] * entry
                if reverse:
                    block.fill(0.0)
                    for i in range(k):
                        for j in range(k):
                            block[j * size + i] = cotangent[t, i, j] * factor
                    d_time += reverse_transitions(series, times[t], one, (block, 0, size), d_powers, unused)
                if len(d_times):
                    d_times[t] += d_time
        if short:
            sum_at_times(series, times, own[:short], out, cotangent, d_powers, d_times)
        if reverse:
            reverse_expand(series, d_powers, d_rates[g])
            for i in range(k):  # here the diagonal is an input of its own
                for j in range(k):
                    d_rates[g, i, j] = d_powers[(size + j) * size + i] / series.speed
    return d_rates


@kernel
def exponential(rates: NDArray, group: NDArray, times: NDArray) -> NDArray:
    out = np.empty((len(times), rates.shape[1], rates.shape[1]))
    exponentials(rates, group, times, out[:0], out, np.empty(0))
    return out


@kernel
def exponential_pullback(
    rates: NDArray, group: NDArray, times: NDArray, cotangent: NDArray
) -> tuple[NDArray, NDArray]:
    d_times = np.zeros(len(times))
    return exponentials(rates, group, times, cotangent, cotangent[:0], d_times), d_times


@kernel
def pullback_to_rates(rates: NDArray, group: NDArray, times: NDArray, cotangent: NDArray) -> NDArray:
    return exponentials(rates, group, times, cotangent, cotangent[:0], np.empty(0))
