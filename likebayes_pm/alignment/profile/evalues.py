"""E-values: a profile's scores on random sequences, and a correction for the composition of the targets.

In bits, Viterbi scores have a Gumbel distribution and forward scores an exponential tail, both with a slope
λ near log 2 (Eddy 2008, PLoS Computational Biology 4: e1000069). Only the locations need simulation.
"""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from likebayes_pm.alignment.alphabets import Alphabet
from likebayes_pm.alignment.profile.local import LocalProfile
from likebayes_pm.core.kernels import kernel

_LENGTH, _FORWARD_COUNT, _GUMBEL_COUNT = 100, 4000, 500  # of the random sequences
_TAIL = 0.02  # the share of forward scores to which the exponential is fitted
_MAX_EXPONENT = 700.0  # exp overflows at 709
_CHANCE_HIT_BITS = 25.0  # what the matches of a borderline hit score, before the cost of placing it

MAX_COMPOSITION_BITS = 5.0
"""What a sequence may gain from its composition, since the members of a family share the family's.

A greater gain is taken off its score. Gains up to this are paid for by the whole search, through
`composition_weights`.
"""


@cache
def _random_sequences(alphabet: Alphabet) -> list[NDArray]:
    shape = (_FORWARD_COUNT, _LENGTH)
    codes = np.random.default_rng(0).choice(len(alphabet.residues), shape, p=alphabet.background)
    return list(codes.astype(np.uint8))


def calibrate(local: LocalProfile, alphabet: Alphabet, total_bits: float) -> dict[str, float]:
    """The slope and the three locations, for a profile with ``total_bits`` of relative entropy."""
    slope = np.log(2) + 1.44 / max(total_bits, 1.0)  # Eddy's correction for edge effects
    sequences = _random_sequences(alphabet)

    def gumbel_location(profile: LocalProfile) -> float:
        bits = profile.bits(sequences[:_GUMBEL_COUNT], viterbi=True)
        bits = bits[np.isfinite(bits)]
        return float((np.log(len(bits)) - logsumexp(-slope * bits)) / slope)

    return {
        "slope": float(slope),
        "forward": float(np.quantile(local.bits(sequences), 1 - _TAIL) + np.log(_TAIL) / slope),
        "viterbi": gumbel_location(local),
        "ungapped": gumbel_location(local.ungapped()),
    }


def p_values(bits: NDArray, score: str, calibration: Mapping[str, float]) -> NDArray:
    """The chance that one random sequence scores at least ``bits``; ``score`` is "forward" or "viterbi"."""
    tail = np.exp(np.minimum(-calibration["slope"] * (bits - calibration[score]), _MAX_EXPONENT))
    return np.minimum(tail, 1.0) if score == "forward" else -np.expm1(-tail)


def composition_weights(local: LocalProfile, total_bits: float, sequences: Sequence[NDArray]) -> NDArray:
    r"""How many random sequences each one counts as in an E-value: :math:`2^g` for a gain of g bits.

    A chance hit aligns about n residues. If the profile's odds, averaged over positions, have mean m and
    variance v among a sequence's L residues, the product of n drawn without replacement averages about

    .. math:: 2^g = m^n \exp(-n^2 v / 2 L m^2)
    """
    lengths = np.array([len(codes) for codes in sequences], np.int64)
    odds = np.maximum(local.odds[:, 1:].mean(axis=1), 1e-6)
    mean, square = _mean_powers(np.concatenate(sequences), lengths, odds)
    positions = len(local.moves) - 1
    aligned = np.minimum(lengths, positions * _CHANCE_HIT_BITS / max(total_bits, _CHANCE_HIT_BITS))
    log_gain = aligned * np.log(mean) - aligned**2 * (square / mean**2 - 1) / (2 * np.maximum(lengths, 1))
    return np.exp(np.minimum(log_gain, MAX_COMPOSITION_BITS * np.log(2)))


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
