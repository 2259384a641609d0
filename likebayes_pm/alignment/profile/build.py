"""A profile's probabilities from counts, under Dirichlet priors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, softmax

from likebayes_pm.alignment.lattice.forward import DD, DM, II, IM, MD, MI, MM
from likebayes_pm.alignment.profile.columns import Columns, path_counts
from likebayes_pm.alignment.profile.plan7 import Profile, make_profile, relative_entropy
from likebayes_pm.alignment.profile.priors import protein_mixture
from likebayes_pm.alignment.residues import PROTEIN, Alphabet, AlphabetName, is_path
from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError, choose
from likebayes_pm.core.labels import by_label
from likebayes_pm.core.options import checked

_MOVE_PRIOR = np.array([0.8, 0.03, 0.025, 0.12, 0.18, 0.7, 0.8])  # MM, MI, MD, IM, II, DM, DD
_DNA_WEIGHTS, _DNA_CONCENTRATIONS = (0.7, 0.3), (0.1, 1.0)  # of conserved and of variable columns
_TARGET_BITS = 0.6
_SHORT_PROFILE_BITS = 45.0


@dataclass(frozen=True, eq=False)
class EmissionPrior:
    """A mixture of Dirichlet distributions over one position's residue probabilities."""

    weights: NDArray
    concentrations: NDArray
    """(component, residue)."""

    @classmethod
    def read(cls, given: Any, alphabet: Alphabet) -> "EmissionPrior":
        size = len(alphabet.residues)
        if given is None and alphabet is PROTEIN:
            return cls(*protein_mixture())
        if given is None:
            return cls(np.array(_DNA_WEIGHTS), np.outer(_DNA_CONCENTRATIONS, np.ones(size)))
        counts = as_numbers(by_label(given, [list(alphabet.residues)], "pseudocounts"), "pseudocounts")
        if counts.shape not in ((), (size,)) or (counts <= 0).any():
            raise InputError(
                f"pseudocounts is {given!r}. Give a number above 0, or one for each of {alphabet.residues}."
            )
        return cls(np.ones(1), np.broadcast_to(counts, (1, size)))

    def posterior_mean(self, counts: NDArray) -> NDArray:
        """The mean (position, residue) probabilities given counts of that shape."""
        prior, seen = self.concentrations.T, np.nonzero(counts)
        gains = np.zeros((*counts.shape, len(self.weights)))
        gains[seen] = gammaln(counts[seen][:, None] + prior[seen[1]]) - gammaln(prior)[seen[1]]
        totals = counts.sum(axis=1, keepdims=True) + prior.sum(axis=0)
        log_evidence = gains.sum(axis=1) - gammaln(totals) + gammaln(prior.sum(axis=0))
        shares = softmax(log_evidence + np.log(self.weights), axis=1) / totals
        return counts * shares.sum(axis=1, keepdims=True) + shares @ self.concentrations


def residue_counts(match_counts: NDArray, alphabet: Alphabet) -> NDArray:
    """(position, residue) counts from (code, node) ones. Ambiguous symbols are split, X and N dropped."""
    shares = alphabet.members * alphabet.background
    return match_counts[:-1, 1:].T @ (shares / shares.sum(axis=1, keepdims=True))[:-1]


def mean_moves(counts: NDArray) -> NDArray:
    """The posterior mean of each node's moves. There is no delete state at node 0 or after the last."""
    moves = counts + _MOVE_PRIOR
    moves[-1, [MD, DD]] = moves[0, DD] = 0.0
    for group in ([MM, MI, MD], [IM, II], [DM, DD]):
        moves[:, group] /= moves[:, group].sum(axis=1, keepdims=True)
    return moves


def profile_from_counts(
    name: str,
    alphabet: Alphabet,
    counts: tuple[NDArray, NDArray],
    sequences: int,
    prior: EmissionPrior,
    effective_sequences: float | str,
) -> Profile:
    """The posterior mean profile, with the counts of ``sequences`` scaled to ``effective_sequences``."""
    residues = residue_counts(counts[0], alphabet)
    if effective_sequences == "entropy":
        scale = _entropy_scale(residues, prior, alphabet)
    else:
        scale = 1.0 if effective_sequences == "all" else float(effective_sequences) / sequences
    emission, moves = prior.posterior_mean(scale * residues), mean_moves(scale * counts[1])
    return make_profile(name, alphabet, emission, moves, nseq=sequences, nseq_effective=scale * sequences)


def check_effective_sequences(given: float | str) -> None:
    if isinstance(given, str):
        choose("effective_sequences", given, ("entropy", "all"))
    elif not 0 < given < np.inf:
        raise InputError(f'effective_sequences is {given!r}. Give a number above 0, "entropy" or "all".')


def _entropy_scale(counts: NDArray, prior: EmissionPrior, alphabet: Alphabet) -> float:
    """The factor, at most 1, that brings the mean information of a position down to its target."""
    from scipy.optimize import brentq

    size = len(counts)
    target = max(_TARGET_BITS, (_SHORT_PROFILE_BITS + np.log2(size * (size + 1) / 2)) / size)

    @cache
    def excess(log_scale: float) -> float:
        emission = prior.posterior_mean(np.exp(log_scale) * counts)
        return float(relative_entropy(emission, alphabet.background).mean() - target)

    if excess(0.0) <= 0 or excess(-25.0) >= 0:
        return 1.0
    return float(np.exp(brentq(excess, -25.0, 0.0, xtol=1e-4)))


def default_name(source: Any) -> str:
    return Path(source).name.partition(".")[0] if is_path(source) else "profile"


@checked
def build_profile(
    alignment: Any,
    *,
    name: str | None = None,
    weights: Any = "position",
    pseudocounts: Any = None,
    effective_sequences: float | str = "entropy",
    match_columns: Sequence[bool] | None = None,
    alphabet: AlphabetName = "auto",
) -> Profile:
    """Estimate a profile HMM from a multiple alignment, and calibrate its E-values.

    Parameters
    ----------
    alignment
        A path in any format that `read_alignment` reads, a mapping from names to gapped rows, or an
        alignment object.
    name
        The profile's name; by default the file's.
    weights
        "position" gives near copies less weight (Henikoff and Henikoff 1994); "equal" does not. Or one
        weight a sequence.
    pseudocounts
        The concentration of a Dirichlet prior on each position's emissions: one number, or one a residue.
        The default is a mixture of Dirichlet distributions, for conserved and for variable columns.
    effective_sequences
        What the weights sum to. "entropy" lowers that until a position holds 0.6 bits on average (more in a
        short profile), which finds distant members. "all" is the number of sequences.
    match_columns
        A boolean for each column: whether it is a position. By default, those at least half filled are.
    alphabet
        "dna", "protein" or "auto".

    Returns
    -------
    Profile
        Posterior mean probabilities. For credible intervals use `profile_hmm`.
    """
    check_effective_sequences(effective_sequences)
    columns = Columns.read(alignment, alphabet)
    prior, weights = EmissionPrior.read(pseudocounts, columns.alphabet), columns.weights(weights)
    mask = columns.match_columns(match_columns, weights)
    counts = path_counts(columns.paths(mask, fragments=True), weights, int(mask.sum()), columns.alphabet)
    name = default_name(alignment) if name is None else name
    return profile_from_counts(name, columns.alphabet, counts, len(weights), prior, effective_sequences)
