"""The scaled forward-backward algorithm (Rabiner 1989), with the states in SIMD lanes, for any emission.

Scaling alone can be wrong: a state whose probability underflows is lost, however well it fits later data.
So tiny inputs are raised to a floor, which keeps every product a normal float and every zero a true one. A
sweep gives up if a predicted probability comes so near a floor that the floor could affect it. The caller then
uses `likebayes_pm.markov.forward.log_space`, which also describes the arrays.

Only a block of steps is kept at a time. The backward pass recomputes each block from a checkpoint.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core import simd
from likebayes_pm.core.kernels import check_signals, inner_kernel, kernel
from likebayes_pm.markov.forward.log_space import FILTERED, LEAVE_ONE_OUT, SMOOTHED, TERMS, TOTAL

_RESCALE_BELOW = 1e-15
_MIN_PROBABILITY = 1e-45
TRANSITION_FLOOR = 1e-65  # 20 digits below _MIN_PROBABILITY
EMISSION_FLOOR = 1e-110  # as far below after a rescaling, which multiplies by at most 1 / _MIN_PROBABILITY
LOG_EMISSION_FLOOR = math.log(EMISSION_FLOOR)
MAX_GRADIENT = 1e250  # a larger one may have overflowed on the way
_MAX_INFLUENCE = 1e80  # beyond it, the emission floor would show in a leave-one-out term
_MAX_SUM = 1 + 1e-12  # of probabilities
_MAX_LANES = 32
_BLOCK_FLOATS = 2**16


def lanes_for(states: int | None) -> int:
    """The vector width that holds ``states``; 0 if that is unknown or too many for this method."""
    if states is None or states > _MAX_LANES:
        return 0
    return max(2, 2 ** (states - 1).bit_length())


@kernel
def floored(probability: float, floor: float) -> float:
    return floor if 0 < probability < floor else probability


@kernel
def at_most_one(rows: NDArray) -> bool:
    """Whether the entries are probabilities with a sum of at most one along the last axis."""
    flat, length, valid = rows.ravel(), rows.shape[-1], True
    for start in range(0, len(flat), length):
        total = 0.0
        for k in range(start, start + length):
            total += flat[k]
            valid &= flat[k] >= 0
        valid &= total <= _MAX_SUM
    return valid


@cache
def _padding(width: int) -> tuple[Any, Any]:
    """Kernels that put the parameters into lanes, and take their gradient out. A chain may have many matrices."""

    @inner_kernel(forceinline=True)
    def fill_row(source: NDArray, row: int, floor: float, target: NDArray, to: int) -> bool:
        """Copy a row, raised to ``floor``, and say whether it holds probabilities with a sum of at most one."""
        states = source.shape[-1]
        if states == width:
            values = simd.load(source, row * width, width)
        else:
            for k in range(width):
                target[np.uintp(to + k)] = simd.element(source, row * states + k) if k < states else 0.0
            values = simd.load(target, to, width)
        simd.store(target, to, simd.select(values > 0.0, simd.maximum(values, floor), 0.0))
        return (simd.lane_sum(values) <= _MAX_SUM) & (not simd.any_lane(values < 0.0))

    @inner_kernel(allocates=True)
    def pad(initial: NDArray, transition: NDArray, back: bool) -> tuple[bool, NDArray, NDArray, NDArray]:
        """Whether the rows are valid; the starts; the matrices; and their transposes, if going ``back``."""
        states, area, valid = initial.shape[1], width * width, True
        starts, matrices = np.empty(len(initial) * width), np.empty(len(transition) * area)
        transposes = np.empty(len(matrices) if back else 0)
        for n in range(len(initial)):
            valid &= fill_row(initial, n, EMISSION_FLOOR, starts, n * width)
        for m in range(len(transition)):
            for i in range(states):
                valid &= fill_row(
                    transition, m * states + i, TRANSITION_FLOOR, matrices, m * area + i * width
                )
            for i in range(states, width):
                simd.store(matrices, m * area + i * width, simd.splat(0.0, width))
        for at in range(0, len(transposes), area):
            for i in range(width):
                for j in range(width):
                    transposes[np.uintp(at + i * width + j)] = simd.element(matrices, at + j * width + i)
        return valid, starts, matrices, transposes

    @inner_kernel(forceinline=True)
    def copy_row(source: NDArray, at: int, target: NDArray, row: int, states: int) -> Any:
        values = simd.load(source, at, width)
        if states == width:
            simd.store(target, row * width, values)
        else:
            for k in range(states):
                target[np.uintp(row * states + k)] = simd.element(source, at + k)
        return values

    @inner_kernel(allocates=True)
    def unpad(d_starts: NDArray, d_matrices: NDArray, d_initial: NDArray, d_transition: NDArray) -> bool:
        """Copy the gradient out of its lanes, and say whether it is finite."""
        states, total = d_initial.shape[1], simd.splat(0.0, width)
        for_initial, for_transition = d_initial.reshape(-1), d_transition.reshape(-1)
        for n in range(len(d_initial)):
            total += copy_row(d_starts, n * width, for_initial, n, states)
        for m in range(len(d_transition)):
            for i in range(states):
                total += copy_row(d_matrices, (m * width + i) * width, for_transition, m * states + i, states)
        return simd.lane_sum(total) < MAX_GRADIENT

    return pad, unpad


@inner_kernel(allocates=True)
def _tabulate(block: tuple, moves: NDArray, start: int, stop: int, want: int, table: NDArray) -> bool:
    """Fill a block's rows of the table of `solve`; False if the floor would show in them."""
    alphas, influence, emitted, scales, offsets = block
    for t in range(stop - start):
        if want == SMOOTHED:
            for k in range(table.shape[1]):
                table[start + t, k] = influence[t, k] * emitted[t, k]
        elif want == TERMS:
            before = after = 0.0
            for k in range(alphas.shape[1]):
                before, after = before + alphas[t, k], after + alphas[t + 1, k]
            before = before if moves[start + t] >= 0 else 1.0
            table[start + t, 0] = offsets[t] + math.log(after / (before * scales[t]))
        elif want == FILTERED:
            total = 0.0
            for k in range(table.shape[1]):
                total += alphas[t + 1, k]
            for k in range(table.shape[1]):
                table[start + t, k] = alphas[t + 1, k] / total
        else:
            total = 0.0
            for k in range(influence.shape[1]):
                total += influence[t, k]
            if not total < _MAX_INFLUENCE:
                return False
            table[start + t, 0] = offsets[t] - math.log(total)
    return True


def _plain_products(width: int) -> tuple[Any, Any]:
    @inner_kernel(forceinline=True)
    def multiply(vector: Any, matrices: NDArray, move: int, source: tuple, t: int) -> Any:
        return simd.weighted_rows(vector, matrices, move * width * width)

    @inner_kernel(forceinline=True)
    def add_outer(before: Any, after: Any, sums: NDArray, move: int, source: tuple, t: int) -> None:
        for k in range(width):
            row = (move * width + k) * width
            simd.store(sums, row, simd.fma(simd.lane(before, k), after, simd.load(sums, row, width)))

    return multiply, add_outer


def sweep_kernel(width: int, emit: Any, accumulate: Any, products: tuple[Any, Any] | None = None) -> Any:
    """A kernel that sweeps a chain, and returns whether its answers are exact, followed by those answers.

    ``emit(source, t)`` gives step t's emissions as a vector, each 0 or from `EMISSION_FLOOR` to 1, and the
    log of the factor that was taken out. ``accumulate(source, t, influence, emitted)`` receives the derivative of
    the log-likelihood for that vector, and the vector; their product is the smoothed state distribution.
    ``products`` replaces the two kernels that multiply a vector by a step's matrix, and add to its gradient.
    """
    multiply, add_outer = products or _plain_products(width)
    pad, unpad = _padding(width)

    @inner_kernel
    def forward_block(
        starts: NDArray, matrices: NDArray, moves: NDArray, source: tuple, block: tuple, start: int, stop: int
    ) -> float:
        """Go on from ``alphas[0]``, filling the block. Return the log of all factors taken out, or NaN."""
        alphas, predictions, emitted, scales, offsets = block
        alpha, smallest, total = simd.load(alphas, 0, width), simd.splat(1.0, width), 0.0
        for i in range(stop - start):
            move = moves[np.uintp(start + i)]
            if move < 0:
                total += math.log(simd.lane_sum(alpha))
                predicted = simd.load(starts, (-1 - move) * width, width)
            else:
                predicted = multiply(alpha, matrices, move, source, start + i)
                smallest = simd.minimum(simd.select(predicted > 0.0, predicted, 1.0), smallest)
            emission, offset = emit(source, start + i)
            alpha, scale = predicted * emission, 1.0
            if not simd.any_lane(alpha > _RESCALE_BELOW):
                mass = simd.lane_sum(alpha)
                if not mass > _MIN_PROBABILITY:
                    return np.nan
                scale = 1 / mass
                alpha *= scale
                total += math.log(mass)
            total += offset
            simd.store(alphas, (i + 1) * width, alpha)
            simd.store(predictions, i * width, predicted)
            simd.store(emitted, i * width, emission)
            scales[i], offsets[i] = scale, offset
        return total if simd.lane_min(smallest) > _MIN_PROBABILITY else np.nan

    @inner_kernel
    def backward_block(
        transposes: NDArray, moves: NDArray, source: tuple, block: tuple, start: int, stop: int, sums: tuple
    ) -> None:
        """Go back through a block, adding to the gradient. Each prediction is replaced by its influence."""
        alphas, predictions, emitted, scales, _ = block
        d_starts, d_matrices, carried = sums
        beta = simd.load(carried, 0, width)
        ends = stop == len(moves) or moves[stop] < 0
        for i in range(stop - start - 1, -1, -1):
            at, move = np.uintp(i), moves[np.uintp(start + i)]
            if ends:
                beta = simd.splat(1 / simd.lane_sum(simd.load(alphas, (i + 1) * width, width)), width)
            emission = simd.load(emitted, i * width, width)
            influence = (simd.load(predictions, i * width, width) * scales[at]) * beta
            simd.store(predictions, i * width, influence)
            accumulate(source, start + i, influence, emission)
            entering = (emission * scales[at]) * beta
            ends = move < 0
            if ends:
                row = (-1 - move) * width
                simd.store(d_starts, row, simd.load(d_starts, row, width) + entering)
            else:
                beta = multiply(entering, transposes, move, source, start + i)
                add_outer(simd.load(alphas, i * width, width), entering, d_matrices, move, source, start + i)
        simd.store(carried, 0, beta)

    @kernel
    def sweep(initial: NDArray, transition: NDArray, moves: NDArray, source: tuple, want: int) -> tuple:
        steps, states = len(moves), initial.shape[1]
        d_initial, d_transition = np.zeros(initial.shape), np.zeros(transition.shape)
        one_column = (want == LEAVE_ONE_OUT) | (want == TERMS)
        table = np.empty((steps if want >= SMOOTHED else 0, 1 if one_column else states))
        if steps == 0 or states > width:
            return False, np.nan, d_initial, d_transition, table
        back = TOTAL < want < FILTERED
        exact, starts, matrices, transposes = pad(initial, transition, back)
        if not exact:
            return False, np.nan, d_initial, d_transition, table
        size = min(steps, _BLOCK_FLOATS // width)
        count = (steps + size - 1) // size
        alphas, checkpoints = np.empty((size + 1, width)), np.zeros((count + 1, width))
        block = alphas, np.empty((size, width)), np.empty((size, width)), np.empty(size), np.empty(size)
        checkpoints[0, 0], total = 1.0, 0.0
        sums = np.zeros(starts.shape), np.zeros(matrices.shape), np.zeros(width)
        # Forward through every block, then back; the last block is still in memory at the turn.
        for visit in range(2 * count - 1 if back else count):
            check_signals()
            b = visit if visit < count else 2 * count - 2 - visit
            start, stop = b * size, min(steps, (b + 1) * size)
            simd.store(alphas, 0, simd.load(checkpoints, b * width, width))
            part = forward_block(starts, matrices, moves, source, block, start, stop)
            if not abs(part) < np.inf:
                return False, np.nan, d_initial, d_transition, table
            if visit < count:
                total += part
                simd.store(checkpoints, (b + 1) * width, simd.load(alphas, (stop - start) * width, width))
            if back and visit >= count - 1:
                backward_block(transposes, moves, source, block, start, stop, sums)
            if want >= FILTERED or (want >= SMOOTHED and visit >= count - 1):
                exact &= _tabulate(block, moves, start, stop, want, table)
        total += math.log(simd.lane_sum(simd.load(checkpoints, count * width, width)))
        exact &= unpad(sums[0], sums[1], d_initial, d_transition)
        return exact, total, d_initial, d_transition, table

    return sweep
