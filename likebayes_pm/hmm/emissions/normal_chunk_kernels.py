"""Forward and backward sweeps of a long normal series, eight chunks at a time in SIMD lanes.

Most chains soon forget where they began. So each chunk sets out from a guess, a margin before its own steps,
and its backward sweep a margin after them. The answer stands only if every chunk then agrees with its
neighbours where they meet, to within rounding, and no probability came near those that are dropped.
Otherwise the caller uses `likebayes_pm.markov.forward.scaled`, which takes one step at a time.

The working arrays are flat, by step, then state if they have one, then lane. ``coefficients`` is the array from
`likebayes_pm.hmm.emissions.normal_kernels.normal_coefficients`.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core import simd
from likebayes_pm.core.kernels import check_signals, inner_kernel, kernel
from likebayes_pm.core.simd import element, fma, lane_sum, load, select, splat, store

MIN_CHUNKED_STEPS = 2048

_LANES = 8
_MAX_CHUNK = 1024
_MARGIN = 96
_AGREEMENT = 1e-12
_MIN_PROBABILITY = 1e-30
# A density this far below a step's largest is 48 digits too small to show beside _MIN_PROBABILITY.
_LOG_DROPPED = -250.0
_MOVE, _START, _OUTSIDE = 0.0, 1.0, 2.0


@inner_kernel
def _gather(
    values: NDArray, moves: NDArray, first: int, length: int, observations: NDArray, kinds: NDArray
) -> None:
    """Lay out the chunks side by side. Steps beyond the series are missing."""
    span = len(observations) // _LANES
    stop = first + (_LANES - 1) * length + span
    inside, starts = first >= 0 and stop <= len(moves), False
    if inside:
        for t in range(first, stop):
            starts |= element(moves, t) < 0
    for i in range(span):
        if inside and not starts:
            store(kinds, i * _LANES, splat(_MOVE, _LANES))
            for j in range(_LANES):
                observations[np.uintp(i * _LANES + j)] = element(values, first + j * length + i)
            continue
        for j in range(_LANES):
            t, at = first + j * length + i, np.uintp(i * _LANES + j)
            if 0 <= t < len(moves):
                observations[at], kinds[at] = element(values, t), _START if element(moves, t) < 0 else _MOVE
            else:
                observations[at], kinds[at] = np.nan, _OUTSIDE


@inner_kernel
def _forward(initial: NDArray, matrix: NDArray, coefficients: NDArray, buffers: tuple, end: int) -> float:
    """Fill in the forward variables. Return the log-likelihood of the steps from the margin to ``end``, or NaN."""
    observations, kinds, scales, emitted, alphas = buffers
    states, width = initial.shape[1], coefficients.shape[1]
    row, total = states * _LANES, splat(0.0, _LANES)
    smallest = product = scale = splat(1.0, _LANES)
    for i in range(len(observations) // _LANES):
        y, kind = load(observations, i * _LANES, _LANES), load(kinds, i * _LANES, _LANES)
        largest = splat(-np.inf, _LANES)
        for k in range(states):
            z = (y - element(coefficients, k)) * element(coefficients, width + k)
            log = select(y == y, fma(z * z, -0.5, element(coefficients, 2 * width + k)), 0.0)
            store(emitted, i * row + k * _LANES, log)
            largest = simd.maximum(log, largest)
        mass = splat(0.0, _LANES)
        for k in range(states):
            probability, at = splat(0.0 if i else 1 / states, _LANES), i * row + k * _LANES
            if i > 0:
                for m in range(states):
                    before = load(alphas, (i - 1) * row + m * _LANES, _LANES)
                    probability = fma(before, element(matrix, m * states + k), probability)
            probability *= scale
            smallest = simd.minimum(select(kind == _MOVE, probability, 1.0), smallest)
            log = load(emitted, at, _LANES) - largest
            density = select(log > _LOG_DROPPED, simd.exp(simd.maximum(log, _LOG_DROPPED)), 0.0)
            alpha = select(kind == _MOVE, probability, element(initial, k)) * density
            store(emitted, at, density)
            store(alphas, at, alpha)
            mass += alpha
        smallest, scale = simd.minimum(mass, smallest), 1.0 / mass
        store(scales, i * _LANES, scale)
        if _MARGIN <= i < end:
            total, product = total + largest, product * select(kind == _OUTSIDE, 1.0, mass)
            if i % 8 == 7 or i == end - 1:
                total, product = total + simd.log(product), splat(1.0, _LANES)
    return lane_sum(total) if simd.lane_min(smallest) > _MIN_PROBABILITY else np.nan


@inner_kernel
def _backward(matrix: NDArray, buffers: tuple, start: int, stop: int, own: bool, sums: tuple) -> None:
    """Carry ``beta`` back. Over ``own`` steps, add to the gradient and leave state probabilities in ``alphas``."""
    _, kinds, scales, emitted, alphas = buffers
    beta, entering, d_initial, d_matrix = sums
    states, row = matrix.shape[1], len(beta)
    for i in range(stop - 1, start - 1, -1):
        kind, scale = load(kinds, i * _LANES, _LANES), load(scales, i * _LANES, _LANES)
        starting = own and simd.any_lane(kind == _START)
        for k in range(0, row, _LANES):
            later = load(beta, k, _LANES) * scale
            probability = later * load(emitted, i * row + k, _LANES)
            store(entering, k, probability)
            if own:
                store(alphas, i * row + k, later * load(alphas, i * row + k, _LANES))
            if starting:
                store(d_initial, k, load(d_initial, k, _LANES) + select(kind == _START, probability, 0.0))
        scale = select(kind == _MOVE, load(scales, (i - 1) * _LANES, _LANES), 0.0)
        for m in range(states):
            alpha, earlier = load(alphas, (i - 1) * row + m * _LANES, _LANES) * scale, splat(0.0, _LANES)
            for k in range(states):
                probability, at = load(entering, k * _LANES, _LANES), m * row + k * _LANES
                earlier = fma(probability, element(matrix, m * states + k), earlier)
                if own:
                    store(d_matrix, at, fma(alpha, probability, load(d_matrix, at, _LANES)))
            store(beta, m * _LANES, select(kind == _MOVE, earlier, 1.0))


@inner_kernel
def _add_moments(coefficients: NDArray, buffers: tuple, states: int, end: int, moments: NDArray) -> None:
    observations, _, _, _, probabilities = buffers
    for k in range(states):
        count = first = second = splat(0.0, _LANES)
        for at in range(_MARGIN * _LANES, end * _LANES, _LANES):
            y = load(observations, at, _LANES)
            weight = select(y == y, load(probabilities, at * states + k * _LANES, _LANES), 0.0)
            z = select(weight > 0.0, (y - coefficients[0, k]) * coefficients[1, k], 0.0)
            count, first, second = count + weight, fma(weight, z, first), fma(weight * z, z, second)
        moments[0, k] += lane_sum(count)
        moments[1, k] += lane_sum(first)
        moments[2, k] += lane_sum(second)


@inner_kernel
def _chunks_agree(begins: NDArray, ends: NDArray, carried: NDArray, first: bool) -> bool:
    """Whether each chunk begins as the one before it ends. ``carried`` holds the end of the last so far."""
    agree = True
    for k in range(len(carried)):
        for j in range(_LANES):
            value = begins[k * _LANES + j]
            agree &= (first and j == 0) or abs(value - carried[k]) <= _AGREEMENT * value
            carried[k] = ends[k * _LANES + j]
    return agree


@kernel
def sweep_chunks(
    initial: NDArray,
    transition: NDArray,
    moves: NDArray,
    values: NDArray,
    coefficients: NDArray,
    reverse: bool,
) -> tuple[float, NDArray, NDArray, NDArray]:
    """The log-likelihood under one start and one matrix, or NaN if it would not be exact.

    With ``reverse``, its gradients for those two follow, and each state's weighted sums of 1, z and z².
    """
    states, rounds = initial.shape[1], (len(moves) - 1) // (_LANES * _MAX_CHUNK) + 1
    length, row = (len(moves) - 1) // (_LANES * rounds) + 1, states * _LANES
    end = _MARGIN + length
    span = end + _MARGIN if reverse else end
    flat, area = span * _LANES, span * row
    space = np.zeros(3 * flat + 2 * area + (4 + states) * row + 8)
    space = space[-np.int64(space.ctypes.data) % 64 // 8 :]  # aligned to a cache line of 64 bytes
    observations, kinds, scales, emitted = space[:flat], space[flat:], space[2 * flat :], space[3 * flat :]
    alphas, rest = space[3 * flat + area :], space[3 * flat + 2 * area :]
    buffers = observations, kinds, scales, emitted, alphas
    beta, last_beta = rest[:row], rest[row:]
    sums = beta, rest[2 * row :], rest[3 * row :], rest[4 * row :]
    total, moments, carried = 0.0, np.zeros(coefficients.shape), np.zeros((2, states))
    for turn in range(rounds):
        check_signals()
        _gather(values, moves, turn * _LANES * length - _MARGIN, length, observations, kinds)
        total += _forward(initial, transition, coefficients, buffers, end)
        exact = _chunks_agree(alphas[(_MARGIN - 1) * row :], alphas[(end - 1) * row :], carried[0], turn == 0)
        if reverse:
            beta.fill(1.0)
            _backward(transition, buffers, end, span, np.bool_(False), sums)
            for k in range(row):
                last_beta[k] = beta[k]
            _backward(transition, buffers, np.int64(_MARGIN), end, np.bool_(True), sums)
            exact &= _chunks_agree(beta, last_beta, carried[1], turn == 0)
            _add_moments(coefficients, buffers, states, end, moments)
        if not (exact and abs(total) < np.inf):
            total = np.nan
            break
    d_initial, d_transition = np.empty((1, states)), np.empty((1, states, states))
    for m in range(states):
        d_initial[0, m] = lane_sum(load(sums[2], m * _LANES, _LANES))
        for k in range(states):
            d_transition[0, m, k] = lane_sum(load(sums[3], m * row + k * _LANES, _LANES))
    return total, d_initial, d_transition, moments
