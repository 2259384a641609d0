"""Posterior decoding: the probability of each match, and the maximum expected accuracy (MEA) alignment."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.lattice.backward import forward_backward
from likebayes_pm.alignment.lattice.decoding_kernels import marginal_sums, max_weight_alignment
from likebayes_pm.alignment.lattice.forward import Lattice
from likebayes_pm.core.errors import InputError, ModelError

MAX_LENGTH = 100_000
MAX_CELLS = 150_000_000
CUTOFF = 1e-10  # far below what a float32 probability resolves


class MatchPosterior(NamedTuple):
    log_odds: float
    probabilities: NDArray
    """(residue, column) float32 posterior probabilities of a match."""


def check_lattice_size(rows: int, columns: int, what: str) -> None:
    if max(rows, columns) > MAX_LENGTH or rows * columns > MAX_CELLS:
        raise InputError(
            f"Aligning {what} takes a table of {rows:,} by {columns:,}. The limit is {MAX_LENGTH:,} a side "
            f"and {MAX_CELLS:,} cells, such as 12,000 by 12,000. Align shorter pieces."
        )


def decode(lattice: Lattice, what: str) -> MatchPosterior:
    """Run the forward and backward passes. ``what`` names the two things aligned, for messages."""
    shape = len(lattice.sequence), len(lattice.moves) - 1
    check_lattice_size(*shape, what)
    probabilities, counts = np.zeros(shape, np.float32), np.zeros_like(lattice.odds)
    log_odds = forward_backward(lattice, CUTOFF, probabilities, counts, np.zeros_like(lattice.moves))
    if not np.isfinite(log_odds):
        raise ModelError(f"Every alignment of {what} has probability 0. Allow gaps and substitutions.")
    return MatchPosterior(log_odds, probabilities)


def unmatched(probabilities: NDArray, axis: int) -> NDArray:
    """The probability that each residue (``axis=1``) or column (``axis=0``) has no partner."""
    return np.maximum(1 - marginal_sums(probabilities, axis), 0.0)


def mea_alignment(probabilities: NDArray, local: bool) -> NDArray:
    """The ``partners`` with the greatest expected number of correct pairs (Durbin et al. 1998, section 4.4).

    That criterion would stretch a local alignment over any pair with a trace of probability. So its two ends
    are first taken from the alignment that pairs, or leaves unpaired, the most residues correctly.
    """
    n, m = probabilities.shape
    if not local:
        return max_weight_alignment(probabilities, np.zeros(n), np.zeros(m))
    partners = max_weight_alignment(
        probabilities, unmatched(probabilities, 1) / 2, unmatched(probabilities, 0) / 2
    )
    if (partners < 0).all():
        i, j = np.unravel_index(probabilities.argmax(), (n, m))
        partners[i] = j
        return partners
    first, last = np.flatnonzero(partners >= 0)[[0, -1]]
    row_costs, column_costs = np.full(n, np.inf), np.full(m, np.inf)
    row_costs[first : last + 1] = column_costs[partners[first] : partners[last] + 1] = 0.0
    return max_weight_alignment(probabilities, row_costs, column_costs)
