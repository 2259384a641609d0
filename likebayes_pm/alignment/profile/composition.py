"""How much more often than random sequences the shuffles of a search's targets would reach a score."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.profile.plan7 import Profile
from likebayes_pm.core.kernels import kernel

ALLOWED_BITS = 5.0
"""What a sequence may gain from its composition, since a family's members share the family's.

A greater gain is taken off its score. Gains up to this are paid for by the whole search, in `chance_weights`.
"""

_CHANCE_HIT_BITS = 25.0  # what the matches of a borderline hit score, before the cost of placing it


def chance_weights(profile: Profile, sequences: Sequence[NDArray]) -> NDArray:
    r"""How many random sequences each one counts as in an E-value: :math:`2^g` for a gain of g bits.

    A chance hit aligns about n residues. If the profile's odds, averaged over positions, have mean m and
    variance v among a sequence's L residues, the product of n drawn without replacement averages about

    .. math:: 2^g = m^n \exp(-n^2 v / 2 L m^2)
    """
    lengths = np.array([len(codes) for codes in sequences], np.int64)
    odds = np.maximum(profile.local.odds[:, 1:].mean(axis=1), 1e-6)
    mean, square = _mean_powers(np.concatenate(sequences), lengths, odds)
    aligned = np.minimum(
        lengths, len(profile) * _CHANCE_HIT_BITS / max(profile.information.sum(), _CHANCE_HIT_BITS)
    )
    log_gain = aligned * np.log(mean) - aligned**2 * (square / mean**2 - 1) / (2 * np.maximum(lengths, 1))
    return np.exp(np.minimum(log_gain, ALLOWED_BITS * np.log(2)))


@kernel
def _mean_powers(codes: NDArray, lengths: NDArray, odds: NDArray) -> NDArray:
    """(2, sequence): the mean of the odds and of their squares, or 1 for an empty sequence."""
    means, start = np.ones((2, len(lengths))), 0
    for s, length in enumerate(lengths):
        total, squares = 0.0, 0.0
        for code in codes[start : start + length]:
            total += odds[code]
            squares += odds[code] ** 2
        if length:
            means[0, s], means[1, s] = total / length, squares / length
        start += length
    return means
