"""The arrays in which one tree is rearranged."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.phylo.pruning.partials import CHUNK
from likebayes_pm.phylo.pruning.schedule import distinct_columns
from likebayes_pm.phylo.topology.encoding import link, unlink
from likebayes_pm.phylo.topology.half_edges import SPARE_BRANCHES, SPARE_SLOTS, Messages
from likebayes_pm.phylo.topology.spr import PATH, Guide

MAX_BYTES = 8 * 2**30
_GUIDE_SITES = 4096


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
    space = np.zeros(length + 8)
    return space[-space.ctypes.data % 64 // 8 :][:length]


class Bench:
    """A tree's `Messages` and `Guide`. After `place`, call ``set_process`` before using the messages."""

    def __init__(self, patterns: Patterns, categories: int) -> None:
        self.patterns = patterns
        (taxa, count), (codes, states) = patterns.codes.shape, patterns.meanings.shape
        size, width, ends = -(-states // 4) * 4, -(-count // 8) * 8, 4 * taxa - 6
        stride, first_code = size * categories, 1 + (2 * taxa - 2 + SPARE_BRANCHES) * size
        heights = np.repeat([codes + 4, count + 4, 0, count + 4], [taxa, ends - taxa, taxa + 1, SPARE_SLOTS])
        starts = first_code + codes + np.cumsum(heights) - heights
        total = int(starts[-1] + heights[-1])
        if (needed := total * (8 * stride + 8 * categories + 8)) > MAX_BYTES:
            raise InputError(
                f"Rearranging a tree of {taxa:,} taxa over {count:,} distinct columns needs "
                f"{needed / 2**30:.0f} GB, and the limit is {MAX_BYTES // 2**30}. Give a tree, or less data."
            )
        index = starts[:, None].astype(np.int32) + np.arange(count, dtype=np.int32)
        index[:taxa] = starts[:taxa, None] + patterns.codes
        index[ends : ends + taxa], index[ends + taxa] = patterns.codes.astype(np.int32) + first_code, 0
        rows = _aligned(total * stride)
        self.table = rows.reshape(total, categories, size)
        self.table[0], self.table[1 : 1 + size] = 1.0, np.eye(size)[:, None]
        self.table[first_code : first_code + codes, :, :states] = patterns.meanings[:, None]
        work = max(width * (stride + 2), 36 * size * size, 3 * size * (CHUNK + size), 3 * stride)
        self.messages = Messages(
            *(taxa, count, codes, size, stride, first_code),
            back=np.zeros(ends, np.int64),
            branch=np.zeros(ends, np.int64),
            lengths=np.zeros(2 * taxa - 3 + SPARE_BRANCHES),
            fresh=np.arange(len(starts)) >= ends,
            scaled=np.zeros(len(starts), bool),
            starts=starts,
            lookup=index.ravel(),
            rows=rows,
            exponents=np.zeros(total * categories),
            plan=np.zeros(2 * max(count, codes), np.int32),
            stack=np.zeros(ends + 2, np.int64),
            counts=np.zeros(width),
            rates=np.ones(categories),
            prior=np.concatenate([np.zeros(stride), [1.0, 1.0]]),
            powers=_aligned((40 + states) * size * size),
            work=_aligned(work),
        )
        self.weigh(patterns.counts)

    def weigh(self, counts: NDArray) -> None:
        """Give the patterns these counts, and guide by an even sample of the sites that tell trees apart."""
        codes, meanings, taxa = self.patterns.codes, self.patterns.meanings, self.messages.taxa
        self.messages.counts[: len(counts)] = counts
        certain = meanings & (meanings.sum(axis=1, keepdims=True) == 1)
        informative = np.sum([state[codes].sum(axis=0) > 1 for state in certain.T], axis=0) > 1
        sites = np.repeat(np.arange(len(counts)), (counts * informative).astype(int))
        sites = sites[:: 1 + len(sites) // _GUIDE_SITES]
        states, words = meanings.shape[1], len(sites) // 64 + 1
        bits = np.ones((taxa, states, 64 * words), bool)
        bits[..., : len(sites)] = meanings[codes[:, sites]].swapaxes(1, 2)
        sets = np.zeros((6 * taxa, states * words), np.int64)
        sets[:taxa] = np.packbits(bits, axis=-1).view(np.int64).reshape(taxa, -1)
        self.guide = Guide(
            states, words, sets.ravel(), np.zeros((2 * taxa, PATH + 1), np.int64), np.zeros(1, bool)
        )

    def place(self, parents: NDArray, lengths: NDArray | float) -> None:
        link(np.array(parents, np.int64), self.messages.back, self.messages.branch)
        self.messages.lengths[: len(parents)] = lengths
        self.guide.ready[0] = False

    def tree(self, canonical: bool = True) -> tuple[NDArray, NDArray]:
        """The parents and branch lengths now."""
        m = self.messages
        parents, branches = np.empty((2, 2 * m.taxa - 3), np.int64)
        unlink(m.back, m.branch, canonical, parents, branches)
        return parents, m.lengths[branches]
