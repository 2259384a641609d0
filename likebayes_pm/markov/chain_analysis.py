"""What discrete-time and continuous-time chains have in common: classes, equilibrium and absorption."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array

from likebayes_pm.core.checks import as_numbers, check_memory
from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.factory.supports import SIMPLEX
from likebayes_pm.core.labels import by_label
from likebayes_pm.markov.matrices.stationary_kernels import stationary

MAX_STATES = 4096
_MAX_ENTRIES = 2**25


def communicating_classes(possible: NDArray) -> list[NDArray]:
    """The states of each class, in order of their first states. ``possible[i, j]`` allows a move."""
    _, which = csgraph.connected_components(csr_array(possible), connection="strong")
    return [np.flatnonzero(which == label) for label in dict.fromkeys(which)]


def is_closed(possible: NDArray, members: NDArray) -> bool:
    """Whether no move leaves these states, which makes a finite class recurrent."""
    return bool(possible[members].sum() == possible[np.ix_(members, members)].sum())


def class_period(possible: NDArray, members: NDArray) -> int:
    """The greatest common divisor of a class's return times; 0 if it can never return."""
    within = possible[np.ix_(members, members)]
    depth = csgraph.shortest_path(csr_array(within), unweighted=True, indices=0).astype(int)
    start, end = np.nonzero(within)
    return int(np.gcd.reduce(depth[start] + 1 - depth[end]))


def reachable(possible: NDArray) -> NDArray:
    """Whether each column's state can be reached from each row's, in any number of moves or none."""
    return np.isfinite(csgraph.shortest_path(csr_array(possible), unweighted=True))


def max_draws_for(states: int) -> int:
    """How many posterior draws of a chain fit in 256 MB."""
    return max(1, _MAX_ENTRIES // states**2)


class ChainAnalysis:
    """A finite Markov process, at one set of values or at each draw of a posterior.

    Every numerical answer is an ``xarray.DataArray``. Under a posterior it also has the dimensions ``chain``
    and ``draw``, so `summary` gives its credible intervals.
    """

    _argument = "transition"

    def __init__(self, matrix: Any, initial: Any = None, states: Sequence[Any] | None = None) -> None:
        self._draws: dict[str, int] = {}
        if isinstance(matrix, xr.DataArray) and "draw" in matrix.dims:
            self._draws = {dim: matrix.sizes[dim] for dim in ("chain", "draw") if dim in matrix.dims}
            matrix = matrix.transpose(*self._draws, ...)
        states = _row_labels(matrix) if states is None else list(states)
        if states is not None:
            matrix = by_label(matrix, [states, states], self._argument)
        values = as_numbers(matrix, self._argument)
        k = values.shape[-1] if values.ndim else 0
        self.states = list(range(k)) if states is None else states
        square = values.shape[len(self._draws) :] == (k, k)
        if not (square and len(set(self.states)) == k and 0 < k <= MAX_STATES):
            raise InputError(
                f"{self._argument} has shape {values.shape} for the states {listing(self.states)}. Give a square "
                f"matrix, from row to column, over at most {MAX_STATES} distinct states."
            )
        labels = [*[None] * len(self._draws), self.states, self.states]
        self._matrix = self._checked(values, labels).reshape(-1, k, k)
        self._initial = None if initial is None else self._start(initial, "initial")

    @classmethod
    def from_draws(cls, initial: NDArray | None, matrix: NDArray, states: Sequence[Any], result: Any) -> Self:
        """A chain from arrays whose first axis runs over the draws of ``result``, which may be thinned."""
        if isinstance(result, xr.DataTree) and "posterior" in result.children:
            result = result["posterior"]
        sizes = getattr(result, "sizes", {})
        count = max(len(matrix), 1 if initial is None else len(initial))
        if "draw" not in sizes and count == 1:
            return cls(matrix[0], None if initial is None else initial[0], states)
        total = sizes.get("chain", 1) * sizes.get("draw", count)
        chains = sizes.get("chain", 1) if count == total else 1

        def spread(array: NDArray) -> xr.DataArray:
            array = np.broadcast_to(array, (count, *array.shape[1:])).reshape(chains, -1, *array.shape[1:])
            return xr.DataArray(array, dims=("chain", "draw", "state", "next_state")[: array.ndim])

        return cls(spread(matrix), None if initial is None else spread(initial), states)

    def _checked(self, matrix: NDArray, labels: Any) -> NDArray:
        raise NotImplementedError

    def _check_size(self, matrices: int) -> None:
        what = f"{matrices:,} transition matrices for each of {len(self._matrix):,} draws"
        check_memory(8.0 * matrices * self._matrix.size, what, "Ask for fewer at a time.")

    def __repr__(self) -> str:
        mean = pd.DataFrame(self._matrix.mean(axis=0), self.states, self.states)
        draws = f", mean of {len(self._matrix)} draws" if self._draws else ""
        return f"{type(self).__name__} of {len(self.states)} states{draws}\n{mean}"

    # Labels

    def _label(self, values: NDArray, **axes: Any) -> xr.DataArray:
        """Label an array over draws and ``axes``. An axis whose labels are one number is dropped."""
        kept = {dim: labels for dim, labels in axes.items() if np.ndim(labels)}
        coords = {dim: np.arange(size) for dim, size in self._draws.items()} | kept
        return xr.DataArray(values.reshape([len(labels) for labels in coords.values()]), coords, list(coords))

    def _codes(self, states: Any, what: str) -> NDArray:
        index = {str(state): i for i, state in enumerate(self.states)}
        if np.isscalar(states) and (str(states) in index or not isinstance(states, str)):
            states = [states]
        if unknown := list(dict.fromkeys(state for state in states if str(state) not in index)):
            raise InputError(f"{what} has {listing(unknown)}. Use the states {listing(self.states, 20)}.")
        if not len(states):
            raise InputError(f"{what} is empty. Give at least one of {listing(self.states, 20)}.")
        return np.array([index[str(state)] for state in states])

    def _start(self, start: Any, what: str = "start") -> NDArray:
        """A distribution for each draw, from one state, from probabilities, or else from ``initial``."""
        k = len(self.states)
        if start is None:
            if self._initial is None:
                raise InputError(
                    "This chain has no initial distribution. Give start=, a state or probabilities."
                )
            return self._initial
        if np.isscalar(start):
            values = (np.arange(k) == self._codes([start], what)[0]).astype(float)
        else:
            values = as_numbers(by_label(start, [self.states], what), what)
        if values.shape not in [(k,), (*self._draws.values(), k)]:
            raise InputError(f"{what} has shape {values.shape}. Give a state, or {k} probabilities.")
        return np.broadcast_to(SIMPLEX.check(values, what).reshape(-1, k), (len(self._matrix), k))

    def _path_probability(self, log_moves: NDArray, first: int, start: Any, log: bool) -> xr.DataArray:
        """From the log probability of a path's moves, and of its ``first`` state unless that is taken as given."""
        total = log_moves
        if start is not None or self._initial is not None:
            with np.errstate(divide="ignore"):
                total = total + np.log(self._start(start)[:, first])
        return self._label(total if log else np.exp(total))

    # Structure

    @cached_property
    def _possible(self) -> NDArray:
        return (self._matrix > 0).any(axis=0)

    @cached_property
    def _moves(self) -> NDArray:
        return self._matrix * (1 - np.eye(len(self.states)))

    @cached_property
    def _classes(self) -> list[NDArray]:
        return communicating_classes(self._possible)

    @cached_property
    def _closed(self) -> list[NDArray]:
        return [members for members in self._classes if is_closed(self._possible, members)]

    def _period(self, members: NDArray) -> int:
        return class_period(self._possible, members)

    def classes(self) -> pd.DataFrame:
        """The communicating classes: their ``states``, whether they are ``recurrent``, and their ``period``.

        A period of 0 means that the chain never returns. Under a posterior, a move is possible if any draw
        gives it a positive probability.
        """
        rows = []
        for members in self._classes:
            states = tuple(self.states[i] for i in members)
            rows.append((states, is_closed(self._possible, members), self._period(members)))
        return pd.DataFrame(rows, columns=["states", "recurrent", "period"]).rename_axis("class")

    @property
    def irreducible(self) -> bool:
        """Whether every state can be reached from every other."""
        return len(self._classes) == 1

    @property
    def period(self) -> int:
        """The period of the long-run behaviour: the least common multiple over the recurrent classes."""
        return int(np.lcm.reduce([self._period(members) for members in self._closed]))

    @property
    def ergodic(self) -> bool:
        """Whether the chain is irreducible and aperiodic, and so forgets where it started."""
        return self.irreducible and self.period == 1

    @property
    def absorbing(self) -> list[Any]:
        """The states that are never left."""
        return [self.states[members[0]] for members in self._closed if len(members) == 1]

    # Equilibrium

    def _stationary_within(self, members: NDArray) -> NDArray:
        shares = np.zeros(self._matrix.shape[:2])
        for row, moves in zip(shares, self._moves, strict=True):
            row[members] = stationary(np.ascontiguousarray(moves[np.ix_(members, members)]))
        return shares

    def stationary(self) -> xr.DataArray:
        """The distribution that the chain leaves unchanged. If there are several, use `long_run`."""
        if len(self._closed) > 1:
            raise ModelError(
                f"The chain has a stationary distribution for each of its closed classes, "
                f"{listing(self._names(self._closed))}. long_run() gives the one reached from each state."
            )
        return self._label(self._stationary_within(self._closed[0]), state=self.states)

    def long_run(self) -> xr.DataArray:
        """The long-run share of time in each ``next_state``, starting from each ``state``.

        Each row is a stationary distribution, and every stationary distribution is a mixture of the rows.
        """
        settled = np.stack([self._stationary_within(members) for members in self._closed], axis=1)
        return self._label(
            self._hitting_probabilities(self._closed) @ settled, state=self.states, next_state=self.states
        )

    def sojourn_times(self) -> xr.DataArray:
        """The mean length of one stay in each state; ``inf`` for an absorbing one."""
        with np.errstate(divide="ignore"):
            return self._label(1 / self._moves.sum(axis=-1), state=self.states)

    # Absorption

    def _names(self, groups: Sequence[NDArray]) -> list[Any]:
        if all(len(group) == 1 for group in groups):
            return [self.states[group[0]] for group in groups]
        return [", ".join(str(self.states[i]) for i in group) for group in groups]

    def _targets(self, into: Any) -> list[NDArray]:
        return self._closed if into is None else list(pd.unique(self._codes(into, "into"))[:, None])

    def _reachable_before(self, targets: Sequence[NDArray]) -> tuple[NDArray, NDArray]:
        """Which states are targets, and what can be reached from where once the targets stop the chain."""
        stops = np.isin(np.arange(len(self.states)), np.concatenate(targets))
        return stops, reachable(self._possible & ~stops[:, None])

    def _expected_until_exit(self, among: NDArray, gains: NDArray) -> NDArray:
        """The expected sum of ``gains``, which accrue by state and unit of time, until leaving ``among``."""
        leaving = self._moves[:, among]
        return np.linalg.solve(
            leaving.sum(axis=-1)[..., None] * np.eye(among.sum()) - leaving[..., among], gains
        )

    def _hitting_probabilities(self, targets: Sequence[NDArray]) -> NDArray:
        stops, reach = self._reachable_before(targets)
        among = reach[:, stops].any(axis=1) & ~stops
        ends = np.stack([np.isin(np.arange(len(stops)), group) for group in targets], axis=1).astype(float)
        found = np.repeat(ends[None], len(self._matrix), axis=0)
        found[:, among] = self._expected_until_exit(among, self._moves[:, among] @ ends)
        return found

    def absorption_probabilities(self, into: Any = None) -> xr.DataArray:
        """From each ``state``, the probability of ending in each closed class (``into``).

        Given states as ``into``, the probability that each is the first of them to be reached.
        """
        targets = self._targets(into)
        return self._label(self._hitting_probabilities(targets), state=self.states, into=self._names(targets))

    def absorption_times(self, into: Any = None) -> xr.DataArray:
        """From each ``state``, the mean time to enter a closed class, or any of the states ``into``.

        It is ``inf`` where that may never happen.
        """
        stops, reach = self._reachable_before(self._targets(into))
        stranded = ~reach[:, stops].any(axis=1)
        certain = ~reach[:, stranded].any(axis=1)
        among = certain & ~stops
        times = np.tile(np.where(stops, 0, np.inf), (len(self._matrix), 1))
        times[:, among] = self._expected_until_exit(among, np.ones((len(times), among.sum(), 1)))[..., 0]
        return self._label(times, state=self.states)


def _row_labels(matrix: Any) -> list[Any] | None:
    if isinstance(matrix, Mapping | pd.DataFrame):
        return list(matrix if isinstance(matrix, Mapping) else matrix.index)
    if isinstance(matrix, xr.DataArray) and matrix.ndim > 1 and matrix.dims[-2] in matrix.indexes:
        return list(matrix.indexes[matrix.dims[-2]])
    return None
