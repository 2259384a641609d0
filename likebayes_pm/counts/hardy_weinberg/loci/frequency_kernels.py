"""Kernels that map real numbers to the allele frequencies of many loci, by stick-breaking.

Each allele but a locus's last takes a share of what the earlier ones left; the coordinates are those shares'
log odds. Under a Dirichlet distribution they are independent, which suits a sampler.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import kernel


@kernel
def break_sticks(log_odds: NDArray, is_last: NDArray) -> tuple[NDArray, float]:
    """The frequencies, and the log Jacobian."""
    if len(log_odds) + is_last.sum() != len(is_last):
        raise ValueError("There must be a coordinate for each allele but the last of each locus.")
    freq, log_jacobian, log_left, j = np.empty(len(is_last)), 0.0, 0.0, 0
    for i in range(len(is_last)):
        log_freq = log_left
        if is_last[i]:
            log_left = 0.0
        else:
            log_share = min(log_odds[j], 0.0) - math.log1p(math.exp(-abs(log_odds[j])))
            log_freq, log_left, j = log_left + log_share, log_left + log_share - log_odds[j], j + 1
        freq[i] = math.exp(log_freq)
        log_jacobian += log_freq
    return freq, log_jacobian


@kernel
def break_sticks_pullback(log_odds: NDArray, is_last: NDArray, d_freq: NDArray, d_jacobian: float) -> NDArray:
    freq, gradient = break_sticks(log_odds, is_last)[0], np.empty(len(log_odds))
    later, j = 0.0, len(log_odds)
    for i in range(len(is_last) - 1, -1, -1):
        own = d_freq[i] * freq[i] + d_jacobian  # the derivative in this allele's log frequency
        if is_last[i]:
            later = own
        else:
            j -= 1
            gradient[j] = own / (1 + math.exp(log_odds[j])) - later / (1 + math.exp(-log_odds[j]))
            later += own
    return gradient


@kernel
def stick_log_odds(freq: NDArray, is_last: NDArray) -> NDArray:
    """The inverse of `break_sticks`."""
    if len(freq) != len(is_last):
        raise ValueError("There must be one frequency for each allele.")
    log_odds, later = np.empty(len(freq) - is_last.sum()), 0.0
    j = len(log_odds)
    for i in range(len(freq) - 1, -1, -1):
        if is_last[i]:
            later = freq[i]
        else:
            j -= 1
            log_odds[j] = math.log(freq[i]) - math.log(later)
            later += freq[i]
    return log_odds
