"""Kernels for multinomial counts: their density, that of Dirichlet-multinomial rows, and counting like rows.

A row's dispersion is 1 / concentration, so that dispersion 0 is the multinomial.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import kernel
from likebayes_pm.core.rising import log_rising

_MAX_DISPERSION = 1e100  # the limit is reached long before: all of a row falls in one category


@kernel
def multinomial_log_density(counts: NDArray, probs: NDArray, stratum: NDArray, totals: NDArray) -> float:
    """One multinomial for each stratum of cells, coefficients included."""
    if not len(counts) == len(probs) == len(stratum):
        raise ValueError("The counts and their probabilities differ in length.")
    left = totals.copy()
    result = 0.0
    for cell in range(len(counts)):
        if counts[cell] < 0 or not probs[cell] >= 0:
            return -math.inf
        if counts[cell] > 0:
            if not 0 <= stratum[cell] < len(totals):
                raise ValueError("There are counts of males, but n does not give their number.")
            result += counts[cell] * math.log(probs[cell]) - math.lgamma(counts[cell] + 1.0)
            left[stratum[cell]] -= counts[cell]
    for s in range(len(totals)):
        if left[s] != 0:
            return -math.inf
        result += math.lgamma(totals[s] + 1.0)
    return result


@kernel
def multinomial_pullback(
    counts: NDArray, probs: NDArray, stratum: NDArray, totals: NDArray, cotangent: float
) -> NDArray:
    if len(counts) != len(probs):
        raise ValueError("The counts and their probabilities differ in length.")
    gradient = np.zeros(len(probs))
    for cell in range(len(probs)):
        if counts[cell] > 0 and probs[cell] > 0:
            gradient[cell] = cotangent * counts[cell] / probs[cell]
    return gradient


@kernel
def row_coefficients(counts: NDArray, totals: NDArray) -> NDArray:
    """The log multinomial coefficient of each row; -inf for a row that cannot have the given total."""
    if len(counts) != len(totals):
        raise ValueError("The table and its totals differ in length.")
    result = np.empty(len(counts))
    for row in range(len(counts)):
        value, left = math.lgamma(totals[row] + 1.0), totals[row]
        for count in counts[row]:
            left -= count
            if count > 1:
                value -= math.lgamma(count + 1.0)
            elif count < 0:
                value = -math.inf
        result[row] = value if left == 0 else -math.inf
    return result


@kernel
def _terms_and_gradient(
    counts: NDArray, constant: NDArray, group: NDArray, probs: NDArray, dispersion: NDArray, weights: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Each row's term, and the gradient of their weighted sum."""
    if len(group) != len(counts) or counts.shape[1] != probs.shape[1] or len(dispersion) != len(probs):
        raise ValueError("The table, its groups and their probabilities differ in shape.")
    terms, d_probs, d_dispersion = np.empty(len(counts)), np.zeros(probs.shape), np.zeros(len(probs))
    for row in range(len(counts)):
        g, total, term = group[row], 0.0, constant[row]
        if not 0 <= g < len(probs):
            raise ValueError("A row belongs to a group that has no probabilities.")
        step = min(dispersion[g], _MAX_DISPERSION)
        for k in range(counts.shape[1]):
            if counts[row, k] > 0:
                value, d_prob, d_step = log_rising(probs[g, k], step, float(counts[row, k]))
                term += value
                total += counts[row, k]
                d_probs[g, k] += weights[row] * d_prob
                d_dispersion[g] += weights[row] * d_step
        value, _, d_step = log_rising(1.0, step, total)
        d_dispersion[g] -= weights[row] * d_step
        terms[row] = term - value if step >= 0 and not math.isnan(term) else -math.inf
    return terms, d_probs, d_dispersion


@kernel
def row_terms(
    counts: NDArray, constant: NDArray, group: NDArray, probs: NDArray, dispersion: NDArray
) -> NDArray:
    return _terms_and_gradient(counts, constant, group, probs, dispersion, np.ones(len(counts)))[0]


@kernel
def row_total(
    counts: NDArray, constant: NDArray, group: NDArray, probs: NDArray, dispersion: NDArray
) -> float:
    return row_terms(counts, constant, group, probs, dispersion).sum()


@kernel
def row_gradient(
    counts: NDArray, constant: NDArray, group: NDArray, probs: NDArray, dispersion: NDArray
) -> tuple[float, NDArray, NDArray]:
    terms, d_probs, d_dispersion = _terms_and_gradient(
        counts, constant, group, probs, dispersion, np.ones(len(counts))
    )
    return terms.sum(), d_probs, d_dispersion


@kernel
def row_pullback(
    counts: NDArray, constant: NDArray, group: NDArray, probs: NDArray, dispersion: NDArray, weights: NDArray
) -> tuple[NDArray, NDArray]:
    _, d_probs, d_dispersion = _terms_and_gradient(counts, constant, group, probs, dispersion, weights)
    return d_probs, d_dispersion


@kernel
def distinct_rows(rows: NDArray, repeats: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The distinct rows, the sum of the ``repeats`` of each, and which of them each row is, by hashing."""
    n, width = rows.shape
    if len(repeats) != n:
        raise ValueError("The rows and their frequencies differ in length.")
    slots = 2
    while slots < 2 * n:
        slots *= 2
    table, index = np.zeros(slots, np.int32), np.empty(n, np.int64)
    patterns, counts, found = np.empty((n, width), rows.dtype), np.zeros(n), 0
    for row in range(n):
        key = 0
        for column in range(width):
            key = (key + rows[row, column] + 2) * 0x2545F4914F6CDD1D
        slot = (key >> 32) & (slots - 1)
        while table[slot]:
            differences = 0
            for column in range(width):
                differences += patterns[table[slot] - 1, column] != rows[row, column]
            if differences == 0:
                break
            slot = (slot + 1) & (slots - 1)
        if not table[slot]:
            for column in range(width):
                patterns[found, column] = rows[row, column]
            found += 1
            table[slot] = found
        index[row] = table[slot] - 1
        counts[index[row]] += repeats[row]
    return patterns[:found].copy(), counts[:found].copy(), index
