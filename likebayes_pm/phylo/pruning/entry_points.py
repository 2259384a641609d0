"""The forms in which the Ops call the pruning kernel: for each site or pattern, in total, and in reverse.

They call it by symbol, so that it is compiled once rather than into each of them.
"""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import FAST, inner_kernel, kernel, linked
from likebayes_pm.phylo.pruning.felsenstein import pruning_kernel
from likebayes_pm.phylo.pruning.schedule import HEADER, PATTERNS, SITES

_VECTOR, _MATRIX, _STACK = (numba.types.Array(numba.float64, ndim, "C") for ndim in (1, 2, 3))
_ARGUMENTS = (numba.int32[::1], _STACK, _MATRIX, _MATRIX, _MATRIX, _MATRIX, _VECTOR, _STACK)


class EntryPoints(NamedTuple):
    sites: Any
    reverse_sites: Any
    patterns: Any
    reverse_patterns: Any
    total: Any
    total_and_gradient: Any


@inner_kernel(fastmath=FAST)
def _over_sites(plan: NDArray, terms: NDArray) -> float:
    total, counts = 0.0, np.uint64(HEADER + plan[SITES])
    for p in range(len(terms)):
        total += plan[counts + np.uint64(p)] * terms[p]
    return total


@cache
def entry_points(four_states: bool) -> EntryPoints:
    prune = linked(pruning_kernel(four_states), _ARGUMENTS)

    @kernel
    def patterns(plan: NDArray, q: NDArray, root: NDArray, t: NDArray, r: NDArray, w: NDArray) -> NDArray:
        return prune((plan, q, root, t, r, w, np.empty(0), np.empty((0, 0, 0))))[0]

    @kernel
    def reverse_patterns(
        plan: NDArray, q: NDArray, root: NDArray, t: NDArray, r: NDArray, w: NDArray, given: NDArray
    ) -> tuple:
        return prune((plan, q, root, t, r, w, given, np.empty((0, 0, 0))))[1:]

    @kernel
    def sites(plan: NDArray, q: NDArray, root: NDArray, t: NDArray, r: NDArray, w: NDArray) -> NDArray:
        terms, out = patterns(plan, q, root, t, r, w), np.empty(plan[SITES])
        for site in range(len(out)):
            out[site] = terms[plan[HEADER + site]]
        return out

    @kernel
    def reverse_sites(
        plan: NDArray, q: NDArray, root: NDArray, t: NDArray, r: NDArray, w: NDArray, given: NDArray
    ) -> tuple:
        summed = np.zeros(plan[PATTERNS])
        for site in range(plan[SITES]):
            summed[plan[HEADER + site]] += given[site]
        return reverse_patterns(plan, q, root, t, r, w, summed)

    @kernel
    def total(plan: NDArray, q: NDArray, root: NDArray, t: NDArray, r: NDArray, w: NDArray) -> float:
        return _over_sites(plan, patterns(plan, q, root, t, r, w))

    @kernel
    def total_and_gradient(
        plan: NDArray, q: NDArray, root: NDArray, t: NDArray, r: NDArray, w: NDArray
    ) -> tuple:
        counts, start = np.empty(plan[PATTERNS]), np.uint64(HEADER + plan[SITES])
        for p in range(len(counts)):
            counts[p] = plan[start + np.uint64(p)]
        found = prune((plan, q, root, t, r, w, counts, np.empty((0, 0, 0))))
        return _over_sites(plan, found[0]), found[1], found[2], found[3], found[4], found[5]

    return EntryPoints(sites, reverse_sites, patterns, reverse_patterns, total, total_and_gradient)
