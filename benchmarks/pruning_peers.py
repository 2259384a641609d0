"""BEAGLE and libpll through ctypes: one likelihood of a binary unrooted tree, transition matrices included.

Each gets compressed site patterns, its fastest instructions, no rescaling, and an eigendecomposition made
beforehand.
"""

import ctypes as c
import ctypes.util
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import MissingPeerError
from likebayes_pm import Alignment, Tree
from likebayes_pm.phylo.pruning.traversal import joins_of


class Problem(NamedTuple):
    alignment: Alignment
    tree: Tree
    """With its tips in the alignment's order."""
    exchange_rates: np.ndarray
    frequencies: np.ndarray
    rates: np.ndarray

    def patterns(self) -> tuple[np.ndarray, np.ndarray]:
        blank = self.alignment.meanings.all(axis=1)
        codes = np.where(blank[self.alignment.codes], blank.argmax(), self.alignment.codes)
        return np.unique(codes, axis=1, return_counts=True)

    def steps(self) -> tuple[list[tuple[int, ...]], tuple[int, int, int]]:
        """Each (node, child, branch, child, branch), and then the last (node, child, branch)."""
        joins, _ = joins_of(self.tree.parents)
        *rows, (_, a, i, b, j) = [
            (node, left, joins[left, 2], right, joins[right, 2])
            for node, (left, right, _) in enumerate(joins.tolist())
            if left >= 0
        ]
        return rows, (a, b, int(j)) if i < 0 else (b, a, int(i))


def _library(name: str) -> Any:
    if not (path := ctypes.util.find_library(name)):
        raise MissingPeerError(f"lib{name} is not installed")
    return c.CDLL(path, c.RTLD_GLOBAL)


def _doubles(values: Any) -> Any:
    return np.ctypeslib.as_ctypes(np.array(values, np.float64).ravel())


def _ints(values: Any) -> Any:
    return np.ctypeslib.as_ctypes(np.array(values, np.int32).ravel())


def libpll(problem: Problem, tip_patterns: bool) -> Callable[[], float]:
    pll, (codes, counts), (steps, (top, child, branch)) = _library("pll"), problem.patterns(), problem.steps()
    (taxa, patterns), states, categories = codes.shape, len(problem.frequencies), len(problem.rates)
    branches, avx2 = len(problem.tree.lengths), 4
    pll.pll_partition_create.restype, pll.pll_compute_edge_loglikelihood.restype = c.c_void_p, c.c_double
    flags = avx2 | 16 * tip_patterns
    part = c.c_void_p(
        pll.pll_partition_create(taxa, taxa, states, patterns, 1, branches, categories, 0, flags)
    )
    letters = np.frombuffer("".join(problem.alignment.symbols).encode(), np.uint8)
    table = (c.c_uint * 256).in_dll(pll, "pll_map_nt" if states == 4 else "pll_map_aa")
    for tip, row in enumerate(codes):
        pll.pll_set_tip_states(part, tip, table, letters[row].tobytes())
    pll.pll_set_pattern_weights(part, _ints(counts))
    pll.pll_set_frequencies(part, 0, _doubles(problem.frequencies))
    pll.pll_set_subst_params(part, 0, _doubles(problem.exchange_rates))
    pll.pll_set_category_rates(part, _doubles(problem.rates))
    operations = _ints([(node, -1, a, i, -1, b, j, -1) for node, a, i, b, j in steps])
    zeros, indices, lengths = _ints([0] * categories), _ints(range(branches)), _doubles(problem.tree.lengths)

    def evaluate() -> float:
        pll.pll_update_prob_matrices(part, zeros, indices, lengths, branches)
        pll.pll_update_partials(part, operations, len(steps))
        return pll.pll_compute_edge_loglikelihood(part, top, -1, child, -1, branch, zeros, None)

    return evaluate


def beagle(problem: Problem) -> Callable[[], float]:
    lib, (codes, counts), (steps, edge) = _library("hmsbeagle"), problem.patterns(), problem.steps()
    (taxa, patterns), pi, categories = codes.shape, problem.frequencies, len(problem.rates)
    states, branches, meanings = len(pi), len(problem.tree.lengths), problem.alignment.meanings
    compact = [np.isin(meanings[row].sum(axis=1), (1, states)).all() for row in codes]
    double_sse_cpu, details = c.c_long(1 << 1 | 1 << 11 | 1 << 15), c.create_string_buffer(256)
    sizes = (
        taxa,
        2 * taxa - int(sum(compact)),
        int(sum(compact)),
        states,
        patterns,
        1,
        branches,
        categories,
        0,
    )
    handle = lib.beagleCreateInstance(*sizes, None, 0, c.c_long(0), double_sse_cpu, details)
    if handle < 0:
        raise MissingPeerError("BEAGLE has no double-precision SSE plugin")
    for tip, row in enumerate(codes):
        if compact[tip]:
            lib.beagleSetTipStates(handle, tip, _ints(np.minimum(row, states)))
        else:
            lib.beagleSetTipPartials(handle, tip, _doubles(meanings[row]))
    matrix = np.zeros((states, states))
    matrix[np.triu_indices(states, 1)] = problem.exchange_rates
    matrix = (matrix + matrix.T) * pi
    matrix = (matrix - np.diag(matrix.sum(axis=1))) / (pi @ matrix.sum(axis=1))
    root = np.sqrt(pi)
    values, vectors = np.linalg.eigh(root[:, None] * matrix / root)
    eigen = map(_doubles, (vectors / root[:, None], vectors.T * root, values))
    lib.beagleSetEigenDecomposition(handle, 0, *eigen)
    lib.beagleSetPatternWeights(handle, _doubles(counts))
    lib.beagleSetStateFrequencies(handle, 0, _doubles(pi))
    lib.beagleSetCategoryRates(handle, _doubles(problem.rates))
    lib.beagleSetCategoryWeights(handle, 0, _doubles([1 / categories] * categories))
    operations = _ints([(node, -1, -1, a, i, b, j) for node, a, i, b, j in steps])
    indices, lengths, out = _ints(range(branches)), _doubles(problem.tree.lengths), _doubles([0])
    last = [*(_ints([i]) for i in edge), None, None, _ints([0]), _ints([0]), _ints([-1]), 1, out, None, None]

    def evaluate() -> float:
        lib.beagleUpdateTransitionMatrices(handle, 0, indices, None, None, lengths, branches)
        lib.beagleUpdatePartials(handle, operations, len(steps), -1)
        lib.beagleCalculateEdgeLogLikelihoods(handle, *last)
        return out[0]

    return evaluate
