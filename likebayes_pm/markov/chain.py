"""Markov chains with known probabilities or rates, or with a posterior over them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from scipy.linalg import expm

from likebayes_pm.core.checks import as_counts, refuse_entries, whole_number
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.factory.supports import NONNEGATIVE, SIMPLEX
from likebayes_pm.core.likelihoods import find_likelihood
from likebayes_pm.core.options import checked, route
from likebayes_pm.core.protocols import Likelihood
from likebayes_pm.core.seeds import RandomSeed, generator
from likebayes_pm.core.times import as_durations, as_times
from likebayes_pm.markov.chain_analysis import ChainAnalysis
from likebayes_pm.markov.forward.hidden_chain import draw_from_rows, simulate_path
from likebayes_pm.markov.matrices.ops import MatrixExponential

MAX_SIMULATED = 10**8
_ENTRIES_AT_ONCE = 2**22
_MAX_UNIFORMISED_STATES = 512  # the series for more would hold gigabytes of powers
_DIAGONAL_TOLERANCE = 1e-2  # relative; published rate matrices are rounded


def _one_axis(values: NDArray, what: str) -> NDArray:
    if values.ndim > 1 or not values.size:
        raise InputError(f"{what} has shape {values.shape}. Give a number or a list of numbers.")
    return values


def lengths_of_time(values: Any, what: str) -> NDArray:
    """One length of time or a list of them."""
    return _one_axis(NONNEGATIVE.check(as_durations(values, what), what), what)


def refuse_long_simulation(size: float, what: str) -> None:
    if size > MAX_SIMULATED:
        raise InputError(f"That is about {size:.3g} {what}; the limit is {MAX_SIMULATED:,}. Simulate fewer.")


class Chain(ChainAnalysis):
    """A discrete-time Markov chain to ask questions of. `fitted_chain` makes one from a fit or a posterior.

    Parameters
    ----------
    transition : (state, state) array, DataFrame, DataArray or mapping of mappings
        From row to column; rows sum to one. A DataArray may also have ``chain`` and ``draw`` dimensions.
    initial : state or (state,) probabilities, optional
        Where the chain starts.
    states : sequence, optional
        The labels, if ``transition`` has none. By default 0, 1, 2 and so on.
    """

    def __init__(self, transition: Any, initial: Any = None, states: Sequence[Any] | None = None) -> None:
        super().__init__(transition, initial, states)

    def _checked(self, matrix: NDArray, labels: Any) -> NDArray:
        return SIMPLEX.check(matrix, "transition", labels)

    def _power(self, steps: int) -> NDArray:
        """By squaring, with the rows rescaled so that rounding cannot build up over many steps."""
        power, square = np.broadcast_to(np.eye(len(self.states)), self._matrix.shape), self._matrix
        while steps:
            if steps % 2:
                power = power @ square
            if steps := steps // 2:
                square = square @ square
                square /= square.sum(axis=-1, keepdims=True)
        return power

    def transition(self, steps: Any = 1) -> xr.DataArray:
        """The probability of ``next_state`` after ``steps`` steps from ``state``; a list adds ``step``."""
        steps = _one_axis(as_counts(steps, "steps"), "steps")
        self._check_size(steps.size)
        powers = np.stack([self._power(int(n)) for n in steps.flat], axis=1)
        return self._label(powers, step=steps, state=self.states, next_state=self.states)

    def distribution(self, steps: Any, start: Any = None) -> xr.DataArray:
        """The distribution after ``steps`` steps from ``start``: a state, probabilities, or ``initial``."""
        steps = _one_axis(as_counts(steps, "steps"), "steps")
        now, reached, found = self._start(start)[:, None], 0, {}
        for n in np.unique(steps):
            if n - reached > len(self.states):
                now = now @ self._power(int(n - reached))
            else:
                for _ in range(n - reached):
                    now = now @ self._matrix
            found[n], reached = now, n
        return self._label(np.hstack([found[n] for n in steps.flat]), step=steps, state=self.states)

    @checked
    def path_probability(self, path: Any, start: Any = None, *, log: bool = False) -> xr.DataArray:
        """The probability of a sequence of states, such as ``"DDHHD"``.

        Its first state is drawn from ``start`` or ``initial``; with neither, it is taken as given.
        """
        codes, k = self._codes(path, "path"), len(self.states)
        cells, counts = np.unique(codes[:-1] * k + codes[1:], return_counts=True)
        with np.errstate(divide="ignore"):
            total = np.log(self._matrix[:, cells // k, cells % k]) @ counts
        return self._path_probability(total, codes[0], start, log)

    def simulate(
        self, length: int, count: int = 1, start: Any = None, random_seed: RandomSeed = None
    ) -> NDArray:
        """``count`` rows of ``length`` states. Under a posterior each row follows a draw of its own."""
        refuse_long_simulation(whole_number(length, "length") * whole_number(count, "count"), "states")
        rng, initial = generator(random_seed), self._start(start)
        moves = np.where(np.arange(length) == 0, -1, 0)
        draws = rng.integers(len(initial), size=count)
        paths = [simulate_path(rng, initial[[draw]], self._matrix[[draw]], moves) for draw in draws]
        return np.array(self.states)[np.array(paths)]


class ContinuousChain(ChainAnalysis):
    """A continuous-time Markov chain to ask questions of. `fitted_chain` makes one from a `ctmc`.

    Parameters
    ----------
    rates : (state, state) array, DataFrame, DataArray or mapping of mappings
        The rate of each move, from row to column. The diagonal is 0, or minus the sum of the rest of its row.
    initial, states
        As for `Chain`.
    """

    _argument = "rates"

    def __init__(self, rates: Any, initial: Any = None, states: Sequence[Any] | None = None) -> None:
        super().__init__(rates, initial, states)

    def _checked(self, matrix: NDArray, labels: Any) -> NDArray:
        return rate_matrix(matrix, labels)

    def _period(self, members: NDArray) -> int:
        return 1

    @property
    def rates(self) -> xr.DataArray:
        """The rate matrix Q, whose rows sum to zero."""
        return self._label(self._matrix, state=self.states, next_state=self.states)

    def _exponentials(self, times: NDArray) -> NDArray:
        count, k = self._matrix.shape[:2]
        self._check_size(times.size)
        if k > _MAX_UNIFORMISED_STATES:
            return expm(self._matrix[:, None] * times.reshape(-1, 1, 1)).clip(0, 1)
        group = np.repeat(np.arange(count), times.size)
        return MatrixExponential().run(self._matrix, group, np.tile(times, count))[0].reshape(count, -1, k, k)

    def transition(self, time: Any) -> xr.DataArray:
        """P(t) = exp(Qt), the probability of ``next_state`` a ``time`` after ``state``; one or many."""
        time = lengths_of_time(time, "time")
        return self._label(self._exponentials(time), time=time, state=self.states, next_state=self.states)

    def distribution(self, time: Any, start: Any = None) -> xr.DataArray:
        """The distribution a ``time`` after ``start``: a state, probabilities, or ``initial``."""
        time, initial = lengths_of_time(time, "time"), self._start(start)[:, None, None]
        step = max(1, _ENTRIES_AT_ONCE // self._matrix.size)  # times, which share most of their work
        shares = [initial @ self._exponentials(time.flat[i : i + step]) for i in range(0, time.size, step)]
        return self._label(np.hstack(shares), time=time, state=self.states)

    @checked
    def path_probability(
        self, path: Any, times: Any, start: Any = None, *, log: bool = False
    ) -> xr.DataArray:
        """The probability of finding the states of ``path`` at ``times``, whatever happens in between.

        The first state is drawn from ``start`` or ``initial``; with neither, it is taken as given.
        """
        codes, gaps = self._codes(path, "path"), _gaps(times)
        if len(codes) != len(gaps) + 1:
            raise InputError(
                f"path has {len(codes)} states and times {len(gaps) + 1}. Give one time a state."
            )
        total = np.zeros(len(self._matrix))
        with np.errstate(divide="ignore"):
            for before, after, gap in zip(codes[:-1], codes[1:], gaps, strict=True):
                total += np.log(self._exponentials(gap)[:, 0, before, after])
        return self._path_probability(total, codes[0], start, log)

    def simulate(
        self, time: Any, count: int = 1, start: Any = None, random_seed: RandomSeed = None
    ) -> pd.DataFrame:
        """Histories of ``count`` subjects, as the columns ``subject``, ``time`` and ``state``.

        With one ``time``, the rows are the start and every jump until then. With a list they are visits at
        those times, which `ctmc` can read. Under a posterior each subject follows a draw of its own.
        """
        rng, initial = generator(random_seed), self._start(start)
        draws = rng.integers(len(initial), size=whole_number(count, "count", maximum=MAX_SIMULATED))
        if np.ndim(time) == 0:
            subject, time, codes = self._jumps(rng, initial, draws, float(lengths_of_time(time, "time")))
        else:
            gaps = _gaps(time)
            refuse_long_simulation(count * (len(gaps) + 1), "visits")
            paths = np.empty((count, len(gaps) + 1), np.int64)
            for draw in np.unique(draws):
                [steps] = MatrixExponential().run(self._matrix[[draw]], np.zeros(len(gaps)), gaps)
                moves = np.tile(np.arange(-1, len(gaps)), (draws == draw).sum())
                path = simulate_path(rng, initial[[draw]], steps, moves)
                paths[draws == draw] = path.reshape(-1, len(gaps) + 1)
            subject, time, codes = np.arange(count).repeat(len(gaps) + 1), np.tile(time, count), paths.ravel()
        return pd.DataFrame({"subject": subject, "time": time, "state": np.array(self.states)[codes]})

    def _jumps(self, rng: np.random.Generator, initial: NDArray, draws: NDArray, end: float) -> list[NDArray]:
        """Gillespie's algorithm, one jump of every unfinished subject at a time."""
        leaving = self._moves.sum(axis=-1)
        refuse_long_simulation(end * leaving.max(axis=1)[draws].sum(), "jumps")
        who, when, where = np.arange(len(draws)), np.zeros(len(draws)), draw_from_rows(rng, initial[draws])
        rounds = []
        while len(who):
            rounds.append((who, when, where))
            with np.errstate(divide="ignore"):
                when = when + rng.standard_exponential(len(who)) / leaving[draws[who], where]
            who, when, where = (column[when <= end] for column in (who, when, where))
            where = draw_from_rows(rng, self._moves[draws[who], where])
        columns = [np.concatenate(column) for column in zip(*rounds, strict=True)]
        return [column[np.argsort(columns[0], kind="stable")] for column in columns]


def _gaps(times: Any) -> NDArray:
    times = np.atleast_1d(_one_axis(as_times(times, "times"), "times"))
    refuse_entries(np.diff(times, prepend=-np.inf) < 0, times, "times", "Put the times in increasing order.")
    return np.diff(times)


def rate_matrix(matrix: NDArray, labels: Any) -> NDArray:
    """Check a user's rate matrix, and fill in its diagonal."""
    diagonal = np.eye(matrix.shape[-1], dtype=bool)
    moves = NONNEGATIVE.check(matrix * ~diagonal, "rates", labels)
    filled = moves - diagonal * moves.sum(axis=-1, keepdims=True)
    rule = "A diagonal entry must be 0, or minus the sum of the rest of its row."
    wrong = (matrix != 0) & ~np.isclose(matrix, filled, rtol=_DIAGONAL_TOLERANCE, atol=0)
    refuse_entries(wrong, matrix, "rates", rule, labels)
    return filled


class ChainLikelihood(Likelihood):
    """A likelihood that contains a Markov chain, seen or hidden, for `fitted_chain` to find."""

    def chain(self, result: Any) -> Chain | ContinuousChain:
        """The chain at a fit or at each draw of a posterior, with any covariates at their means."""
        raise NotImplementedError

    def covariate_names(self) -> list[Any]:
        return self.labels("covariate")

    def chain_at(self, result: Any, covariates: Mapping[Any, Any]) -> Chain | ContinuousChain:
        """The chain at these values of some of the covariates. Only a family with covariates needs this."""
        raise NotImplementedError


@route
def fitted_chain(
    model: pm.Model,
    result: Any = None,
    *,
    name: str | None = None,
    covariates: Mapping[Any, Any] | None = None,
) -> Any:
    """The `Chain` or `ContinuousChain` inside a model, at a fit or at each draw of a posterior.

    Parameters
    ----------
    model
        From `markov_chain`, `ctmc` or `hidden_markov`. A chain of order 2 or more comes back as a
        first-order chain whose states are k-mers, and a hidden chain with ``positions`` as a continuous one.
    result
        Not needed if every parameter is fixed. A posterior is thinned evenly to 256 MB of matrices.
    name
        The factory's ``name``, if the model has several chains.
    covariates
        The value of each covariate; one left out is at its mean.

    Returns
    -------
    Chain or ContinuousChain
        It gives the stationary distribution, absorption times and more; under a posterior, for each draw.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.markov_chain("HHHHDDHHHDHHHHHDDDH", states=["H", "D"])
    >>> chain = lb.fitted_chain(model, lb.fit_ml(model))
    >>> chain.stationary().to_series().round(2).to_dict()
    {'H': 0.67, 'D': 0.33}
    """
    found = find_likelihood(model, ChainLikelihood, name, "Markov chain")
    if covariates is None:
        return found.chain(result)
    if not isinstance(covariates, Mapping | pd.Series):
        raise InputError(f"covariates is {covariates!r}. Give each value by name, as in {{'age': 50}}.")
    if not (names := found.covariate_names()):
        raise InputError("The model has no covariates. Leave covariates= out.")
    covariates = dict(covariates)
    if unknown := [name for name in covariates if name not in names]:
        raise InputError(f"covariates has {listing(unknown)}. The model's are {listing(names)}.")
    return found.chain_at(result, covariates)
