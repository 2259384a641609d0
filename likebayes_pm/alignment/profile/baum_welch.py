"""A profile from unaligned sequences, by the Baum-Welch algorithm."""

from collections.abc import Collection, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.alphabets import Alphabet, AlphabetName, find_alphabet
from likebayes_pm.alignment.lattice.backward import forward_backward
from likebayes_pm.alignment.lattice.decoding import check_lattice_size
from likebayes_pm.alignment.profile.align import align_lattices
from likebayes_pm.alignment.profile.build import check_effective_sequences, default_name, profile_from_counts
from likebayes_pm.alignment.profile.columns import Counts, MultipleAlignment, path_counts
from likebayes_pm.alignment.profile.plan7 import MAX_POSITIONS, Profile, global_lattices
from likebayes_pm.alignment.profile.priors import EmissionPrior, mean_transitions
from likebayes_pm.alignment.sequences import as_sequences
from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import ReliabilityWarning, warn
from likebayes_pm.core.options import route

_CUTOFF = 1e-8  # the E step ignores cells with a lower posterior probability
_REFINEMENTS = 2  # rounds of sequence weighting and model surgery after the first run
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
    total, counts = 0.0, Counts.zeros(len(emission), alphabet)
    for lattice, weight in zip(global_lattices(emission, moves, alphabet, sequences), weights, strict=True):
        own = Counts.zeros(len(emission), alphabet)
        total += weight * forward_backward(lattice, _CUTOFF, _NO_POSTERIOR, *own)
        counts.matches[:] += weight * own.matches
        counts.moves[:] += weight * own.moves
    return total, counts


@dataclass(frozen=True, eq=False)
class BaumWelch:
    """Baum-Welch on one set of sequences. Each M step takes the posterior mean under the priors."""

    sequences: Sequence[NDArray]
    alphabet: Alphabet
    prior: EmissionPrior
    max_iterations: int = 200

    def estimate(self, counts: Counts) -> tuple[NDArray, NDArray]:
        return self.prior.posterior_mean(counts.residues(self.alphabet)), mean_transitions(counts.moves)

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
            counts = path_counts([path], np.ones(1), size, self.alphabet)
            runs.append(self.run(counts, np.ones(len(self.sequences))))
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
        sequences skip are dropped, and insertions that most make become positions (model surgery).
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

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.train_profile(["MKVLAWGHDCY", "MKILAWGHECY", "MRVLWGHDCY"])
    Profile 'profile': 11 protein positions, 2.45 bits a position
    """
    check_effective_sequences(effective_sequences)
    name = default_name(sequences) if name is None else name
    sequences = as_sequences(sequences)
    letters = find_alphabet(alphabet, sequences.values())
    codes = [letters.encode(sequence, label) for label, sequence in sequences.items()]
    size = whole_number(typical_length(codes) if length is None else length, "length", maximum=MAX_POSITIONS)
    check_lattice_size(max(map(len, codes)), size, "the longest sequence to the profile")
    prior = EmissionPrior.read(pseudocounts, letters)
    trainer = BaumWelch(codes, letters, prior, whole_number(max_iterations, "max_iterations"))
    run = trainer.runs(size, whole_number(starts, "starts"))[0]
    for _ in range(_REFINEMENTS):
        lattices = global_lattices(*trainer.estimate(run.counts), letters, codes)
        columns = MultipleAlignment.read(align_lattices(sequences, lattices, size).rows, letters.name)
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
