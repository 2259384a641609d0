"""Kernels for the probabilities of genotypes, given allele frequencies and the inbreeding coefficient."""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import kernel

_ROUNDING = 1e-12  # at the least allowed inbreeding, a homozygote's probability is 0 but for rounding


@kernel
def _check_pairs(pairs: NDArray, alleles: int, cells: int) -> None:
    for row in range(len(pairs)):
        if not (0 <= pairs[row, 0] < alleles and pairs[row, 1] < alleles and 0 <= pairs[row, 2] < cells):
            raise ValueError("The genotypes have more alleles than there are allele frequencies.")


@kernel
def genotype_probs(freq: NDArray, inbreeding: float, pairs: NDArray, sex: NDArray) -> NDArray:
    """The probability of each cell; NaN if the inbreeding is beyond what the frequencies allow.

    A row of ``pairs`` is two alleles and the cell in which they are seen. A hemizygous male's second allele
    is -1. ``sex`` has one entry a cell.
    """
    _check_pairs(pairs, len(freq), len(sex))
    probs = np.zeros(len(sex))
    for row in range(len(pairs)):
        i, j, cell = pairs[row, 0], pairs[row, 1], pairs[row, 2]
        if j < 0:
            prob = freq[i]
        elif i == j:
            prob = freq[i] * (freq[i] + inbreeding * (1 - freq[i]))
        else:
            prob = 2 * freq[i] * freq[j] * (1 - inbreeding)
        probs[cell] += max(prob, 0.0) if prob > -_ROUNDING else math.nan
    return probs


@kernel
def genotype_pullback(
    freq: NDArray, inbreeding: float, pairs: NDArray, sex: NDArray, cotangent: NDArray
) -> tuple[NDArray, float]:
    _check_pairs(pairs, len(freq), len(cotangent))
    d_freq, d_inbreeding = np.zeros(len(freq)), 0.0
    for row in range(len(pairs)):
        i, j, weight = pairs[row, 0], pairs[row, 1], cotangent[pairs[row, 2]]
        if j < 0:
            d_freq[i] += weight
        elif i == j:
            d_freq[i] += weight * (2 * freq[i] * (1 - inbreeding) + inbreeding)
            d_inbreeding += weight * freq[i] * (1 - freq[i])
        else:
            d_freq[i] += weight * 2 * freq[j] * (1 - inbreeding)
            d_freq[j] += weight * 2 * freq[i] * (1 - inbreeding)
            d_inbreeding -= weight * 2 * freq[i] * freq[j]
    return d_freq, d_inbreeding
