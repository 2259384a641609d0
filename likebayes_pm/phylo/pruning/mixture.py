r"""Pruning for a mixture of site classes that each have their own rate matrices.

.. math:: p(x) = \sum_m v_m \, p(x \mid Q_m, \pi_m)

The classes are pruned one at a time, so memory does not grow with their number. The gradient is that of each
class with every pattern weighted by its posterior probability of being in the class.

The kernels take a schedule; ``q`` as (class, group of branches, state, state); ``root`` with one row or one for
each class; ``t``, ``r`` and ``w`` as in `likebayes_pm.phylo.pruning.felsenstein`; and the class weights ``v``.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.phylo.pruning.entry_points import linked_pruning
from likebayes_pm.phylo.pruning.schedule import GROUPS, HEADER, PATTERNS, SITES

_MAX_LOG_RATIO = 700.0  # of a class of weight 0 to the whole mixture; any more would overflow


class MixtureKernels(NamedTuple):
    classes: Any
    """The log-likelihood of each pattern in each class."""
    sites: Any
    reverse_sites: Any
    total_and_gradient: Any
    total: Any


@inner_kernel(allocates=True)
def _mixed(terms: NDArray, v: NDArray) -> NDArray:
    """The log of the weighted sum over classes, for each pattern; ``-inf`` if a weight is invalid."""
    out = np.empty(terms.shape[1])
    for p in range(len(out)):
        largest, total = -np.inf, 0.0
        for m in range(len(v)):
            if v[m] > 0:
                largest = max(largest, terms[m, p])
        for m in range(len(v)):
            if v[m] != 0:
                total += v[m] * math.exp(terms[m, p] - largest) if v[m] > 0 else np.nan
        out[p] = largest + math.log(total) if 0 < total < np.inf else -np.inf
    return out


@inner_kernel
def _add(target: NDArray, source: NDArray) -> None:
    for i in range(len(source)):
        target[i] += source[i]


@inner_kernel
def _over_sites(schedule: NDArray, terms: NDArray) -> float:
    total = 0.0
    for site in range(schedule[SITES]):
        total += terms[schedule[HEADER + site]]
    return total


@cache
def mixture_kernels(four_states: bool) -> MixtureKernels:
    """The kernels for up to four states, or for more."""
    prune = linked_pruning(four_states)

    @inner_kernel(allocates=True)
    def prune_class(arguments: tuple, m: int, given: NDArray) -> tuple:
        schedule, q, root, t, r, w, v = arguments
        if len(q) != len(v) or q.shape[1] != schedule[GROUPS] or (len(root) != 1 and len(root) != len(v)):
            raise ValueError("Give a rate matrix for each class and group, and a weight for each class.")
        f = m % len(root)
        return prune((schedule, q[m], root[f : f + 1], t, r, w, given, np.empty((0, 0, 0))))

    @kernel
    def classes(
        schedule: NDArray, q: NDArray, root: NDArray, t: NDArray, r: NDArray, w: NDArray, v: NDArray
    ) -> NDArray:
        terms = np.zeros((len(q), schedule[PATTERNS]))
        for m in range(len(q)):
            _add(terms[m], prune_class((schedule, q, root, t, r, w, v), m, np.empty(0))[0])
        return terms

    @inner_kernel(allocates=True)
    def reverse(arguments: tuple, by_site: NDArray) -> tuple:
        """The patterns' log-likelihoods, and the gradients of the sites' weighted sum."""
        schedule, q, root, t, r, w, v = arguments
        given, shares = np.zeros(schedule[PATTERNS]), np.empty(schedule[PATTERNS])
        for site in range(schedule[SITES]):
            given[schedule[HEADER + site]] += by_site[site]
        alone = len(q) == 1  # then its probability is 1, which needs no pass to find
        terms = np.zeros((1, len(given))) if alone else classes(schedule, q, root, t, r, w, v)
        mixed = _mixed(terms, v)
        for_q, for_root, for_t = np.zeros(q.shape), np.zeros(root.shape), np.zeros(t.shape)
        for_r, for_w, for_v = np.zeros(r.shape), np.zeros(w.shape), np.zeros(len(v))
        for m in range(len(q)):
            for p in range(len(given)):
                log_ratio = min(terms[m, p] - mixed[p], _MAX_LOG_RATIO) if mixed[p] > -np.inf else -np.inf
                ratio = given[p] * math.exp(log_ratio)
                shares[p], for_v[m] = ratio * v[m], for_v[m] + ratio
            found = prune_class(arguments, m, shares)
            if alone:
                _add(mixed, found[0])
            _add(for_q[m].reshape(-1), found[1].reshape(-1))
            _add(for_root[m % len(root)], found[2][0])
            _add(for_t[0], found[3][0])
            _add(for_r[0], found[4][0])
            _add(for_w[0], found[5][0])
        return mixed, for_q, for_root, for_t, for_r, for_w, for_v

    @kernel
    def sites(
        schedule: NDArray, q: NDArray, root: NDArray, t: NDArray, r: NDArray, w: NDArray, v: NDArray
    ) -> NDArray:
        terms, out = _mixed(classes(schedule, q, root, t, r, w, v), v), np.empty(schedule[SITES])
        for site in range(len(out)):
            out[site] = terms[schedule[HEADER + site]]
        return out

    @kernel
    def reverse_sites(
        schedule: NDArray,
        q: NDArray,
        root: NDArray,
        t: NDArray,
        r: NDArray,
        w: NDArray,
        v: NDArray,
        given: NDArray,
    ) -> tuple:
        return reverse((schedule, q, root, t, r, w, v), given)[1:]

    @kernel
    def total(
        schedule: NDArray, q: NDArray, root: NDArray, t: NDArray, r: NDArray, w: NDArray, v: NDArray
    ) -> float:
        return _over_sites(schedule, _mixed(classes(schedule, q, root, t, r, w, v), v))

    @kernel
    def total_and_gradient(
        schedule: NDArray, q: NDArray, root: NDArray, t: NDArray, r: NDArray, w: NDArray, v: NDArray
    ) -> tuple:
        found = reverse((schedule, q, root, t, r, w, v), np.ones(schedule[SITES]))
        return _over_sites(schedule, found[0]), found[1], found[2], found[3], found[4], found[5], found[6]

    return MixtureKernels(classes, sites, reverse_sites, total_and_gradient, total)
