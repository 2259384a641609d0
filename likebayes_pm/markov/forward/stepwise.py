"""The forward algorithm for a chain in which no two steps are alike.

A table of emissions or of matrices would then be as long as the series, and writing it would take longer than
the algorithm. Here both are computed inside the sweep. Each kernel takes these arrays:

``initial``, ``transition``, ``rows``, ``moves``
    As in `likebayes_pm.markov.forward.log_space`.
``table`` : (row, state)
    The log emissions that ``rows`` picks from, and after them a row for each coefficient of the `StepTerm`.
``values`` : (value, step)
    What that term needs of each step. If the matrices are interpolated, a last row has the ``places`` of
    `likebayes_pm.markov.forward.interpolation`.
"""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core import simd
from likebayes_pm.core.kernels import inner_kernel, kernel, linked
from likebayes_pm.markov.forward.interpolation import (
    NODES,
    gradient_by_node,
    interpolated_products,
    matrices_by_step,
)
from likebayes_pm.markov.forward.log_space import (
    LEAVE_ONE_OUT,
    all_between,
    check_chain,
    solve,
    step_terms,
    weighted_gradient,
    within,
)
from likebayes_pm.markov.forward.scaled import EMISSION_FLOOR, LOG_EMISSION_FLOOR, lanes_for, sweep_kernel
from likebayes_pm.markov.forward.tables import SOLVER_TYPES, scale_rows

STEPWISE_TYPES = (*SOLVER_TYPES[:5], numba.float64[:, ::1], numba.int64)

_MAX_COEFFICIENT = 1e150  # its square is finite
_BATCH = 128  # steps whose emissions are computed together; a power of two that divides a block of the sweep
_MAX_KEPT = 2**20  # emissions; more are computed a second time for the backward pass, and not kept
_LANES = 16  # steps in a vector; more than a register holds, so that one half runs while the other waits


class StepTerm(NamedTuple):
    """The part of a log emission that differs from step to step, as kernels with steps in SIMD lanes.

    Both take two of the steps' values and two of one state's coefficients; those that the term lacks are 0. A
    third value is added to the log emission of every state.
    """

    log: Any
    """``log(value, value, coefficient, coefficient)`` gives the term."""
    summands: Any
    """The same with weights first. It gives weighted derivatives by coefficient, then what an EM step needs."""
    values: int
    coefficients: int
    sums: int
    """How many ``summands`` there are."""


class _Source(NamedTuple):
    """What the sweep reads and adds to."""

    table: NDArray
    coefficients: NDArray
    rows: NDArray
    d_table: NDArray
    """(row, lane)"""
    sums: NDArray
    """(sum, state, lane)"""
    batch_values: NDArray
    """(4, step): three values, and 1 where the step is observed."""
    by_state: NDArray
    """(state, step): the batch's log emissions, or its weights."""
    by_step: NDArray
    """(step, lane): the batch's weights."""
    emissions: NDArray
    """(row, lane), scaled: for each row of the table if there is no term; else for each step, or a batch's."""
    offsets: NDArray
    """The log of the scale of each."""
    computed: NDArray
    """For how many steps they are kept."""
    values: NDArray


class StepwiseKernels(NamedTuple):
    terms: Any
    pullback: Any
    solve: Any
    """Gives the log-likelihood, its three gradients, and the leave-one-out terms if wanted, or else ``sums``."""


@inner_kernel(allocates=True)
def _resized(values: NDArray, rows: int, columns: int, filler: float) -> NDArray:
    """A matrix cut or padded to this shape."""
    resized = np.empty((rows, columns))
    for i in range(rows):
        for k in range(columns):
            resized[i, k] = values[i, k] if i < len(values) and k < values.shape[1] else filler
    return resized


@cache
def stepwise_kernels(term: StepTerm, states: int, interpolated: bool) -> StepwiseKernels:
    width = lanes_for(states)
    log_term, summands, value_count, coefficient_count, sum_count = term
    solve_exactly = linked(solve, SOLVER_TYPES)

    @inner_kernel(allocates=True)
    def as_source(chain: tuple) -> _Source:
        initial, transition, table, rows, moves, values = chain
        count = len(table) - coefficient_count
        check_chain(initial, transition, table[:count], rows, moves)
        fits = (
            count >= 0
            and table.shape[1] == states
            and values.shape == (value_count + interpolated, len(rows))
        )
        if not fits or (interpolated and not within(moves, -len(initial), len(transition) - NODES + 1)):
            raise ValueError("The values for each step do not match the data. Use likebayes_pm.set_data.")
        coefficients = _resized(table[count:], np.int64(2), table.shape[1], 0.0)
        d_table, sums = np.zeros((count, width)), np.zeros((sum_count, states, _LANES))
        batch = np.zeros((4, _BATCH)), np.zeros((states, _BATCH)), np.zeros((_BATCH, width))
        if value_count:
            kept = len(rows) + _BATCH if len(rows) * width <= _MAX_KEPT else _BATCH
            scaled = np.zeros((kept, width)), np.zeros(kept)
        else:
            scaled = scale_rows(table, np.int64(width))
        return _Source(
            table[:count], coefficients, rows, d_table, sums, *batch, *scaled, np.zeros(1, np.int64), values
        )

    @inner_kernel(forceinline=True)
    def gather_values(source: _Source, start: int) -> int:
        """Fill in ``batch_values``, and return the number of steps in the batch."""
        batch, count = source.batch_values, min(_BATCH, len(source.rows) - start)
        for i in range(count):
            batch[3, i] = simd.element(source.rows, start + i) >= 0
        for v in range(value_count):
            for i in range(count):
                value = simd.element(source.values, v * len(source.rows) + start + i)
                batch[v, i] = value if batch[3, i] else 0.0
        return count

    @inner_kernel
    def compute_logs(source: _Source, start: int) -> int:
        """Put the log emissions of a batch in ``by_state``, but for the third value. Return its length."""
        count, batch, logs = gather_values(source, start), source.batch_values, source.by_state
        for i in range(count):
            at = simd.element(source.rows, start + i) * states
            for k in range(states):
                logs[k, i] = simd.element(source.table, at + k) if at >= 0 else 0.0
        for k in range(states if value_count else 0):
            a, b = source.coefficients[0, k], source.coefficients[1, k]
            for i in range(0, count, _LANES):
                term = log_term(simd.load(batch, i, _LANES), simd.load(batch, _BATCH + i, _LANES), a, b)
                term = simd.select(simd.load(batch, 3 * _BATCH + i, _LANES) > 0.0, term, 0.0)
                simd.store(logs, k * _BATCH + i, simd.load(logs, k * _BATCH + i, _LANES) + term)
        return count

    @inner_kernel
    def compute_emissions(source: _Source, start: int, at: int) -> None:
        """Fill in a batch's ``emissions`` and ``offsets``, from row ``at``."""
        count, batch, logs = compute_logs(source, start), source.batch_values, source.by_state
        for i in range(0, count, _LANES):
            largest = simd.splat(-np.inf, _LANES)
            for k in range(states):
                largest = simd.maximum(simd.load(logs, k * _BATCH + i, _LANES), largest)
            simd.store(source.offsets, at + i, simd.load(batch, 2 * _BATCH + i, _LANES) + largest)
            for k in range(states):
                log = simd.load(logs, k * _BATCH + i, _LANES)
                scaled = simd.exp(simd.maximum(log - largest, LOG_EMISSION_FLOOR))
                simd.store(logs, k * _BATCH + i, simd.select(log > -np.inf, scaled, 0.0))
        for i in range(count):
            for k in range(states):
                source.emissions[np.uintp(at + i), k] = simd.element(logs, k * _BATCH + i)

    @inner_kernel
    def add_sums(source: _Source, start: int) -> None:
        """Add the summands of a batch whose weights are in ``by_step``."""
        count, batch, weights = gather_values(source, start), source.batch_values, source.by_state
        for i in range(count):
            for k in range(states):
                weights[k, i] = simd.element(source.by_step, i * width + k)
        for i in range(count, _BATCH):
            batch[3, i] = 0.0
        for k in range(states):
            a, b = source.coefficients[0, k], source.coefficients[1, k]
            for i in range(0, count, _LANES):
                first, second = simd.load(batch, i, _LANES), simd.load(batch, _BATCH + i, _LANES)
                seen = simd.load(batch, 3 * _BATCH + i, _LANES) > 0.0
                parts = summands(
                    simd.select(seen, simd.load(weights, k * _BATCH + i, _LANES), 0.0), first, second, a, b
                )
                for n in range(sum_count):
                    at = (n * states + k) * _LANES
                    simd.store(source.sums, at, simd.load(source.sums, at, _LANES) + parts[n])

    @inner_kernel(forceinline=True)
    def add_weights(source: _Source, t: int, weights: Any) -> None:
        """To be called for the steps in falling order."""
        at, i = source.rows[np.uintp(t)] * width, t & (_BATCH - 1)
        if at >= 0:
            simd.store(source.d_table, at, simd.load(source.d_table, at, width) + weights)
        if sum_count:
            simd.store(source.by_step, i * width, weights)
            if i == 0:
                add_sums(source, t)

    @inner_kernel(forceinline=True)
    def emit(source: _Source, t: int) -> tuple:
        if value_count == 0:
            at = simd.element(source.rows, t) + 1
        else:
            keeps = len(source.offsets) > _BATCH
            at = t if keeps else t & (_BATCH - 1)
            if t & (_BATCH - 1) == 0 and t >= source.computed[0]:
                compute_emissions(source, t, at)
                source.computed[0] = t + _BATCH if keeps else 0
        return simd.load(source.emissions, at * width, width), simd.element(source.offsets, at)

    @inner_kernel(forceinline=True)
    def accumulate(source: _Source, t: int, influence: Any, emitted: Any) -> None:
        # A state at the floor has no real weight, and a huge derivative must not lend it any.
        add_weights(source, t, simd.select(emitted > 2 * EMISSION_FLOOR, influence * emitted, 0.0))

    @inner_kernel(allocates=True)
    def tabulated(chain: tuple, source: _Source) -> tuple:
        """The arguments of the log-space kernels: a row of emissions, and perhaps a matrix, for every step."""
        initial, transition, _, rows, moves, values = chain
        logs, own = np.empty((len(rows), states)), np.empty(len(rows), np.int32)
        for start in range(0, len(rows), _BATCH):
            for i in range(compute_logs(source, start)):
                own[start + i] = start + i if rows[start + i] >= 0 else -1
                for k in range(states):
                    logs[start + i, k] = source.by_state[k, i] + source.batch_values[2, i]
        if interpolated:
            transition, moves = matrices_by_step(transition, moves, values[-1])
        return initial, transition, logs, own, moves, np.bool_(True)

    @inner_kernel(allocates=True)
    def carry_back(chain: tuple, source: _Source, d_matrices: NDArray, d_logs: NDArray) -> NDArray:
        """Reverse `tabulated`: add to the sums in ``source``, and return the gradient of ``transition``."""
        _, transition, _, _, moves, values = chain
        weights = _resized(d_logs, len(d_logs), np.int64(width), 0.0)
        for t in range(len(weights) - 1, -1, -1):
            add_weights(source, t, simd.load(weights, t * width, width))
        if interpolated:
            return gradient_by_node(d_matrices, len(transition), moves, values[-1])
        return d_matrices

    @inner_kernel(allocates=True)
    def collect(source: _Source) -> tuple[NDArray, NDArray]:
        """The gradient of the whole table, coefficients included, and the (sum, state) sums."""
        count = len(source.d_table)
        d_table = _resized(source.d_table, count + coefficient_count, np.int64(states), 0.0)
        sums = np.empty((sum_count, states))
        for n in range(sum_count):
            for k in range(states):
                sums[n, k] = simd.lane_sum(simd.load(source.sums, (n * states + k) * _LANES, _LANES))
                if n < coefficient_count:
                    d_table[count + n, k] = sums[n, k]
        return d_table, sums

    sweep = sweep_kernel(
        width, emit, accumulate, interpolated_products(states, width) if interpolated else None
    )

    @kernel
    def terms(
        initial: NDArray, transition: NDArray, table: NDArray, rows: NDArray, moves: NDArray, values: NDArray
    ) -> NDArray:
        chain = initial, transition, table, rows, moves, values
        return step_terms(*tabulated(chain, as_source(chain)))

    @kernel
    def pullback(
        initial: NDArray,
        transition: NDArray,
        table: NDArray,
        rows: NDArray,
        moves: NDArray,
        values: NDArray,
        weights: NDArray,
    ) -> tuple:
        chain = initial, transition, table, rows, moves, values
        source = as_source(chain)
        d_initial, d_matrices, d_logs = weighted_gradient(*tabulated(chain, source), weights)
        d_transition = carry_back(chain, source, d_matrices, d_logs)
        return d_initial, d_transition, collect(source)[0]

    @kernel
    def solve_stepwise(
        initial: NDArray,
        transition: NDArray,
        table: NDArray,
        rows: NDArray,
        moves: NDArray,
        values: NDArray,
        want: int,
    ) -> tuple:
        chain = initial, transition, table, rows, moves, values
        source = as_source(chain)
        exact, total, d_initial, d_transition, extra = sweep(initial, transition, moves, source, want)
        valid = all_between(source.table, -np.inf) and all_between(source.coefficients, -_MAX_COEFFICIENT)
        if not (exact and valid):
            source = as_source(chain)
            total, d_initial, d_matrices, d_logs, extra = solve_exactly((*tabulated(chain, source), want))
            d_transition = carry_back(chain, source, d_matrices, d_logs)
        d_table, sums = collect(source)
        return total, d_initial, d_transition, d_table, extra if want == LEAVE_ONE_OUT else sums

    return StepwiseKernels(terms, pullback, solve_stepwise)
