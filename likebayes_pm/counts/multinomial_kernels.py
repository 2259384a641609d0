"""Kernels for rows of counts that are Dirichlet-multinomial, or multinomial at dispersion 0."""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import kernel
from likebayes_pm.core.rising import log_rising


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
def _sweep(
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
        # Beyond this the limit is reached: all of a row falls in one category.
        step = min(dispersion[g], 1e100)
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
    return _sweep(counts, constant, group, probs, dispersion, np.ones(len(counts)))[0]


@kernel
def row_total(
    counts: NDArray, constant: NDArray, group: NDArray, probs: NDArray, dispersion: NDArray
) -> float:
    return row_terms(counts, constant, group, probs, dispersion).sum()


@kernel
def row_gradient(
    counts: NDArray, constant: NDArray, group: NDArray, probs: NDArray, dispersion: NDArray
) -> tuple[float, NDArray, NDArray]:
    terms, d_probs, d_dispersion = _sweep(counts, constant, group, probs, dispersion, np.ones(len(counts)))
    return terms.sum(), d_probs, d_dispersion


@kernel
def row_pullback(
    counts: NDArray, constant: NDArray, group: NDArray, probs: NDArray, dispersion: NDArray, weights: NDArray
) -> tuple[NDArray, NDArray]:
    _, d_probs, d_dispersion = _sweep(counts, constant, group, probs, dispersion, weights)
    return d_probs, d_dispersion
