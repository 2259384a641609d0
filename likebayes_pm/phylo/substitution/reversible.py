r"""Reversible rate matrices, :math:`Q_{ij} \propto s_{ij} \pi_j`, with one substitution per unit length.

The exchange rates s run over the upper triangle row by row: AC, AG, AT, CG, CT, GT. Pair number n takes
``values[groups[n]]``, or 1 if its group is -1, so one kernel serves every model from JC69 to GTR.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel


@inner_kernel
def reversible_matrix(values: NDArray, groups: NDArray, frequencies: NDArray, out: NDArray) -> float:
    """Fill ``out`` with Q, and return the mean rate that it was divided by."""
    states, mean, pair = len(frequencies), 1e-300, 0
    for i in range(states):
        for j in range(i + 1, states):
            rate = values[groups[pair]] if groups[pair] >= 0 else 1.0
            out[i, j], out[j, i] = rate * frequencies[j], rate * frequencies[i]
            mean, pair = mean + 2 * frequencies[i] * out[i, j], pair + 1
    for i in range(states):
        out[i, i] = leaving = 0.0
        for j in range(states):
            out[i, j] /= mean
            leaving += out[i, j]
        out[i, i] = -leaving
    return mean


@kernel
def reversible_matrices(values: NDArray, groups: NDArray, frequencies: NDArray) -> NDArray:
    """One matrix for each partition; they share an input that has one row."""
    states = frequencies.shape[1]
    valid = len(groups) == states * (states - 1) // 2 and min(len(values), len(frequencies)) > 0
    for group in groups:
        valid &= group < values.shape[1]
    if not valid:
        raise ValueError("A reversible matrix needs an exchange rate for each pair of states.")
    out = np.empty((max(len(values), len(frequencies)), states, states))
    for part in range(len(out)):
        reversible_matrix(values[part % len(values)], groups, frequencies[part % len(frequencies)], out[part])
    return out


@kernel
def reverse_matrices(
    values: NDArray, groups: NDArray, frequencies: NDArray, given: NDArray
) -> tuple[NDArray, NDArray]:
    states = frequencies.shape[1]
    for_values, for_frequencies = np.zeros(values.shape), np.zeros(frequencies.shape)
    matrix = np.empty((states, states))
    for part in range(len(given)):
        v, f = part % len(values), part % len(frequencies)
        mean = reversible_matrix(values[v], groups, frequencies[f], matrix)
        for_mean, pair = 0.0, 0
        for i in range(states):
            for j in range(states):
                for_mean -= given[part, i, j] * matrix[i, j] / mean
        for i in range(states):
            for j in range(i + 1, states):
                rate = values[v, groups[pair]] if groups[pair] >= 0 else 1.0
                up = (given[part, i, j] - given[part, i, i]) / mean + for_mean * frequencies[f, i]
                down = (given[part, j, i] - given[part, j, j]) / mean + for_mean * frequencies[f, j]
                for_frequencies[f, j] += rate * (up + for_mean * frequencies[f, i])
                for_frequencies[f, i] += rate * (down + for_mean * frequencies[f, j])
                if groups[pair] >= 0:
                    for_values[v, groups[pair]] += up * frequencies[f, j] + down * frequencies[f, i]
                pair += 1
    return for_values, for_frequencies
