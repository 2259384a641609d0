"""The arrays in which one tree is rearranged."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.phylo.pruning.partials import CHUNK
from likebayes_pm.phylo.topology.encoding import link, unlink
from likebayes_pm.phylo.topology.half_edges import SPARE_BRANCHES, SPARE_SLOTS, LinkedTree, set_rate_matrix
from likebayes_pm.phylo.topology.partitioned_tree import partitioned_tree, total_log_likelihood
from likebayes_pm.phylo.topology.parts import Part, PartProcess, Patterns
from likebayes_pm.phylo.topology.spr import PATH, Parsimony

MAX_BYTES = 8 * 2**30
_MAX_PARSIMONY_SITES = 4096


class TreeWorkspace:
    """A `LinkedTree` for each part, and the `Parsimony` of them all, for one search or chain."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.patterns = [part.patterns for part in parts]
        self.taxa = len(self.patterns[0].codes)
        if (needed := sum(map(_bytes_needed, parts))) > MAX_BYTES:
            columns = sum(len(patterns.counts) for patterns in self.patterns)
            raise InputError(
                f"Rearranging a tree of {self.taxa:,} taxa over {columns:,} distinct columns needs "
                f"{needed / 2**30:.0f} GB, and the limit is {MAX_BYTES // 2**30}. Give a tree, or less data."
            )
        self.parts = [_linked_tree(part) for part in parts]
        self.trees = partitioned_tree(self.parts)
        self.spare_matrices = [_spare_matrices(tree) for tree in self.parts]
        """For each part: spare branch by state by category by state."""
        self.set_counts([patterns.counts for patterns in self.patterns])

    def set_counts(self, counts: Sequence[NDArray]) -> None:
        """Give each part's patterns these counts. Parsimony takes an even sample of the informative sites."""
        for tree, own in zip(self.parts, counts, strict=True):
            tree.counts[: len(own)] = own
        informative = list(map(_informative_sites, self.patterns, counts))
        step = 1 + sum(map(len, informative)) // _MAX_PARSIMONY_SITES
        informative = [sites[::step] for sites in informative]
        states = max(patterns.meanings.shape[1] for patterns in self.patterns)
        words, start = sum(map(len, informative)) // 64 + 1, 0
        bits = np.ones((self.taxa, states, 64 * words), bool)
        for (codes, _, meanings), sites in zip(self.patterns, informative, strict=True):
            own = bits[..., start : start + len(sites)]
            own[:], start = False, start + len(sites)
            own[:, : meanings.shape[1]] = meanings[codes[:, sites]].swapaxes(1, 2)
        sets = np.zeros((6 * self.taxa, states * words), np.int64)
        sets[: self.taxa] = np.packbits(bits, axis=-1).view(np.int64).reshape(self.taxa, -1)
        targets = np.zeros((2 * self.taxa, PATH + 1), np.int64)
        self.parsimony = Parsimony(states, words, sets.ravel(), targets, valid=np.zeros(1, bool))

    def set_tree(self, parents: NDArray, lengths: NDArray | float) -> None:
        """Take up a tree. Call `set_processes` before using its partial likelihoods."""
        first = self.parts[0]
        link(np.array(parents, np.int64), first.back, first.branch)
        for tree in self.parts:
            tree.back[:], tree.branch[:], tree.lengths[: len(parents)] = first.back, first.branch, lengths
        self.parsimony.valid[0] = False

    def get_tree(self, canonical: bool = True) -> tuple[NDArray, NDArray]:
        """The parents and branch lengths now."""
        tree = self.parts[0]
        parents, branches = np.empty((2, 2 * tree.taxa - 3), np.int64)
        unlink(tree.back, tree.branch, canonical, parents, branches)
        return parents, tree.lengths[branches]

    def set_processes(self, processes: Sequence[PartProcess]) -> None:
        """Take up the process of each part."""
        for tree, process in zip(self.parts, processes, strict=True):
            matrix, frequencies, rates, weights = (np.require(a, float, ("C", "W")) for a in process)
            tree.rates[:] = rates
            set_rate_matrix(tree, matrix, frequencies, weights)

    def log_likelihood(self) -> float:
        return total_log_likelihood(self.trees, 0)


def _informative_sites(patterns: Patterns, counts: NDArray) -> NDArray:
    """The pattern of each site that shows two states twice."""
    certain = patterns.meanings & (patterns.meanings.sum(axis=1, keepdims=True) == 1)
    informative = np.sum([state[patterns.codes].sum(axis=0) > 1 for state in certain.T], axis=0) > 1
    return np.repeat(np.arange(len(counts)), (counts * informative).astype(int))


def _aligned(length: int) -> NDArray:
    """Zeros that start on a cache line."""
    space = np.zeros(length + 8)
    return space[-space.ctypes.data % 64 // 8 :][:length]


def _row_layout(part: Part) -> tuple[int, int, NDArray]:
    """The padded number of states, the row of the first code, and where each slot starts and the last ends."""
    (taxa, count), (codes, states) = part.patterns.codes.shape, part.patterns.meanings.shape
    size = 4 * math.ceil(states / 4)
    first_code = 1 + (2 * taxa - 2 + SPARE_BRANCHES) * size
    # Each slot's rows, with four spare since a join may write past them. Bare tips use the codes' rows.
    slot_rows = np.repeat([codes + 4, count + 4, 0, count + 4], [taxa, 3 * taxa - 6, taxa + 1, SPARE_SLOTS])
    return size, first_code, first_code + codes + np.append(0, np.cumsum(slot_rows))


def _bytes_needed(part: Part) -> int:
    size, _, starts = _row_layout(part)
    return int(starts[-1]) * 8 * (size * part.categories + part.categories + 1)


def _linked_tree(part: Part) -> LinkedTree:
    patterns, categories = part.patterns, part.categories
    (taxa, count), (codes, states) = patterns.codes.shape, patterns.meanings.shape
    size, first_code, bounds = _row_layout(part)
    starts, total = bounds[:-1].astype(np.int64), int(bounds[-1])
    stride, width, edges = size * categories, 8 * math.ceil(count / 8), 4 * taxa - 6
    index = starts[:, None].astype(np.int32) + np.arange(count, dtype=np.int32)
    index[:taxa] = starts[:taxa, None] + patterns.codes
    index[edges : edges + taxa], index[edges + taxa] = patterns.codes.astype(np.int32) + first_code, 0
    rows = _aligned(total * stride)
    table = rows.reshape(total, categories, size)
    table[0], table[1 : 1 + size] = 1.0, np.eye(size)[:, None]
    table[first_code : first_code + codes, :, :states] = patterns.meanings[:, None]
    work = max(width * (stride + 2), 36 * size * size, 3 * size * (CHUNK + size), 3 * stride)
    return LinkedTree(
        *(taxa, count, codes, size, stride, first_code),
        constant=states if part.variable_only else 0,
        back=np.zeros(edges, np.int64),
        branch=np.zeros(edges, np.int64),
        lengths=np.zeros(2 * taxa - 3 + SPARE_BRANCHES),
        valid=np.arange(len(starts)) >= edges,
        scaled=np.zeros(len(starts), bool),
        starts=starts,
        lookup=index.ravel(),
        rows=rows,
        exponents=np.zeros(total * categories),
        pairs=np.zeros(2 * max(count, codes), np.int32),
        stack=np.zeros(edges + 2, np.int64),
        counts=np.zeros(width),
        rates=np.ones(categories),
        prior=np.concatenate([np.zeros(stride), [1.0, 1.0]]),
        powers=_aligned((40 + states) * size * size),
        work=_aligned(work),
    )


def _spare_matrices(tree: LinkedTree) -> NDArray:
    table = tree.rows.reshape(-1, len(tree.rates), tree.size)
    spares = table[tree.first_code - SPARE_BRANCHES * tree.size : tree.first_code]
    return spares.reshape(SPARE_BRANCHES, tree.size, -1, tree.size)
