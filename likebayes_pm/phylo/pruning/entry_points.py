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
def _over_sites(schedule: NDArray, terms: NDArray) -> float:
    total, counts = 0.0, np.uint64(HEADER + schedule[SITES])
    for p in range(len(terms)):
        total += schedule[counts + np.uint64(p)] * terms[p]
    return total


@cache
def linked_pruning(four_states: bool) -> Any:
    """`pruning_kernel` for other kernels to call, with its arguments in a tuple."""
    return linked(pruning_kernel(four_states), _ARGUMENTS)


@cache
def entry_points(four_states: bool) -> EntryPoints:
    """The kernels for up to four states, or for more.

    Their arguments are a schedule and the parameters of `likebayes_pm.phylo.pruning.felsenstein`, by their
    letters there. ``given`` is the weight of each term in the gradient.
    """
    prune = linked_pruning(four_states)

    @kernel
    def patterns(schedule: NDArray, q: NDArray, root: NDArray, t: NDArray, r: NDArray, w: NDArray) -> NDArray:
        return prune((schedule, q, root, t, r, w, np.empty(0), np.empty((0, 0, 0))))[0]

    @kernel
    def reverse_patterns(
        schedule: NDArray, q: NDArray, root: NDArray, t: NDArray, r: NDArray, w: NDArray, given: NDArray
    ) -> tuple:
        return prune((schedule, q, root, t, r, w, given, np.empty((0, 0, 0))))[1:]

    @kernel
    def sites(schedule: NDArray, q: NDArray, root: NDArray, t: NDArray, r: NDArray, w: NDArray) -> NDArray:
        terms, out = patterns(schedule, q, root, t, r, w), np.empty(schedule[SITES])
        for site in range(len(out)):
            out[site] = terms[schedule[HEADER + site]]
        return out

    @kernel
    def reverse_sites(
        schedule: NDArray, q: NDArray, root: NDArray, t: NDArray, r: NDArray, w: NDArray, given: NDArray
    ) -> tuple:
        summed = np.zeros(schedule[PATTERNS])
        for site in range(schedule[SITES]):
            summed[schedule[HEADER + site]] += given[site]
        return reverse_patterns(schedule, q, root, t, r, w, summed)

    @kernel
    def total(schedule: NDArray, q: NDArray, root: NDArray, t: NDArray, r: NDArray, w: NDArray) -> float:
        return _over_sites(schedule, patterns(schedule, q, root, t, r, w))

    @kernel
    def total_and_gradient(
        schedule: NDArray, q: NDArray, root: NDArray, t: NDArray, r: NDArray, w: NDArray
    ) -> tuple:
        counts, start = np.empty(schedule[PATTERNS]), np.uint64(HEADER + schedule[SITES])
        for p in range(len(counts)):
            counts[p] = schedule[start + np.uint64(p)]
        found = prune((schedule, q, root, t, r, w, counts, np.empty((0, 0, 0))))
        return _over_sites(schedule, found[0]), found[1], found[2], found[3], found[4], found[5]

    return EntryPoints(sites, reverse_sites, patterns, reverse_patterns, total, total_and_gradient)
