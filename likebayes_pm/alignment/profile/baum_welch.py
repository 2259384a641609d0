"""A profile from unaligned sequences, by the Baum-Welch algorithm."""

from collections.abc import Collection, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.lattice.backward import forward_backward
from likebayes_pm.alignment.lattice.decoding import check_size
from likebayes_pm.alignment.profile.align import align_lattices
from likebayes_pm.alignment.profile.build import (
    EmissionPrior,
    check_effective_sequences,
    default_name,
    mean_moves,
    profile_from_counts,
    residue_counts,
)
from likebayes_pm.alignment.profile.columns import Columns, path_counts
from likebayes_pm.alignment.profile.plan7 import MAX_POSITIONS, Profile, global_lattices
from likebayes_pm.alignment.residues import Alphabet, AlphabetName, as_sequences, find_alphabet
from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import ReliabilityWarning, warn
from likebayes_pm.core.options import route

type Counts = tuple[NDArray, NDArray]
"""(code, node) match counts and (node, move) counts."""

_CUTOFF = 1e-8
_TOLERANCE = 1e-4  # nats a residue
_NO_POSTERIOR = np.zeros((0, 0), np.float32)


class Run(NamedTuple):
    counts: Counts
    trace: list[float]
    """The log-odds of all the sequences at each iteration."""
    converged: bool


def expected_counts(
    emission: NDArray, moves: NDArray, alphabet: Alphabet, sequences: Sequence[NDArray], weights: NDArray
) -> tuple[float, Counts]:
    """The E step: the weighted sum of log-odds, and the weighted expected counts."""
    shapes = (len(alphabet.symbols), len(moves)), moves.shape
    total, matches, steps = 0.0, np.zeros(shapes[0]), np.zeros(shapes[1])
    for lattice, weight in zip(global_lattices(emission, moves, alphabet, sequences), weights, strict=True):
        own = np.zeros(shapes[0]), np.zeros(shapes[1])
        total += weight * forward_backward(lattice, _CUTOFF, _NO_POSTERIOR, *own)
        matches += weight * own[0]
        steps += weight * own[1]
    return total, (matches, steps)


@dataclass(frozen=True, eq=False)
class Trainer:
    """Baum-Welch on one set of sequences. Each M step takes the posterior mean under the priors."""

    sequences: Sequence[NDArray]
    alphabet: Alphabet
    prior: EmissionPrior
    max_iterations: int = 200

    def estimate(self, counts: Counts) -> tuple[NDArray, NDArray]:
        return self.prior.posterior_mean(residue_counts(counts[0], self.alphabet)), mean_moves(counts[1])

    def run(self, counts: Counts, weights: NDArray) -> Run:
        trace: list[float] = []
        tolerance = _TOLERANCE * sum(map(len, self.sequences))
        for _ in range(self.max_iterations):
            total, counts = expected_counts(*self.estimate(counts), self.alphabet, self.sequences, weights)
            trace.append(float(total))
            if len(trace) > 1 and trace[-1] - trace[-2] < tolerance:
                return Run(counts, trace, True)
        return Run(counts, trace, False)

    def runs(self, size: int, count: int) -> list[Run]:
        """Runs that start from the ``count`` sequences nearest to ``size`` in length, best first."""
        usable = [codes for codes in self.sequences if len(codes)]
        seeds = {codes.tobytes(): codes for codes in sorted(usable, key=lambda codes: abs(len(codes) - size))}
        runs = []
        for seed in list(seeds.values())[:count]:
            path = seed[np.linspace(0, len(seed) - 1, size).round().astype(int)]
            runs.append(
                self.run(path_counts([path], np.ones(1), size, self.alphabet), np.ones(len(self.sequences)))
            )
        return sorted(runs, key=lambda run: -run.trace[-1])


def typical_length(sequences: Collection[Sized]) -> int:
    return sorted(map(len, sequences))[len(sequences) // 2]


@route
def train_profile(
    sequences: Any,
    *,
    length: int | None = None,
    name: str | None = None,
    pseudocounts: Any = None,
    effective_sequences: float | str = "entropy",
    starts: int = 3,
    max_iterations: int = 200,
    alphabet: AlphabetName = "auto",
) -> Profile:
    """Train a profile HMM on unaligned sequences by Baum-Welch, and calibrate its E-values.

    Each sequence should be one whole member of the family, without long flanks.

    Parameters
    ----------
    sequences
        The path of a FASTA file, a mapping from names to sequences, or a list. Gaps are ignored.
    length
        The number of positions. By default it starts as the median length; then positions that most
        sequences skip are dropped, and insertions that most make become positions.
    name, pseudocounts, effective_sequences, alphabet
        As in `build_profile`.
    starts
        Training finds a local maximum. It starts from this many sequences in turn, keeps the best result,
        and refines that with sequence weights.
    max_iterations
        The most iterations of one run.

    Returns
    -------
    Profile
        Its ``annotation`` has ``converged``, and the ``trace`` of the last run's log-odds.
    """
    check_effective_sequences(effective_sequences)
    name = default_name(sequences) if name is None else name
    sequences = as_sequences(sequences)
    letters = find_alphabet(alphabet, sequences.values())
    codes = [letters.encode(sequence, label) for label, sequence in sequences.items()]
    size = whole_number(typical_length(codes) if length is None else length, "length", maximum=MAX_POSITIONS)
    check_size(max(map(len, codes)), size, "the longest sequence to the profile")
    prior = EmissionPrior.read(pseudocounts, letters)
    trainer = Trainer(codes, letters, prior, whole_number(max_iterations, "max_iterations"))
    run = trainer.runs(size, whole_number(starts, "starts"))[0]
    for _ in range(2):
        lattices = global_lattices(*trainer.estimate(run.counts), letters, codes)
        columns = Columns.read(align_lattices(sequences, lattices, size).rows, letters.name)
        weights, counts = columns.weights(), run.counts
        if length is None:
            mask = columns.match_columns(None, weights)
            size = int(mask.sum())
            counts = path_counts(columns.paths(mask), weights, size, letters)
        run = trainer.run(counts, weights)
    if not run.converged:
        message = f"Baum-Welch had not converged after {max_iterations} iterations. Raise max_iterations."
        warn(message, ReliabilityWarning)
    profile = profile_from_counts(name, letters, run.counts, len(codes), prior, effective_sequences)
    return replace(profile, annotation=profile.annotation | {"converged": run.converged, "trace": run.trace})
