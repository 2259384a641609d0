"""A profile from a multiple alignment, as ``hmmbuild`` makes one: weighted counts and entropy weighting."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.alphabets import Alphabet, AlphabetName
from likebayes_pm.alignment.profile.columns import Counts, MultipleAlignment, path_counts
from likebayes_pm.alignment.profile.plan7 import Profile, make_profile, relative_entropy
from likebayes_pm.alignment.profile.priors import EmissionPrior, mean_transitions
from likebayes_pm.alignment.sequences import is_path
from likebayes_pm.core.errors import InputError, choose
from likebayes_pm.core.options import checked

_TARGET_BITS = 0.6  # the mean relative entropy of a position after entropy weighting
_SHORT_PROFILE_BITS = 45.0  # a short profile keeps this much in all, beyond the cost of choosing its ends
_MIN_LOG_SCALE = -25.0


def profile_from_counts(
    name: str,
    alphabet: Alphabet,
    counts: Counts,
    sequences: int,
    prior: EmissionPrior,
    effective_sequences: float | str,
) -> Profile:
    """The posterior mean profile, with the counts of ``sequences`` scaled to ``effective_sequences``."""
    residues = counts.residues(alphabet)
    if effective_sequences == "entropy":
        scale = _entropy_scale(residues, prior, alphabet)
    else:
        scale = 1.0 if effective_sequences == "all" else float(effective_sequences) / sequences
    emission, moves = prior.posterior_mean(scale * residues), mean_transitions(scale * counts.moves)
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

    if excess(0.0) <= 0 or excess(_MIN_LOG_SCALE) >= 0:
        return 1.0
    return float(np.exp(brentq(excess, _MIN_LOG_SCALE, 0.0, xtol=1e-4)))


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

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.build_profile(lb.example_data("globins4.sto"))
    Profile 'globins4': 149 protein positions, 0.60 bits a position
    """
    check_effective_sequences(effective_sequences)
    columns = MultipleAlignment.read(alignment, alphabet)
    prior, weights = EmissionPrior.read(pseudocounts, columns.alphabet), columns.weights(weights)
    mask = columns.match_columns(match_columns, weights)
    counts = path_counts(columns.paths(mask, fragments=True), weights, int(mask.sum()), columns.alphabet)
    name = default_name(alignment) if name is None else name
    return profile_from_counts(name, columns.alphabet, counts, len(weights), prior, effective_sequences)
