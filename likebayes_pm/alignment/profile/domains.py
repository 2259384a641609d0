"""A sequence's domains and their envelopes, by posterior decoding, and HMMER's null2 bias correction."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.lattice.decoding import mea_alignment
from likebayes_pm.alignment.lattice.decoding_kernels import marginal_sums
from likebayes_pm.alignment.profile.local import LocalProfile, log_null

_MIN_INSIDE = 0.1  # an envelope is a run of residues that are each inside a domain with this probability
_MIN_PEAK = 0.25  # and one of them with this
_LOG_BIAS_PRIOR = -np.log(256)


class Domain(NamedTuple):
    """One domain. Coordinates count from 1 and include both ends."""

    sequence_from: int
    sequence_to: int
    profile_from: int
    profile_to: int
    envelope_from: int
    envelope_to: int
    accuracy: float
    """The mean posterior probability of the aligned pairs."""
    bits: float
    """The forward log-odds of the sequence if this were its only domain."""
    log_bias: float
    """The log-odds of the envelope as independent residues of the composition that the domain expects."""


def bias_bits(log_bias: NDArray) -> NDArray:
    """The null2 correction: what a score loses if biased composition has prior odds of 1 to 256."""
    return np.logaddexp(0.0, log_bias + _LOG_BIAS_PRIOR) / np.log(2)


def boundary_probabilities(local: LocalProfile, codes: NDArray) -> tuple[NDArray, NDArray]:
    """The posterior probability that a domain starts, and that one ends, at each residue."""
    log_total, begins, ends = local.special_states(codes)
    _, later_begins, later_ends = local.mirror.special_states(codes[::-1])
    starts = np.exp(begins + later_ends[::-1] - log_total) / 2
    stops = np.exp(ends + later_begins[::-1] - log_total) / 2
    return starts[:-1], stops[1:]


def envelopes(starts: NDArray, stops: NDArray) -> list[tuple[int, int]]:
    """Half-open ranges that each hold one domain.

    A run of residues that are probably inside some domain is cut into as many as it is expected to hold.
    """
    started, stopped = starts.cumsum(), stops.cumsum()
    inside = started - stopped + stops
    likely = np.zeros(len(inside) + 2, bool)
    likely[1:-1] = inside >= _MIN_INSIDE
    ranges: list[tuple[int, int]] = []
    for low, high in np.flatnonzero(likely[1:] != likely[:-1]).reshape(-1, 2).tolist():
        if inside[low:high].max() < _MIN_PEAK:
            continue
        earlier, bounds = stopped[low] - stops[low], {low, high}
        for k in range(1, round(started[high - 1] - earlier)):  # between the medians of an end and a start
            cut = (stopped.searchsorted(earlier + k - 0.5) + started.searchsorted(earlier + k + 0.5) + 1) // 2
            bounds.add(min(max(int(cut), low), high))
        ranges += pairwise(sorted(bounds))
    return ranges


def find_domains(local: LocalProfile, codes: NDArray, name: str) -> list[Domain]:
    """The domains of one sequence, in order."""
    length, domains = len(codes), []
    for low, high in envelopes(*boundary_probabilities(local, codes)):
        inside = codes[low:high]
        log_odds, probabilities = local.decode(inside, f"a domain of {name!r} to the profile")
        partners = mea_alignment(probabilities, local=True)
        rows = np.flatnonzero(partners >= 0)
        usage = marginal_sums(probabilities, 0) / len(inside)
        composition = local.odds[:, 1:] @ usage + max(1 - usage.sum(), 1e-12)
        flanks = (length - len(inside)) * np.log(length / (length + 3)) + 2 * np.log(2 / (length + 2))
        domains.append(
            Domain(
                sequence_from=low + rows[0] + 1,
                sequence_to=low + rows[-1] + 1,
                profile_from=partners[rows[0]] + 1,
                profile_to=partners[rows[-1]] + 1,
                envelope_from=low + 1,
                envelope_to=high,
                accuracy=float(probabilities[rows, partners[rows]].mean()),
                bits=float((log_odds + flanks - log_null(np.array(length))) / np.log(2)),
                log_bias=float(np.log(composition)[inside].sum()),
            )
        )
    return domains
