"""The forward and backward recursions on the log scale: exact for any chain and any number of states.

Every kernel of the forward algorithm takes a hidden chain as these arrays.

``initial`` : (n, state)
    Distributions of the state that emits a sequence's first observation.
``transition`` : (m, state, state)
    Transition matrices, from row to column. Zeros are allowed, and rows need not sum to one.
``emission`` : (row, state)
    Emission probabilities or densities; their logs if ``log`` is true.
``rows`` : (step,) int32
    The row of ``emission`` that each step shows, or -1 for a missing observation.
``moves`` : (step,) int32
    ``i >= 0`` enters the step by ``transition[i]``; ``-1 - j`` starts a new sequence from ``initial[j]``.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import FAST, check_signals, inner_kernel, kernel

TOTAL, GRADIENT, SMOOTHED, LEAVE_ONE_OUT, FILTERED, TERMS = range(6)
"""What a solver is asked for. Those between `TOTAL` and `FILTERED` include the gradient."""

type Solution = tuple[float, NDArray, NDArray, NDArray, NDArray]

_LOG_CAP = 600.0  # the derivative at an exact zero can exceed every float; capped, 0 times it is still 0
_LOG_NEGLIGIBLE = -40.0  # a term this far below another is lost in the rounding of their sum
_NEAR_UNDERFLOW = 1e-280
_LOG_SAFE_FACTOR = 300.0  # below this factor, whatever a scaled term lost to underflow is negligible


@kernel
def check_layout(initial: NDArray, transition: NDArray, moves: NDArray, states: int, steps: int) -> None:
    """Raise unless every index in ``moves`` is safe to follow."""
    if initial.shape[1] != states or transition.shape[1] != states or transition.shape[2] != states:
        raise ValueError("initial, transition and the emissions disagree on the number of states.")
    if len(moves) != steps:
        raise ValueError("The data and its sequences differ in length. Change both: likebayes_pm.set_data.")
    if steps and (moves[0] >= 0 or not within(moves, -len(initial), len(transition))):
        raise ValueError("moves must begin with a start, and index initial and transition.")


@kernel
def within(indices: NDArray, start: int, stop: int) -> bool:
    """Whether every index is in ``range(start, stop)``."""
    outside, low, high = False, np.int32(start), np.int32(stop)
    for t in range(len(indices)):
        outside |= (indices[t] < low) | (indices[t] >= high)
    return not outside


@kernel
def check_chain(
    initial: NDArray, transition: NDArray, emission: NDArray, rows: NDArray, moves: NDArray
) -> None:
    check_layout(initial, transition, moves, emission.shape[1], len(rows))
    if not within(rows, np.int64(-1), len(emission)):
        raise ValueError("An observation is not among the symbols or rows of the emission table.")


@inner_kernel(allocates=True)
def all_between(values: NDArray, minimum: float) -> bool:
    """Whether every value is at least ``minimum``, and neither ``inf`` nor NaN."""
    valid = True
    for value in values.ravel():
        valid &= (value >= minimum) & (value < np.inf)
    return valid


@kernel
def logs_of(emission: NDArray, log: bool) -> NDArray:
    if log:
        return emission
    logs = np.empty(emission.shape)
    for row in range(len(logs)):
        for k in range(logs.shape[1]):
            logs[row, k] = math.log(emission[row, k])
    return logs


@kernel
def log_add(a: float, b: float) -> float:
    if a < b:
        a, b = b, a
    return a if b - a < _LOG_NEGLIGIBLE or b == -np.inf else a + math.log1p(math.exp(b - a))


@inner_kernel(allocates=True)
def _scaled_exp(logs: NDArray, out: NDArray) -> float:
    """Fill ``out`` with ``exp(logs - largest)`` and return ``largest``, the largest of ``logs``."""
    largest = -np.inf
    for k in range(len(logs)):
        largest = max(largest, logs[k])
    for k in range(len(logs)):
        out[k] = math.exp(logs[k] - largest) if logs[k] > -np.inf else 0.0
    return largest


@inner_kernel(fastmath=FAST, allocates=True)
def _propagate(logs: NDArray, matrix: NDArray, backward: bool, weights: NDArray, out: NDArray) -> float:
    """``out = log(exp(logs) @ matrix)``, or with its transpose; ``weights`` is as `_scaled_exp` leaves it.

    One matrix product serves every entry except those that it would underflow, which are summed in logs.
    """
    states = len(logs)
    largest = _scaled_exp(logs, weights)
    for j in range(states):
        out[j] = 0.0
    for i in range(states):
        if backward:
            total = 0.0
            for j in range(states):
                total += matrix[i, j] * weights[j]
            out[i] = total
        elif weights[i] > 0:
            weight = weights[i]
            for j in range(states):
                out[j] += weight * matrix[i, j]
    for j in range(states):
        if out[j] > _NEAR_UNDERFLOW:
            out[j] = math.log(out[j]) + largest
            continue
        out[j] = -np.inf
        for i in range(states):
            entry = matrix[j, i] if backward else matrix[i, j]
            if entry > 0 and logs[i] > -np.inf:
                out[j] = log_add(out[j], logs[i] + math.log(entry))
    return largest


@kernel
def forward(
    initial: NDArray, transition: NDArray, log_emission: NDArray, rows: NDArray, moves: NDArray
) -> tuple[NDArray, NDArray]:
    """Each step's log p(y_t | earlier steps), and its log P(state | earlier steps).

    A term is ``-inf`` where no path fits, and later steps go on as if that observation were missing.
    Every term is ``-inf`` if a parameter is negative, infinite or NaN.
    """
    check_chain(initial, transition, log_emission, rows, moves)
    steps, states = len(rows), log_emission.shape[1]
    terms, predicted = np.empty(steps), np.empty((steps, states))
    valid = all_between(initial, 0.0) and all_between(transition, 0.0)
    if not (valid and all_between(log_emission, -np.inf)):
        terms.fill(-np.inf)
        predicted.fill(-np.inf)
        return terms, predicted
    filtered, weights = np.empty(states), np.empty(states)
    for t in range(steps):
        check_signals()
        if moves[t] < 0:
            for k in range(states):
                predicted[t, k] = math.log(initial[-1 - moves[t], k])
        else:
            _propagate(filtered, transition[moves[t]], np.bool_(False), weights, predicted[t])
        for k in range(states):
            filtered[k] = predicted[t, k] + (log_emission[rows[t], k] if rows[t] >= 0 else 0.0)
        terms[t] = _log_sum_exp(filtered, weights)
        for k in range(states):
            filtered[k] = filtered[k] - terms[t] if terms[t] > -np.inf else predicted[t, k]
    return terms, predicted


@inner_kernel(allocates=True)
def _log_sum_exp(logs: NDArray, scratch: NDArray) -> float:
    largest, total = _scaled_exp(logs, scratch), 0.0
    for k in range(len(logs)):
        total += scratch[k]
    return largest + math.log(total)


@inner_kernel(allocates=True)
def _backward(
    chain: tuple, log: bool, terms: NDArray, predicted: NDArray, weights: NDArray, sign: float, sums: tuple
) -> NDArray:
    """Add part of the gradient of ``weights @ terms`` to ``sums``; return log dL/d(each step's emission).

    That sum weights the log-likelihood of the first t steps by ``weights[t] - weights[t + 1]``. Logs cannot
    hold both signs, so one call covers the differences that have ``sign``.
    """
    _, transition, log_emission, rows, moves = chain
    d_initial, d_transition, d_emission = sums
    steps, states = predicted.shape
    influence = np.empty((steps, states))
    beta, entering, scaled = np.empty(states), np.empty(states), np.empty(states)
    for t in range(steps - 1, -1, -1):
        check_signals()
        last = t == steps - 1 or moves[t + 1] < 0
        share = sign * (weights[t] - (0.0 if last else weights[t + 1]))
        for k in range(states):
            if last:
                beta[k] = -np.inf
            if share > 0:
                beta[k] = log_add(beta[k], math.log(share))
            emitted = log_emission[rows[t], k] if rows[t] >= 0 else 0.0
            entering[k] = emitted + beta[k] - terms[t]
            influence[t, k] = predicted[t, k] + beta[k] - terms[t]
            if rows[t] >= 0:
                d_emission[rows[t], k] += sign * _capped_exp(influence[t, k] + (emitted if log else 0.0))
            if moves[t] < 0:
                d_initial[-1 - moves[t], k] += sign * _capped_exp(entering[k])
        if moves[t] < 0:
            continue
        largest = _propagate(entering, transition[moves[t]], np.bool_(True), scaled, beta)
        target = d_transition[moves[t]]
        for i in range(states):
            before = predicted[t - 1, i] - terms[t - 1]
            before += log_emission[rows[t - 1], i] if rows[t - 1] >= 0 else 0.0
            if before + largest < _LOG_SAFE_FACTOR:
                factor = sign * math.exp(before + largest)
                for j in range(states):
                    target[i, j] += factor * scaled[j]
            else:
                for j in range(states):
                    target[i, j] += sign * _capped_exp(before + entering[j])
    return influence


@inner_kernel(allocates=True)
def _capped_exp(log: float) -> float:
    return math.exp(min(log, _LOG_CAP))


@inner_kernel(allocates=True)
def _forward_backward(chain: tuple, log: bool, weights: NDArray, reverse: bool) -> tuple:
    """The log-likelihood, the gradient of the weighted terms if ``reverse``, and the last pass's table."""
    initial, transition, log_emission, rows, moves = chain
    terms, predicted = forward(initial, transition, log_emission, rows, moves)
    sums = np.zeros(initial.shape), np.zeros(transition.shape), np.zeros(log_emission.shape)
    total, has_negative = 0.0, False
    for t in range(len(terms)):
        total += terms[t]
        continues = t + 1 < len(terms) and moves[t + 1] >= 0
        has_negative |= weights[t] < (weights[t + 1] if continues else 0.0)
    influence = predicted
    if reverse and total > -np.inf:
        for part in range(2 if has_negative else 1):
            sign = -1.0 if part else 1.0
            influence = _backward(chain, log, terms, predicted, weights, sign, sums)
    return total, sums, influence


@kernel
def solve(
    initial: NDArray,
    transition: NDArray,
    emission: NDArray,
    rows: NDArray,
    moves: NDArray,
    log: bool,
    want: int,
) -> Solution:
    """The log-likelihood; its gradient for the first three arguments; and a table with a row for each step.

    The table holds the state probabilities given all the data for `SMOOTHED`, or the data so far for
    `FILTERED`, and one column of log p(y_t | all other steps) for `LEAVE_ONE_OUT`. If no path fits, it is
    ``-inf`` and the gradient zero. For `TERMS` it is one column of `step_terms`.
    """
    log_emission = logs_of(emission, log)
    if want == TERMS:
        terms = forward(initial, transition, log_emission, rows, moves)[0]
        zeros = np.zeros(initial.shape), np.zeros(transition.shape), np.zeros(emission.shape)
        return terms.sum(), zeros[0], zeros[1], zeros[2], terms.reshape((len(terms), 1))
    chain = initial, transition, log_emission, rows, moves
    total, sums, table = _forward_backward(chain, log, np.ones(len(rows)), TOTAL < want < FILTERED)
    steps, states = table.shape
    if want == LEAVE_ONE_OUT:
        influence, table, scratch = table, np.zeros((steps, 1)), np.empty(states)
        for t in range(steps):
            check_signals()
            if rows[t] >= 0:
                table[t, 0] = -_log_sum_exp(influence[t], scratch)
    elif want >= SMOOTHED:
        scratch = np.empty(states)
        for t in range(steps):
            check_signals()
            if rows[t] >= 0:
                for k in range(states):
                    table[t, k] += log_emission[rows[t], k]
            term = _log_sum_exp(table[t], scratch) if want == FILTERED else 0.0
            for k in range(states):
                table[t, k] = math.exp(table[t, k] - term)
    if total == -np.inf:
        table.fill(-np.inf)
    return total, sums[0], sums[1], sums[2], table


@kernel
def step_terms(
    initial: NDArray, transition: NDArray, emission: NDArray, rows: NDArray, moves: NDArray, log: bool
) -> NDArray:
    return forward(initial, transition, logs_of(emission, log), rows, moves)[0]


@kernel
def weighted_gradient(
    initial: NDArray,
    transition: NDArray,
    emission: NDArray,
    rows: NDArray,
    moves: NDArray,
    log: bool,
    weights: NDArray,
) -> tuple[NDArray, NDArray, NDArray]:
    """The gradient of ``weights @ step_terms(...)``."""
    chain = initial, transition, logs_of(emission, log), rows, moves
    return _forward_backward(chain, log, weights, len(rows) > 0)[1]
