"""The distribution of a profile's scores on random sequences, from which E-values come.

In bits, Viterbi scores follow a Gumbel law and forward scores have an exponential tail, both with a slope
near log 2 (Eddy 2008, PLoS Computational Biology 4: e1000069). Only the locations need simulation.
"""

from collections.abc import Mapping
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from likebayes_pm.alignment.profile.local import LocalProfile
from likebayes_pm.alignment.residues import Alphabet

_LENGTH, _FORWARD_COUNT, _GUMBEL_COUNT, _TAIL = 100, 4000, 500, 0.02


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
        bits = profile.bits(sequences[:_GUMBEL_COUNT], best=True)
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
    tail = np.exp(np.minimum(-calibration["slope"] * (bits - calibration[score]), 700.0))
    return np.minimum(tail, 1.0) if score == "forward" else -np.expm1(-tail)
