"""The arrays in which one tree is rearranged."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.phylo.pruning.partials import CHUNK
from likebayes_pm.phylo.pruning.schedule import distinct_columns
from likebayes_pm.phylo.topology.encoding import link, unlink
from likebayes_pm.phylo.topology.half_edges import (
    SPARE_BRANCHES,
    SPARE_SLOTS,
    LinkedTree,
    set_parameters,
    tree_log_likelihood,
)
from likebayes_pm.phylo.topology.spr import PATH, Parsimony

MAX_BYTES = 8 * 2**30
_MAX_PARSIMONY_SITES = 4096


@dataclass(frozen=True)
class Patterns:
    """The distinct columns of an alignment."""

    codes: NDArray
    """Taxon by pattern: rows of ``meanings``."""
    counts: NDArray
    meanings: NDArray

    @classmethod
    def of(cls, alignment: Alignment) -> "Patterns":
        meanings, same = np.unique(alignment.meanings, axis=0, return_inverse=True)
        columns = np.ascontiguousarray(same.astype(np.uint8)[alignment.codes.T])
        which, examples = distinct_columns(columns, np.zeros(len(columns), np.int32))
        used, codes = np.unique(columns[examples].T, return_inverse=True)
        return cls(codes.astype(np.uint8), np.bincount(which).astype(float), meanings[used])


def _aligned(length: int) -> NDArray:
    """Zeros that start on a cache line."""
    space = np.zeros(length + 8)
    return space[-space.ctypes.data % 64 // 8 :][:length]


class TreeWorkspace:
    """The `LinkedTree` and the `Parsimony` of one search or chain."""

    def __init__(self, patterns: Patterns, categories: int) -> None:
        self.patterns = patterns
        (taxa, count), (codes, states) = patterns.codes.shape, patterns.meanings.shape
        size, width, edges = 4 * math.ceil(states / 4), 8 * math.ceil(count / 8), 4 * taxa - 6
        stride, first_code = size * categories, 1 + (2 * taxa - 2 + SPARE_BRANCHES) * size
        # Each slot's rows, with four spare since a join may write past them. Bare tips use the codes' rows.
        slots = [taxa, edges - taxa, taxa + 1, SPARE_SLOTS]
        slot_rows = np.repeat([codes + 4, count + 4, 0, count + 4], slots)
        starts = first_code + codes + np.cumsum(slot_rows) - slot_rows
        total = int(starts[-1] + slot_rows[-1])
        if (needed := total * (8 * stride + 8 * categories + 8)) > MAX_BYTES:
            raise InputError(
                f"Rearranging a tree of {taxa:,} taxa over {count:,} distinct columns needs "
                f"{needed / 2**30:.0f} GB, and the limit is {MAX_BYTES // 2**30}. Give a tree, or less data."
            )
        index = starts[:, None].astype(np.int32) + np.arange(count, dtype=np.int32)
        index[:taxa] = starts[:taxa, None] + patterns.codes
        index[edges : edges + taxa], index[edges + taxa] = patterns.codes.astype(np.int32) + first_code, 0
        rows = _aligned(total * stride)
        table = rows.reshape(total, categories, size)
        spares = table[first_code - SPARE_BRANCHES * size : first_code]
        self.spare_matrices = spares.reshape(SPARE_BRANCHES, size, categories, size)
        table[0], table[1 : 1 + size] = 1.0, np.eye(size)[:, None]
        table[first_code : first_code + codes, :, :states] = patterns.meanings[:, None]
        work = max(width * (stride + 2), 36 * size * size, 3 * size * (CHUNK + size), 3 * stride)
        self.tree = LinkedTree(
            *(taxa, count, codes, size, stride, first_code),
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
        self.set_counts(patterns.counts)

    def set_counts(self, counts: NDArray) -> None:
        """Give the patterns these counts. Parsimony takes an even sample of the informative sites."""
        codes, meanings, taxa = self.patterns.codes, self.patterns.meanings, self.tree.taxa
        self.tree.counts[: len(counts)] = counts
        certain = meanings & (meanings.sum(axis=1, keepdims=True) == 1)
        informative = np.sum([state[codes].sum(axis=0) > 1 for state in certain.T], axis=0) > 1
        sites = np.repeat(np.arange(len(counts)), (counts * informative).astype(int))
        sites = sites[:: 1 + len(sites) // _MAX_PARSIMONY_SITES]
        states, words = meanings.shape[1], len(sites) // 64 + 1
        bits = np.ones((taxa, states, 64 * words), bool)
        bits[..., : len(sites)] = meanings[codes[:, sites]].swapaxes(1, 2)
        sets = np.zeros((6 * taxa, states * words), np.int64)
        sets[:taxa] = np.packbits(bits, axis=-1).view(np.int64).reshape(taxa, -1)
        targets = np.zeros((2 * taxa, PATH + 1), np.int64)
        self.parsimony = Parsimony(states, words, sets.ravel(), targets, valid=np.zeros(1, bool))

    def set_tree(self, parents: NDArray, lengths: NDArray | float) -> None:
        """Take up a tree. Call `set_parameters` or `set_rate_matrix` before using its partial likelihoods."""
        link(np.array(parents, np.int64), self.tree.back, self.tree.branch)
        self.tree.lengths[: len(parents)] = lengths
        self.parsimony.valid[0] = False

    def get_tree(self, canonical: bool = True) -> tuple[NDArray, NDArray]:
        """The parents and branch lengths now."""
        tree = self.tree
        parents, branches = np.empty((2, 2 * tree.taxa - 3), np.int64)
        unlink(tree.back, tree.branch, canonical, parents, branches)
        return parents, tree.lengths[branches]

    def log_likelihood(self, parents: NDArray, lengths: NDArray, values: NDArray, groups: NDArray) -> float:
        """Take up a tree, and the ``values`` and ``groups`` of a `PackedModel`, and prune."""
        self.set_tree(parents, lengths)
        set_parameters(self.tree, values, groups)
        return tree_log_likelihood(self.tree)
