"""What the inference routes can ask of a continuous-time chain seen at visits."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.draws import dims_of
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.graphs import current_values, unwrap
from likebayes_pm.core.protocols import Figures, NewData, Point, SampleSpace, StartingValues
from likebayes_pm.core.times import as_dates
from likebayes_pm.markov.allowed_moves import free_blocks
from likebayes_pm.markov.chain import ChainLikelihood, ContinuousChain
from likebayes_pm.markov.chain_analysis import max_draws_for
from likebayes_pm.markov.ctmc.distribution import RateMatrices, hidden_chain
from likebayes_pm.markov.ctmc.visits import VisitColumns, Visits, intervals
from likebayes_pm.markov.forward.hidden_chain import HiddenChain, mean_chain
from likebayes_pm.markov.forward.ops import as_leave_one_out
from likebayes_pm.markov.segments import DecodedPath, SegmentedStates, StepPlaces

_DRAWS = 200  # of a posterior, for decoding
_MAX_CHECKED_STATES = 5
_START_SCATTER = 0.3  # the sd of the log rates among further starts
_START_ERROR = 0.3  # about how often a state is misclassified at the start


class PanelLikelihood(ChainLikelihood, StartingValues, Figures):
    """The unit is the subject; or the visit, if there is just one subject."""

    unit = "subject"

    def __init__(self, model: Any, rv: Variable) -> None:
        super().__init__(model, rv)
        self.group, self.exact = current_values([self.parameters.group, self.parameters.exact])
        self._columns = getattr(unwrap(self.parameters.schedule).tag, "columns", None)
        self.subject_of = np.cumsum(self.group < 0) - 1
        if self.subject_of[-1] == 0:
            self.unit, self.independent = "visit", False

    @cached_property
    def states(self) -> list[Any]:
        return self.labels("state") or list(range(len(self.exact)))

    @property
    def columns(self) -> VisitColumns:
        if self._columns is None:
            raise ModelError(f"{self.rv.name} was not built by ctmc, so it has no columns to read by.")
        return self._columns

    @property
    def rate_inputs(self) -> list[Variable] | None:
        """The rates, effects, covariate patterns and moves, if the rate matrices are made from those."""
        rates = unwrap(self.parameters.rates)
        return rates.owner.inputs if isinstance(rates.owner_op, RateMatrices) else None

    def visit_terms(self, terms: Variable) -> Variable:
        """Each visit's log probability given the others. A step's term is the nearest to that here."""
        return terms

    def pointwise(self) -> Variable:
        terms = self.rv.owner.op.log_density(self.observed, *self.inputs)
        if not self.independent:
            return self.visit_terms(terms)
        subject_of = pt.cumsum((self.parameters.group < 0).astype("int64")) - 1
        return pt.zeros((subject_of[-1] + 1,))[subject_of].inc(terms)

    def pointwise_dims(self, ndim: int) -> tuple[str, ...]:
        return (self.named("subject"),) if self.independent else super().pointwise_dims(ndim)

    def conditional(self) -> bool:
        """Whether each subject's first state is taken as given."""
        return True

    def multiplicities(self) -> NDArray:
        counted = np.bincount(self.subject_of) > 1 if self.independent else self.group >= 0
        return (counted | (not self.conditional())).astype(np.int64)

    def record_names(self) -> list[str]:
        """What each code in the data means."""
        return list(map(str, self.states))

    def sample_space(self) -> SampleSpace:
        given = ["each subject's first state"] if self.conditional() else []
        given += [f"exactly timed entry to {self.states[state]}" for state in np.flatnonzero(self.exact)]
        ranks = np.argsort(np.argsort(self.record_names()))
        visits = np.column_stack([self.subject_of, self.value[:, 1], ranks[self.value[:, 0].astype(int)]])
        return SampleSpace(visits, discrete=not self.exact.any(), given=" and ".join(given))

    def statistics(self, data: NDArray) -> dict[str, float]:
        if self.exact.any():
            return self._shares_changed(data)
        states, last = data[:, 0], np.roll(self.group < 0, -1)
        found = {"changes of state": (np.diff(states) != 0)[~last[:-1]].sum()}
        if self.independent:
            for code, label in enumerate(self.states[:_MAX_CHECKED_STATES]):
                found[f"share last seen in {label}"] = np.mean(states[last] == code)
        return found

    def _shares_changed(self, data: NDArray) -> dict[str, float]:
        """For each state, how often the next visit finds another, where neither visit is an exactly timed arrival.

        Visits end with such an arrival, as with a death. So a simulation on the same schedule has less time in
        which to arrive, and even under the true model its totals would fall short of the data's.
        """
        visit, before, after, _ = intervals(data, self.group)
        arrivals = np.flatnonzero(self.exact)
        kept = ~np.isin(after, arrivals) & ~np.isin(self.value[visit, 0], arrivals)
        found = {}
        for code in np.flatnonzero(~self.exact)[:_MAX_CHECKED_STATES]:
            changed = after[kept & (before == code)] != code
            found[f"share of changes after {self.states[code]}"] = changed.mean() if len(changed) else np.nan
        return found

    def design_values(self, visits: Visits) -> dict[str, NDArray]:
        values = {
            self.data_name(self.observed): visits.values,
            self.data_name(self.parameters.group): visits.group,
        }
        if visits.patterns.size:
            values[self.named("covariate_patterns")] = visits.patterns
        return values

    def new_data(self, data: Any, **more: Any) -> NewData:
        if more:
            raise InputError(f"New visits are read as the first were. Leave out {', '.join(more)}.")
        _, visits = self.columns.read(data)
        visit = dims_of(self.model, self.rv.name, 2)[0]
        coords = {visit: range(len(visits.group)), self.named("subject"): visits.subjects}
        return NewData(self.design_values(visits), coords)

    def crude_start(self) -> Point:
        """The rates as if every change had happened at a visit, and no effects."""
        if self.rate_inputs is None:
            return {}
        rates, effects, _, moves = self.rate_inputs
        [moves] = current_values([moves])
        _, before, after, gaps = intervals(self.value, self.group)
        certain = np.maximum(before, after) < len(moves)
        before, after, gaps = before[certain], after[certain], gaps[certain]
        if not gaps.any():
            return {}
        changes = np.full(moves.shape, 0.5)
        np.add.at(changes, (before, after), 1)
        spent = np.bincount(before, gaps, len(moves)) + gaps.mean()
        point = {}
        if (free := self.free(rates)) is not None:
            point[free.name] = (changes / spent[:, None])[moves >= 0][moves[moves >= 0].argsort()]
        if (free := self.free(effects)) is not None:
            point[free.name] = np.zeros((len(self.columns.covariates), moves.max() + 1))
        return point

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        start, rates = self.crude_start(), self.named("rates")
        points = [dict(start) for _ in range(count or 1)]
        if rates in start:
            for point in points[1:]:
                point[rates] = start[rates] * rng.lognormal(0, _START_SCATTER, len(start[rates]))
        return points

    def chain(self, result: Any) -> ContinuousChain:
        return self.chain_at(result, {})

    def covariate_names(self) -> list[Any]:
        return [] if self._columns is None else list(self._columns.levels)

    def chain_at(self, result: Any, covariates: Mapping[Any, Any]) -> ContinuousChain:
        matrices, max_draws = self.parameters.rates, max_draws_for(len(self.states))
        if self.rate_inputs is not None and self._columns is not None:
            rates, effects, _, moves = self.rate_inputs
            matrices = RateMatrices()(rates, effects, self.columns.pattern(covariates)[None], moves)
        if self.conditional():
            initial, [drawn] = None, self.at(result, [matrices], max_draws)
        else:
            initial, drawn = self.at(result, [self.parameters.initial[0], matrices], max_draws)
        return ContinuousChain.from_draws(initial, drawn[:, 0], self.states, result)

    def figures(self, result: Any) -> dict[str, Any]:
        from likebayes_pm.markov.plots import plot_occupancy, plot_transitions

        chain, times, first = self.chain(result), self.value[:, 1], self.group < 0
        longest = (times - times[first][self.subject_of]).max()
        seen = np.bincount(self.value[first, 0].astype(int), minlength=len(self.states))[: len(self.states)]
        start = seen / seen.sum() if seen.any() else None
        return {
            "Rates of the moves": plot_transitions(chain),
            "States over time since the first visit": plot_occupancy(chain, longest, start),
        }


class HiddenPanelLikelihood(PanelLikelihood, SegmentedStates):
    def conditional(self) -> bool:
        return (initial := self.constant(self.parameters.initial)) is not None and len(initial) > 1

    def record_names(self) -> list[str]:
        [censored] = current_values([self.parameters.censored])
        names = np.array(super().record_names())
        return [*names, *(" or ".join(sorted(names[meant])) for meant in censored)]

    def _with_exact_states(self, decoded: NDArray, by_state: NDArray) -> NDArray:
        """``decoded``, a row a visit, with the rows of ``by_state`` at the visits that record an exact state.

        The hidden state of such a visit is the one just before the arrival.
        """
        recorded = self.value[:, 0].astype(int)
        at = np.isin(recorded, np.flatnonzero(self.exact))
        decoded[at] = by_state[recorded[at]]
        return decoded

    def visit_terms(self, terms: Variable) -> Variable:
        return as_leave_one_out(terms)

    def design_values(self, visits: Visits) -> dict[str, NDArray]:
        return super().design_values(visits) | {self.data_name(self.parameters.known): visits.known}

    def crude_start(self) -> Point:
        """Errors start rare, which keeps each hidden state with its recorded name."""
        blocks, _ = free_blocks(self.model, self.parameters.misclassification) or ([], None)
        point, weights = super().crude_start(), np.eye(len(self.states)) + _START_ERROR / len(self.states)
        for variable, index in blocks:
            point[variable.name] = weights[index] / weights[index].sum(axis=-1, keepdims=True)
        return point

    def _chains(self, result: Any, draws: int) -> Iterator[HiddenChain]:
        own = self.parameters
        initial, steps, emission, rows, moves = hidden_chain(
            self.observed,
            own.rates,
            own.group,
            own.exact,
            own.misclassification,
            own.initial,
            own.known,
            own.censored,
        )
        rows, moves = current_values([rows, moves])
        _, group, gaps = steps.owner.inputs
        design = current_values([group, gaps])
        drawn = self.at(result, [initial, own.rates, pt.log(emission)], whole_number(draws, "draws"))
        for start, rates, log_emission in zip(*drawn, strict=True):
            yield HiddenChain(start, steps.owner.op.run(rates, *design)[0], log_emission, rows, moves)

    def _by_visit(self, values: NDArray, name: str) -> xr.DataArray:
        visit, state = dims_of(self.model, self.rv.name, 2)[0], self.named("state")
        subjects = np.array(self.labels("subject") or range(self.subject_of[-1] + 1))
        dated = self._columns is not None and self._columns.dated
        times = as_dates(self.value[:, 1]) if dated else self.value[:, 1]
        coords = {"subject": (visit, subjects[self.subject_of]), "time": (visit, times)}
        array = xr.DataArray(values, coords, (visit, state)[: values.ndim], name)
        return array if values.ndim == 1 else array.assign_coords({state: self.states})

    def _smoothed(self, result: Any, draws: int) -> Iterator[NDArray]:
        for chain in self._chains(result, draws):
            yield self._with_exact_states(chain.smoothed(), np.eye(len(self.states)))

    def _best_path(self, result: Any, draws: int) -> NDArray:
        path, _ = mean_chain(self._chains(result, draws)).viterbi()
        return self._with_exact_states(path, np.arange(len(self.states)))

    def step_places(self) -> StepPlaces:
        """A run lasts from its first visit to its last."""
        visits, starts = self._by_visit(self.subject_of, "subject_number"), np.flatnonzero(self.group < 0)
        times = visits["time"].values
        return StepPlaces(starts, {"subject": visits["subject"].values[starts]}, times, times)

    def decoded_path(self, result: Any, draws: int | None) -> DecodedPath:
        draws = _DRAWS if draws is None else draws
        return DecodedPath(list(self.states), self._best_path(result, draws), self._smoothed(result, draws))

    def state_probabilities(self, result: Any, draws: int = _DRAWS) -> xr.DataArray:  # type: ignore[override]
        total: Any = sum(self._smoothed(result, draws))
        return self._by_visit(total / total.sum(axis=1, keepdims=True), "probability")

    def viterbi(self, result: Any, draws: int = _DRAWS) -> xr.DataArray:  # type: ignore[override]
        """The most probable path; under a posterior, the one with the greatest expected log probability."""
        return self._by_visit(np.array(self.states)[self._best_path(result, draws)], "state")
