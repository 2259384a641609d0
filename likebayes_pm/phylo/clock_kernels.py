"""Branch lengths under a strict clock, from the root's age and each internal node's share of its parent's."""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import kernel


@kernel
def node_ages(root_age: float, ratios: NDArray, parents: NDArray) -> NDArray:
    taxa = len(parents) - len(ratios)
    if taxa != parents.min():
        raise ValueError("A clock needs one age ratio for each internal node but the root.")
    ages = np.zeros(len(parents) + 1)
    ages[-1] = root_age
    for node in range(len(parents) - 1, taxa - 1, -1):
        ages[node] = ages[parents[node]] * ratios[node - taxa]
    return ages


@kernel
def clock_lengths(root_age: float, ratios: NDArray, parents: NDArray) -> NDArray:
    ages, lengths = node_ages(root_age, ratios, parents), np.empty(len(parents))
    for node in range(len(parents)):
        lengths[node] = ages[parents[node]] - ages[node]
    return lengths


@kernel
def reverse_clock(
    root_age: float, ratios: NDArray, parents: NDArray, given: NDArray
) -> tuple[float, NDArray]:
    taxa, ages = len(parents) - len(ratios), node_ages(root_age, ratios, parents)
    for_ages, for_ratios = np.zeros(len(ages)), np.empty(len(ratios))
    for node in range(len(parents)):
        for_ages[parents[node]] += given[node]
        if node >= taxa:
            for_age = for_ages[node] - given[node]
            for_ratios[node - taxa] = for_age * ages[parents[node]]
            for_ages[parents[node]] += for_age * ratios[node - taxa]
    return for_ages[-1], for_ratios
