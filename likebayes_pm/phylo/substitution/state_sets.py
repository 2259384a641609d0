"""Mk for characters that differ in their number of states (Lewis 2001).

A character with k states changes at the same mean rate as any other, to each of its other k - 1 states alike.
That is the model F81 with frequency 1 / k on its own states and 0 on the rest.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import ModelError
from likebayes_pm.io.sequences.alignment import MAX_STATES, Alignment
from likebayes_pm.phylo.substitution.names import Substitution

_MAX_CODES = 255


def has_state_sets(alignment: Alignment, substitution: Substitution) -> bool:
    """Whether characters keep to their own states. Frequencies or a matrix make the states common to all."""
    plain = substitution.base == "Mk" and substitution.frequencies is None
    return plain and alignment.own_states and len(alignment.states) > 2


def state_sets(alignment: Alignment) -> tuple[NDArray, NDArray]:
    """The frequencies of each distinct set of states, as set by state, and the set of each site."""
    sets, which = np.unique(alignment.site_states(), axis=0, return_inverse=True)
    return sets / sets.sum(axis=1, keepdims=True), which.astype(np.int32)


class Blocks(NamedTuple):
    """The same likelihood from a single block-diagonal matrix, for code that has no partitions.

    Each number of states has a block of states to itself, and each site is recoded into its block.
    """

    alignment: Alignment
    sizes: NDArray
    """For each new state, the number of states in its block."""

    @classmethod
    def of(cls, alignment: Alignment) -> "Blocks":
        frequencies, which = state_sets(alignment)
        sets = frequencies > 0
        counts = np.unique(sets.sum(axis=1))
        sizes = np.repeat(counts, counts)
        # What each symbol means in each set, among the new states.
        meanings = np.zeros((len(sets), len(alignment.symbols), len(sizes)), bool)
        for meant, own in zip(meanings, sets, strict=True):
            meant[:, sizes == own.sum()] = alignment.meanings[:, own]
        rows, table = np.unique(meanings.reshape(-1, len(sizes)), axis=0, return_inverse=True)
        old = table.reshape(len(sets), -1)[which, alignment.codes]
        # The states themselves come first, as in any alignment.
        ambiguous = [row for row in np.unique(old) if rows[row].sum() > 1]
        if len(sizes) > MAX_STATES or len(sizes) + len(ambiguous) > _MAX_CODES:
            raise ModelError(
                f"The characters have {', '.join(map(str, counts))} states and {len(ambiguous)} ambiguous "
                f"codes. Without a tree the numbers may add up to {MAX_STATES}, and with the codes to "
                f"{_MAX_CODES}. Give a tree, or leave out the characters with the most states."
            )
        codes = rows.argmax(axis=1)
        codes[ambiguous] = len(sizes) + np.arange(len(ambiguous))
        recoded = replace(
            alignment,
            codes=codes[old].astype(np.uint8),
            symbols=tuple(map(str, range(len(sizes) + len(ambiguous)))),
            meanings=np.vstack([np.eye(len(sizes), dtype=bool), rows[ambiguous]]),
            own_states=False,
        )
        return cls(recoded, sizes)

    @property
    def frequencies(self) -> NDArray:
        """They sum to 1 within each block, since a site's block is known."""
        return 1 / self.sizes

    @property
    def matrix(self) -> NDArray:
        rates = np.equal.outer(self.sizes, self.sizes) / (self.sizes - 1)
        np.fill_diagonal(rates, -1.0)
        return rates

    @property
    def exchange_rates(self) -> NDArray:
        """For each pair of states, in the order of `likebayes_pm.phylo.substitution.reversible`."""
        return (self.matrix / self.frequencies)[np.triu_indices(len(self.sizes), 1)]
