"""Forward and backward sweeps of a long normal series, eight stretches at a time in SIMD lanes.

Most chains soon forget where they began. So each stretch sets out from a guess, a margin before its own steps,
and its backward sweep a margin after them. The answer stands only if every stretch then agrees with its
neighbours where they meet, to within rounding, and no probability came near those that are dropped.
Otherwise the caller uses `likebayes_pm.markov.forward.scaled`, which takes one step at a time.

The working arrays are flat, by step, then state if they have one, then lane. ``shape`` is the array from
`likebayes_pm.hmm.emissions.normal_kernels.normal_lanes`.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core import simd
from likebayes_pm.core.interrupts import check_signals
from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.core.simd import element, fma, lane_sum, load, select, splat, store

FEWEST_STEPS = 2048

_LANES = 8
_LONGEST = 1024
_MARGIN = 96
_AGREEMENT = 1e-12
_LEAST = 1e-30
_LOG_DROPPED = (
    -250.0
)  # a density this far below a step's largest is 48 digits too small to show beside _LEAST
_MOVE, _START, _OUTSIDE = 0.0, 1.0, 2.0


@inner_kernel
def _gather(values: NDArray, moves: NDArray, first: int, length: int, shown: NDArray, kinds: NDArray) -> None:
    """Lay out the stretches side by side. Steps beyond the series are missing."""
    span = len(shown) // _LANES
    stop, starts = first + (_LANES - 1) * length + span, False
    inside = first >= 0 and stop <= len(moves)
    for t in range(first, stop if inside else first):
        starts |= element(moves, t) < 0
    for i in range(span):
        if inside and not starts:
            store(kinds, i * _LANES, splat(_MOVE, _LANES))
            for j in range(_LANES):
                shown[np.uintp(i * _LANES + j)] = element(values, first + j * length + i)
            continue
        for j in range(_LANES):
            t, at = first + j * length + i, np.uintp(i * _LANES + j)
            if 0 <= t < len(moves):
                shown[at], kinds[at] = element(values, t), _START if element(moves, t) < 0 else _MOVE
            else:
                shown[at], kinds[at] = np.nan, _OUTSIDE


@inner_kernel
def _advance(initial: NDArray, matrix: NDArray, shape: NDArray, buffers: tuple, end: int) -> float:
    """Fill in the forward variables. Return the log-likelihood of the steps from the margin to ``end``, or NaN."""
    shown, kinds, scales, emitted, alphas = buffers
    states, width = initial.shape[1], shape.shape[1]
    row, total = states * _LANES, splat(0.0, _LANES)
    least = product = scale = splat(1.0, _LANES)
    for i in range(len(shown) // _LANES):
        y, kind, top = (
            load(shown, i * _LANES, _LANES),
            load(kinds, i * _LANES, _LANES),
            splat(-np.inf, _LANES),
        )
        for k in range(states):
            z = (y - element(shape, k)) * element(shape, width + k)
            log = select(y == y, fma(z * z, -0.5, element(shape, 2 * width + k)), 0.0)
            store(emitted, i * row + k * _LANES, log)
            top = simd.maximum(log, top)
        mass = splat(0.0, _LANES)
        for k in range(states):
            chance, at = splat(0.0 if i else 1 / states, _LANES), i * row + k * _LANES
            for m in range(states if i else 0):
                chance = fma(
                    load(alphas, (i - 1) * row + m * _LANES, _LANES), element(matrix, m * states + k), chance
                )
            chance *= scale
            least = simd.minimum(select(kind == _MOVE, chance, 1.0), least)
            log = load(emitted, at, _LANES) - top
            density = select(log > _LOG_DROPPED, simd.exp(simd.maximum(log, _LOG_DROPPED)), 0.0)
            alpha = select(kind == _MOVE, chance, element(initial, k)) * density
            store(emitted, at, density)
            store(alphas, at, alpha)
            mass += alpha
        least, scale = simd.minimum(mass, least), 1.0 / mass
        store(scales, i * _LANES, scale)
        if _MARGIN <= i < end:
            total, product = total + top, product * select(kind == _OUTSIDE, 1.0, mass)
            if i % 8 == 7 or i == end - 1:
                total, product = total + simd.log(product), splat(1.0, _LANES)
    return lane_sum(total) if simd.lane_min(least) > _LEAST else np.nan


@inner_kernel
def _retreat(matrix: NDArray, buffers: tuple, start: int, stop: int, own: bool, sums: tuple) -> None:
    """Carry ``beta`` back. Over ``own`` steps, add to the gradient and leave state probabilities in ``alphas``."""
    _, kinds, scales, emitted, alphas = buffers
    beta, entering, d_initial, d_matrix = sums
    states, row = matrix.shape[1], len(beta)
    for i in range(stop - 1, start - 1, -1):
        kind, scale = load(kinds, i * _LANES, _LANES), load(scales, i * _LANES, _LANES)
        starting = own and simd.any_lane(kind == _START)
        for k in range(0, row, _LANES):
            later = load(beta, k, _LANES) * scale
            chance = later * load(emitted, i * row + k, _LANES)
            store(entering, k, chance)
            if own:
                store(alphas, i * row + k, later * load(alphas, i * row + k, _LANES))
            if starting:
                store(d_initial, k, load(d_initial, k, _LANES) + select(kind == _START, chance, 0.0))
        scale = select(kind == _MOVE, load(scales, (i - 1) * _LANES, _LANES), 0.0)
        for m in range(states):
            alpha, earlier = load(alphas, (i - 1) * row + m * _LANES, _LANES) * scale, splat(0.0, _LANES)
            for k in range(states):
                chance, at = load(entering, k * _LANES, _LANES), m * row + k * _LANES
                earlier = fma(chance, element(matrix, m * states + k), earlier)
                if own:
                    store(d_matrix, at, fma(alpha, chance, load(d_matrix, at, _LANES)))
            store(beta, m * _LANES, select(kind == _MOVE, earlier, 1.0))


@inner_kernel
def _add_moments(shape: NDArray, buffers: tuple, states: int, end: int, moments: NDArray) -> None:
    shown, _, _, _, probabilities = buffers
    for k in range(states):
        count = first = second = splat(0.0, _LANES)
        for at in range(_MARGIN * _LANES, end * _LANES, _LANES):
            y = load(shown, at, _LANES)
            weight = select(y == y, load(probabilities, at * states + k * _LANES, _LANES), 0.0)
            z = select(weight > 0.0, (y - shape[0, k]) * shape[1, k], 0.0)
            count, first, second = count + weight, fma(weight, z, first), fma(weight * z, z, second)
        moments[0, k] += lane_sum(count)
        moments[1, k] += lane_sum(first)
        moments[2, k] += lane_sum(second)


@inner_kernel
def _meet(begins: NDArray, ends: NDArray, carried: NDArray, first: bool) -> bool:
    """Whether each stretch begins as the one before it ends. ``carried`` holds the end of the last so far."""
    agree = True
    for k in range(len(carried)):
        for j in range(_LANES):
            value = begins[k * _LANES + j]
            agree &= (first and j == 0) or abs(value - carried[k]) <= _AGREEMENT * value
            carried[k] = ends[k * _LANES + j]
    return agree


@kernel
def sweep_stretches(
    initial: NDArray, transition: NDArray, moves: NDArray, values: NDArray, shape: NDArray, reverse: bool
) -> tuple[float, NDArray, NDArray, NDArray]:
    """The log-likelihood under one start and one matrix, or NaN if it would not be exact.

    With ``reverse``, its gradients for those two follow, and each state's weighted sums of 1, z and z².
    """
    states, rounds = initial.shape[1], (len(moves) - 1) // (_LANES * _LONGEST) + 1
    length, row = (len(moves) - 1) // (_LANES * rounds) + 1, states * _LANES
    end = _MARGIN + length
    span = end + _MARGIN * reverse
    flat, area = span * _LANES, span * row
    space = np.zeros(3 * flat + 2 * area + (4 + states) * row + 8)
    space = space[-np.int64(space.ctypes.data) % 64 // 8 :]  # from a cache line
    shown, kinds, alphas, rest = (
        space[:flat],
        space[flat:],
        space[3 * flat + area :],
        space[3 * flat + 2 * area :],
    )
    buffers = shown, kinds, space[2 * flat :], space[3 * flat :], alphas
    beta, last_beta = rest[:row], rest[row:]
    sums = beta, rest[2 * row :], rest[3 * row :], rest[4 * row :]
    total, moments, carried = 0.0, np.zeros(shape.shape), np.zeros((2, states))
    for turn in range(rounds):
        check_signals()
        _gather(values, moves, turn * _LANES * length - _MARGIN, length, shown, kinds)
        total += _advance(initial, transition, shape, buffers, end)
        exact = _meet(alphas[(_MARGIN - 1) * row :], alphas[(end - 1) * row :], carried[0], turn == 0)
        if reverse:
            beta.fill(1.0)
            _retreat(transition, buffers, end, span, np.bool_(False), sums)
            for k in range(row):
                last_beta[k] = beta[k]
            _retreat(transition, buffers, np.int64(_MARGIN), end, np.bool_(True), sums)
            exact &= _meet(beta, last_beta, carried[1], turn == 0)
            _add_moments(shape, buffers, states, end, moments)
        if not (exact and abs(total) < np.inf):
            total = np.nan
            break
    d_initial, d_transition = np.empty((1, states)), np.empty((1, states, states))
    for m in range(states):
        d_initial[0, m] = lane_sum(load(sums[2], m * _LANES, _LANES))
        for k in range(states):
            d_transition[0, m, k] = lane_sum(load(sums[3], m * row + k * _LANES, _LANES))
    return total, d_initial, d_transition, moments
