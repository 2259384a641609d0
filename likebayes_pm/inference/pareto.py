"""Pareto-smoothed importance sampling (Vehtari et al. 2024) for many units at once.

Tests hold it to the values of ArviZ, which takes one unit at a time.
"""

import numpy as np
from numpy.typing import NDArray

_SHORTEST_TAIL = 6  # with fewer, the first quartile is the least weight, and no shape can be fitted


def leave_out(terms: NDArray, efficiency: float) -> NDArray:
    """For each row of log-likelihoods by draw: its log predictive density left out, kept in, and Pareto's k.

    ``efficiency`` is the effective share of the draws, which sets the length of the tail.
    """
    draws = terms.shape[1]
    length = int(3 * np.sqrt(draws / efficiency) if draws * efficiency > 225 else draws / 5)
    terms = np.partition(terms, length, axis=1)  # the lowest terms have the largest weights
    lowest, highest = terms.min(axis=1), terms.max(axis=1)
    with np.errstate(all="ignore"):
        fitted = highest + np.log(np.exp(terms - highest[:, None]).mean(axis=1))
        others = np.exp(lowest[:, None] - terms[:, length:])
        log_tail = np.sort(lowest[:, None] - terms[:, :length])
        if length < _SHORTEST_TAIL:
            log_smooth, shape = log_tail, np.full(len(terms), np.inf)
        else:
            log_smooth, shape = _smoothed(log_tail, others[:, :1])
        # A raw weight times its draw's likelihood is the same for every draw.
        gains = np.column_stack([log_smooth - log_tail, np.full(len(terms), np.log(draws - length))])
        top = gains.max(axis=1)
        left_out = lowest + top + np.log(np.exp(gains - top[:, None]).sum(axis=1))
        left_out -= np.log(others.sum(axis=1) + np.exp(log_smooth).sum(axis=1))
    found = np.column_stack([left_out, fitted, shape])
    constant = lowest == highest
    found[constant, :2], found[constant, 2] = lowest[constant, None], 0.0
    return found


def _smoothed(log_tail: NDArray, cutoff: NDArray) -> tuple[NDArray, NDArray]:
    """Sorted log weights, at most 0, replaced by quantiles of a generalised Pareto; and its shape.

    The fit is Zhang and Stephens's (2009), with the shape shrunk towards a half. A tail with many ties is
    bounded, and is left as it is.
    """
    excess, length = np.exp(log_tail) - cutoff, log_tail.shape[1]
    quartile, points = excess[:, [int(length / 4 - 0.5)]], 30 + int(np.sqrt(length))
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.column_stack([np.log1p(-rate[:, None] * excess).mean(axis=1) for rate in grid.T])
    heights = length * (np.log(-grid / shapes) - shapes - 1)
    weights = np.exp(heights - heights.max(axis=1, keepdims=True))
    rate = (grid * weights).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    raw = np.log1p(-rate * excess).mean(axis=1, keepdims=True)
    shape = (length * raw + 5) / (length + 10)
    quantiles = cutoff - raw / rate * np.expm1(-shape * np.log1p(-(np.arange(length) + 0.5) / length)) / shape
    tied = ~(quartile > excess[:, :1])
    smooth = np.where(tied | ~np.isfinite(shape), log_tail, np.minimum(np.log(quantiles), 0.0))
    # Weights that tie only because they underflow are as far from bounded as can be.
    bounded = tied & (quartile + cutoff > 0)
    return smooth, np.where(bounded, 0.0, np.where(tied | np.isnan(shape), np.inf, shape))[:, 0]
