"""A memory of the moves that have failed, so that the many climbs of a search do not try them again and again.

A move is known by the taxa of the four subtrees around it, whatever their inner order and the rest of the tree.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel
from likebayes_pm.core.simd import element
from likebayes_pm.phylo.topology.half_edges import LinkedTree, child_slots, list_internal_nodes
from likebayes_pm.phylo.topology.spr import BESIDE, spr_edges

_ENTRIES_PER_TAXON = 1024
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_LOSS_OF_A_TRY, _MAX_LOSS = 0.5, 3.0  # in log-likelihood; so a move that only ties is tried six times


class FailedMoves(NamedTuple):
    """A hash table, in which a new move replaces any other at its place."""

    keys: NDArray
    losses: NDArray
    """The log-likelihood that each move has lost, summed over its tries since it last gained."""
    clades: NDArray
    """For each half-edge, the sum of a random number for each taxon on its side."""


def make_failed_moves(taxa: int) -> FailedMoves:
    clades = np.random.default_rng(0).integers(2**64, size=4 * taxa - 6, dtype=np.uint64)
    return FailedMoves(
        np.zeros(_ENTRIES_PER_TAXON * taxa, np.uint64), np.zeros(_ENTRIES_PER_TAXON * taxa), clades
    )


@inner_kernel
def hash_clades(failed: FailedMoves, tree: LinkedTree) -> None:
    """Call this whenever the topology has changed."""
    clades, everyone = failed.clades, np.uint64(0)
    for tip in range(tree.taxa):
        everyone += clades[tip]
    list_internal_nodes(tree.taxa, tree.back, tree.stack)
    for i in range(tree.taxa - 3, -1, -1):
        edge = element(tree.stack, i)
        a, b = child_slots(tree.taxa, tree.back, edge)
        clades[edge] = clades[a] + clades[b]
        clades[tree.back[a]], clades[tree.back[b]] = everyone - clades[a], everyone - clades[b]


@inner_kernel
def _mixed(key: np.uint64) -> np.uint64:
    return (key ^ (key >> np.uint64(32))) * _MIXER


@inner_kernel
def move_entry(failed: FailedMoves, targets: NDArray, subtree: int, target: int) -> np.int64:
    """The place of a move in the table. The four SPRs that make one NNI share it."""
    away, _, far = spr_edges(targets, target)
    c = failed.clades
    moving, left, joined, beside = c[subtree], c[away], c[far], c[targets[target, BESIDE]]
    before, after = (
        _mixed(moving + left) + _mixed(joined + beside),
        _mixed(moving + joined) + _mixed(left + beside),
    )
    key = _mixed(before) + after
    entry = np.int64((key >> np.uint64(16)) % np.uint64(len(failed.keys)))
    if failed.keys[entry] != key:
        failed.keys[entry], failed.losses[entry] = key, 0.0
    return entry


@inner_kernel
def has_failed(failed: FailedMoves, entry: np.int64) -> bool:
    return failed.losses[entry] >= _MAX_LOSS


@inner_kernel
def note_try(failed: FailedMoves, entry: np.int64, gain: float) -> None:
    failed.losses[entry] = 0.0 if gain > 0 else failed.losses[entry] + _LOSS_OF_A_TRY - gain
