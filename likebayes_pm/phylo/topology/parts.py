"""The data of an unknown tree in *parts*: sites that evolve under one rate matrix."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.phylo.pruning.schedule import distinct_columns
from likebayes_pm.phylo.substitution.state_sets import state_sets


class Patterns(NamedTuple):
    """The distinct columns of some sites."""

    codes: NDArray
    """Taxon by pattern: rows of ``meanings``."""
    counts: NDArray
    meanings: NDArray


class PartProcess(NamedTuple):
    """The reversible process of one `Part`, over its own states. Its relative rate is within ``rates``."""

    matrix: NDArray
    frequencies: NDArray
    rates: NDArray
    weights: NDArray


@dataclass(frozen=True, kw_only=True)
class Part:
    """A partition or, under Mk, those of its characters that have one set of states."""

    name: str
    likelihood: int
    """Which of the model's alignments it is in."""
    row: int
    """The row that it takes of that alignment's `Process`."""
    states: NDArray
    """The alignment's states that its sites can have."""
    sites: NDArray
    site_patterns: NDArray
    """The pattern of each of ``sites``."""
    patterns: Patterns
    categories: int
    variable_only: bool
    """If so, the last patterns are the constant column of each state, with a count of 0."""


def make_part(
    alignment: Alignment,
    sites: NDArray,
    states: NDArray,
    categories: int,
    *,
    variable_only: bool = False,
    name: str = "",
    likelihood: int = 0,
    row: int = 0,
) -> Part:
    """The part that has these ``sites`` of an alignment."""
    meanings, same = np.unique(alignment.meanings[:, states], axis=0, return_inverse=True)
    same = same.astype(np.uint8)
    columns = np.ascontiguousarray(same[alignment.codes[:, sites].T])
    which, examples = distinct_columns(columns, np.zeros(len(columns), np.int32))
    columns = columns[examples]
    if variable_only:  # the first codes of an alignment are its states
        columns = np.vstack([columns, np.repeat(same[states, None], columns.shape[1], axis=1)])
    used, codes = np.unique(columns.T, return_inverse=True)
    counts = np.bincount(which, minlength=len(columns)).astype(float)
    return Part(
        name=name,
        likelihood=likelihood,
        row=row,
        states=states,
        sites=sites,
        site_patterns=which,
        patterns=Patterns(codes.astype(np.uint8), counts, meanings[used]),
        categories=categories,
        variable_only=variable_only,
    )


def parts_of(alignment: Alignment, categories: int, variable_only: bool = False) -> list[Part]:
    """The parts of an alignment without partitions: one, or one for each set of states that a character has."""
    sets, which = np.ones((1, len(alignment.states))), np.zeros(alignment.n_sites)
    if alignment.own_states:
        sets, which = state_sets(alignment)
    return [
        make_part(
            alignment,
            np.flatnonzero(which == row),
            np.flatnonzero(own),
            categories,
            variable_only=variable_only,
            row=row,
        )
        for row, own in enumerate(sets)
    ]
