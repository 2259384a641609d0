"""What a hidden chain at known parameter values says about its states."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from likebayes_pm.core.errors import ModelError
from likebayes_pm.markov.forward.log_space import (
    FILTERED,
    GRADIENT,
    LEAVE_ONE_OUT,
    SMOOTHED,
    TOTAL,
    Solution,
    check_chain,
    check_layout,
    forward,
)
from likebayes_pm.markov.forward.path_sampling import draw_path, sample_backward
from likebayes_pm.markov.forward.scaled import lanes_for
from likebayes_pm.markov.forward.tables import solver
from likebayes_pm.markov.forward.viterbi import MAX_VITERBI_LANES, padded_logs, table_viterbi, wide_viterbi

_MIN_SIMD_STEPS = 100  # steps; shorter chains do not repay compiling the SIMD kernel


class ExpectedCounts(NamedTuple):
    """How often each entry of a chain's parameters is used, on average over paths given the data."""

    log_likelihood: float
    initial: NDArray
    """(n, state)"""
    transition: NDArray
    """(m, state, state)"""
    emission: NDArray
    """(row, state)"""


def kernel_array(values: Any, dtype: type, ndim: int) -> NDArray:
    """``values`` as the writable C array that kernels are compiled for, with leading axes added up to ``ndim``."""
    array = np.require(values, dtype, ["C", "W", "E"])
    return array.reshape((1,) * (ndim - array.ndim) + array.shape)


class HiddenChain:
    """A hidden Markov chain and its data, as NumPy arrays.

    The arguments are those of `likebayes_pm.markov.forward.ops.forward_terms`. A question about the states
    raises `ModelError` if the data has probability zero.
    """

    def __init__(
        self,
        initial: ArrayLike,
        transition: ArrayLike,
        log_emission: ArrayLike,
        rows: ArrayLike | None = None,
        moves: ArrayLike | None = None,
    ) -> None:
        self.initial, self.transition = kernel_array(initial, float, 2), kernel_array(transition, float, 3)
        self.log_emission = kernel_array(log_emission, float, 2)
        self.rows = kernel_array(np.arange(len(self.log_emission)) if rows is None else rows, np.int32, 1)
        if moves is None:
            moves = np.zeros(len(self.rows), np.int32)
            moves[:1] = -1
        self.moves = kernel_array(moves, np.int32, 1)

    @property
    def arrays(self) -> tuple[NDArray, ...]:
        return self.initial, self.transition, self.log_emission, self.rows, self.moves

    def solve(self, want: int) -> Solution:
        """See `likebayes_pm.markov.forward.log_space.solve`."""
        width = lanes_for(self.initial.shape[1]) if len(self.rows) >= _MIN_SIMD_STEPS else 0
        return solver(width)(*self.arrays, True, want)

    def log_likelihood(self) -> float:
        return self.solve(TOTAL)[0]

    def terms(self) -> NDArray:
        """log p(y_t | earlier steps), by step."""
        return forward(*self.arrays)[0]

    def leave_one_out(self) -> NDArray:
        """log p(y_t | all other steps), by step."""
        return self.solve(LEAVE_ONE_OUT)[-1][:, 0]

    def expected_counts(self) -> ExpectedCounts:
        """The E-step of Baum-Welch. The counts are zero if the data is impossible."""
        total, d_initial, d_transition, emission, _ = self.solve(GRADIENT)
        return ExpectedCounts(total, self.initial * d_initial, self.transition * d_transition, emission)

    def filtered(self) -> NDArray:
        """P(state | data up to and including this step), by step and state."""
        return self._probabilities(FILTERED)

    def smoothed(self) -> NDArray:
        """P(state | all the data), by step and state."""
        return self._probabilities(SMOOTHED)

    def _probabilities(self, want: int) -> NDArray:
        total, *_, table = self.solve(want)
        self._require_possible(total)
        return np.minimum(table, 1.0, out=table)

    def viterbi(self) -> tuple[NDArray, float]:
        """The most probable path, and the log of its probability jointly with the data."""
        check_chain(*self.arrays)
        path, states = np.empty(len(self.rows), np.int32), self.initial.shape[1]
        if not len(path):
            return path, 0.0
        if states > MAX_VITERBI_LANES or len(path) < _MIN_SIMD_STEPS:
            log_joint = wide_viterbi(*self.arrays, path)
        else:
            width = lanes_for(states)
            table = padded_logs(self.log_emission[None], len(self.log_emission), width, True)
            log_joint = table_viterbi(width)(
                self.initial, self.transition, self.moves, (table, self.rows), path
            )
        self._require_possible(log_joint)
        return path, log_joint

    def sample_paths(self, rng: np.random.Generator, count: int) -> NDArray:
        """``count`` independent paths given the data, by forward filtering and backward sampling."""
        filtered = self._log_filtered()
        with np.errstate(divide="ignore"):
            logs = np.log(self.transition)
        paths = np.empty((count, len(self.rows)), np.int64)
        for path in paths:
            path[:] = sample_backward(filtered, logs, self.moves, rng.random(len(path)))
        return paths

    def _log_filtered(self) -> NDArray:
        terms, logs = forward(*self.arrays)
        self._require_possible(terms.sum())
        seen = self.rows >= 0
        logs[seen] += self.log_emission[self.rows[seen]]
        return logs - terms[:, None]

    def _require_possible(self, log_probability: float) -> None:
        if not np.isfinite(log_probability):
            step = int(np.argmin(np.isfinite(self.terms())))
            raise ModelError(
                f"No hidden path can give the observation at step {step} (counting from 0), so the data has "
                "probability zero. Check that observation, and the zeros among the fixed parameters."
            )


def mean_chain(chains: Iterable[HiddenChain]) -> HiddenChain:
    """For chains of the same data, the one whose log probability of any path is the mean of theirs."""
    sums: list[Any] = [0.0, 0.0, 0.0]
    count = 0
    for chain in chains:
        with np.errstate(divide="ignore"):
            logs = np.log(chain.initial), np.log(chain.transition), chain.log_emission
        sums = [total + part for total, part in zip(sums, logs, strict=True)]
        count += 1
    initial, transition, table = (total / count for total in sums)
    return HiddenChain(np.exp(initial), np.exp(transition), table, chain.rows, chain.moves)


def count_moves(path: NDArray, states: int) -> NDArray:
    """(state, next_state): how often a path makes each move."""
    return np.bincount(path[:-1] * states + path[1:], minlength=states**2).reshape(states, states)


def draw_from_rows(rng: np.random.Generator, weights: NDArray) -> NDArray:
    """A column for each row, in proportion to its weights."""
    sums = weights.cumsum(axis=1)
    return (sums <= rng.random((len(sums), 1)) * sums[:, -1:]).sum(axis=1)


def simulate_path(
    rng: np.random.Generator, initial: ArrayLike, transition: ArrayLike, moves: ArrayLike
) -> NDArray:
    """One draw of the hidden states, with no data; the arguments are those of `HiddenChain`."""
    starts, matrices = kernel_array(initial, float, 2), kernel_array(transition, float, 3)
    steps = kernel_array(moves, np.int32, 1)
    check_layout(starts, matrices, steps, starts.shape[1], len(steps))
    return draw_path(starts, matrices, steps, rng.random(len(steps)))
