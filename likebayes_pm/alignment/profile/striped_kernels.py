"""Multi-hit local forward and Viterbi scores of sequences against a profile, 16 nodes at a time.

Node ``k`` sits in lane ``k // stripes`` of stripe ``k % stripes`` (Farrar's striped layout), so a node's
neighbour is in the same lane of the next stripe. Deletions run along a row. They are followed within each
lane first; what crosses from lane to lane is added, by linearity, while the next row is computed.

Of Plan 7's special states, N emits the residues before the first domain and J those between domains. C, for
those after the last, has the same weight as J.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.lattice.forward import DD, DM, II, IM, MD, MI, MM
from likebayes_pm.core.kernels import check_signals, kernel
from likebayes_pm.core.simd import (
    element,
    fma,
    lane_max,
    lane_sum,
    load,
    maximum,
    minimum,
    select,
    shift,
    splat,
    store,
)

LANES = 16
ENTER, LEAVE, CARRIED = 7, 8, 9
"""A stripe holds the seven moves, then these weights. The last takes a lane's first deletion to a match."""
STRIPE = 10 * LANES

_RESCALE_ABOVE = 1e8


@cache
def score_kernel(viterbi: bool, one_domain: bool = False) -> Any:
    """The kernel for forward scores, or with ``viterbi`` for Viterbi scores.

    With ``one_domain`` it sums over paths with exactly one domain, whose flanks weigh 1, as on a local `Lattice`.
    """

    @kernel(forceinline=True)
    def join(a: Any, b: Any, c: Any) -> Any:
        return maximum(a * b, c) if viterbi else fma(a, b, c)

    @kernel
    def score(
        codes: NDArray,
        bounds: NDArray,
        odds: NDArray,
        weights: NDArray,
        crossings: NDArray,
        rows: NDArray,
        matches: NDArray,
    ) -> NDArray:
        """The log weight of each sequence ``codes[bounds[s] : bounds[s + 1]]``, in odds of its residues.

        ``crossings`` are the weights of deleting 1, 2, 4 and 8 whole lanes, ending at each lane. If ``rows``
        is not empty, it receives the log weights of the begin and end states after each residue. With
        ``one_domain``, its first column receives instead the log unit of each row of ``matches``, which are the
        striped weights of the match states before they emit.
        """
        stripes, totals = len(weights), np.empty(len(bounds) - 1)
        state = np.empty((stripes, 2, LANES), np.float32)  # what flows to the next match and to the insert
        zero = splat(np.float32(0), LANES)
        for s in range(len(totals)):
            check_signals()
            move = 3 / (bounds[s + 1] - bounds[s] + 3)  # the probability of leaving N, J or C
            n_state, j_state, log_scale, carry = 1.0, 0.0, 0.0, zero
            for q in range(2 * stripes):
                store(state, q * LANES, zero)
            for i in range(bounds[s], bounds[s + 1]):
                outside = max(n_state, j_state) if viterbi else n_state + j_state
                entering = n_state if one_domain else move * outside
                begin = splat(np.float32(entering), LANES)
                last, emitted = stripes - 1, np.int64(codes[i]) * stripes * LANES
                carried = load(weights, last * STRIPE + CARRIED * LANES, LANES)
                diagonal = shift(join(carry, carried, load(state, 2 * last * LANES, LANES)), 1)
                delete = ends = zero
                for q in range(stripes):
                    w, at = q * STRIPE, 2 * q * LANES
                    match = join(begin, load(weights, w + ENTER * LANES, LANES), diagonal)
                    if one_domain:
                        store(matches, (i * stripes + q) * LANES, match)
                    match = match * load(odds, emitted + q * LANES, LANES)
                    diagonal = join(carry, load(weights, w + CARRIED * LANES, LANES), load(state, at, LANES))
                    insert = load(state, at + LANES, LANES)
                    onward = join(
                        insert,
                        load(weights, w + IM * LANES, LANES),
                        match * load(weights, w + MM * LANES, LANES),
                    )
                    store(state, at, join(delete, load(weights, w + DM * LANES, LANES), onward))
                    opened = match * load(weights, w + MI * LANES, LANES)
                    store(state, at + LANES, join(insert, load(weights, w + II * LANES, LANES), opened))
                    opened = match * load(weights, w + MD * LANES, LANES)
                    delete = join(delete, load(weights, w + DD * LANES, LANES), opened)
                    ends = join(match, load(weights, w + LEAVE * LANES, LANES), ends)
                delete = join(shift(delete, 1), load(crossings, 0, LANES), delete)
                delete = join(shift(delete, 2), load(crossings, LANES, LANES), delete)
                delete = join(shift(delete, 4), load(crossings, 2 * LANES, LANES), delete)
                carry = shift(join(shift(delete, 8), load(crossings, 3 * LANES, LANES), delete), 1)
                end = np.float64(lane_max(ends) if viterbi else lane_sum(ends))
                if one_domain:
                    j_state, rows[i, 0] = j_state + end, log_scale
                else:
                    n_state *= 1 - move
                    j_state = (
                        max(j_state * (1 - move), end / 2) if viterbi else j_state * (1 - move) + end / 2
                    )
                if len(rows) > 0 and not one_domain:
                    rows[i, 0] = np.log(move * (n_state + j_state)) + log_scale
                    rows[i, 1] = np.log(end) + log_scale
                if end > _RESCALE_ABOVE:
                    factor = np.float32(1 / end)
                    for q in range(2 * stripes):
                        store(state, q * LANES, load(state, q * LANES, LANES) * factor)
                    n_state, j_state, carry = n_state * float(factor), j_state * float(factor), carry * factor
                    log_scale -= np.log(np.float64(factor))
            totals[s] = np.log(j_state if one_domain else j_state * move) + log_scale
        return totals

    return score


@kernel
def match_posterior(
    codes: NDArray, odds: NDArray, size: int, ahead: NDArray, behind: NDArray, units: NDArray, cutoff: float
) -> NDArray:
    """(residue, node) probabilities, from the ``matches`` of a profile and of its mirror on the reversed codes.

    The mirror has its spare lanes first, so its cells are the profile's backwards. ``odds`` has a striped row
    for each code, and ``units`` turn a row's products into probabilities.
    """
    length, width = ahead.shape
    places, striped = np.empty(size, np.uint32), np.empty(width, np.float32)
    for k in range(size):
        places[k] = k % (width // LANES) * LANES + k // (width // LANES)
    result = np.empty((length, size), np.float32)
    for i in range(length):
        second, emitted, unit = behind[length - 1 - i], codes[i] * width, np.float32(units[i])
        for j in range(width):
            striped[j] = element(second, width - 1 - j)
        for j in range(0, width, LANES):
            value = load(ahead, i * width + j, LANES) * unit
            value *= load(striped, j, LANES) * load(odds, emitted + j, LANES)
            store(striped, j, select(value > cutoff, minimum(value, 1.0), 0.0))
        row = result[i]
        for k in range(size):
            row[k] = element(striped, places[k])
    return result
