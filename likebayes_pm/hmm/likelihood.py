"""What a hidden Markov likelihood offers the inference routes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.graphs import current_values, substitute, unwrap
from likebayes_pm.core.protocols import (
    EMStep,
    Figures,
    HiddenStates,
    Maximum,
    NewData,
    Point,
    Resampling,
    SampleSpace,
)
from likebayes_pm.core.times import as_dates, as_times
from likebayes_pm.hmm.arrays import ModelArrays
from likebayes_pm.hmm.emissions.custom import CustomEmission
from likebayes_pm.hmm.fitting.finish import can_finish, finish
from likebayes_pm.hmm.fitting.starts import Starts
from likebayes_pm.hmm.fitting.variables import Fitting
from likebayes_pm.hmm.per_step import read_covariates, read_path, read_per_step, repeated_index
from likebayes_pm.hmm.series import (
    Reading,
    Series,
    is_table,
    match_variables,
    read_numbers,
    read_symbols,
    with_nan,
)
from likebayes_pm.inference.model.data_signature import measures
from likebayes_pm.markov.chain import Chain, ContinuousChain
from likebayes_pm.markov.forward.hidden_chain import HiddenChain, mean_chain
from likebayes_pm.markov.forward.ops import as_leave_one_out

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DRAWS = 500
"""How many draws of a posterior a decoding uses, unless it is told."""


class HiddenMarkovLikelihood(EMStep, Resampling, HiddenStates, Figures):
    unit = "time step"
    independent = False
    prefers_em = True

    @cached_property
    def likelihood(self) -> ModelArrays:
        return ModelArrays(self)

    def dim(self, name: str) -> str:
        """The full name of one of the factory's dimensions, or the user's own name for the steps."""
        dims = self.model.named_vars_to_dims.get(self.rv.name) or (None,)
        return (name == "step" and dims[0]) or self.named(name)

    def labels(self, dim: str) -> list[Any]:
        labels = list(
            self.model.coords.get(self.dim("state" if dim == "symbol" and self.is_path else dim)) or ()
        )
        states = self.likelihood.emission.states
        return list(range(states)) if dim == "state" and len(labels) != states else labels

    @property
    def is_path(self) -> bool:
        """Whether this is the known path of a supervised model, rather than its observations."""
        return self.rv.name == self.named("path") and self.likelihood.variable("observed_path") is not None

    @property
    def reading(self) -> tuple[Reading, dict[str, Any]]:
        """How the factory read its data, and those of its arguments for each step that suit other data too."""
        return getattr(self.observed.tag, "reading", (Reading(), {}))

    def by_step(self, values: NDArray, dims: Sequence[str], name: str) -> xr.DataArray:
        """Label an array over the steps, noting each step's sequence if there are several."""
        coords: dict[str, Any] = {self.dim(dim): found for dim in dims if (found := self.labels(dim))}
        names, starts = self.labels("sequence"), self.likelihood.variable("sequence_start")
        if len(names) > 1 and starts is not None:
            lengths = np.diff(current_values([starts])[0], append=len(self.value))
            coords[self.dim("sequence")] = self.dim("step"), np.repeat(names, lengths)
        if (recorded := self.likelihood.variable("step_index")) is not None:
            [index], like = current_values([recorded]), recorded.tag.index
            if len(index) == len(self.value) and not np.isnan(index).all():
                whole = like.dtype.kind in "iu" and (index % 1 == 0).all()
                index = (
                    as_dates(index) if like.dtype.kind == "M" else index.astype(np.int64) if whole else index
                )
                taken = like.name is None or like.name in ("step", "state", "sequence", "draw")
                coords[self.dim("index" if taken else str(like.name))] = self.dim("step"), index
        return xr.DataArray(values, coords, [d if d == "draw" else self.dim(d) for d in dims], name)

    def state_labels(self, path: NDArray) -> NDArray:
        labels = self.labels("state")
        return path if labels == list(range(len(labels))) else np.array(labels)[path]

    # Units and data

    def pointwise(self) -> Variable:
        return as_leave_one_out(self.rv.owner.op.log_density(self.observed, *self.inputs))

    def multiplicities(self) -> NDArray:
        return self.likelihood.seen.astype(np.int64)

    def sample_space(self) -> SampleSpace:
        emission, values = self.likelihood.emission, self.value[self.likelihood.seen]
        symbols = (emission.name == "categorical" and self.labels("symbol")) or None
        return SampleSpace(
            values,
            emission.discrete,
            labels=None if symbols is None else list(map(str, symbols)),
            measures=self._measures(values),
        )

    def _measures(self, values: NDArray) -> NDArray | None:
        """Which values a user's own emission gives a point mass. The first state stands for all."""
        likelihood, emission = self.likelihood, self.likelihood.emission
        if not isinstance(emission, CustomEmission) or emission.discrete:
            return None
        at = {name: likelihood.variables[name].ravel()[0] for name in emission.names}
        for name, known in likelihood.known.items():
            at[name] = known[likelihood.seen].reshape(-1, *[1] * emission.columns)
        if not emission.is_density:
            return measures(self.model, emission.function(**at), values)

        def logp(value: Variable, *given: Variable) -> Variable:
            return emission.function(value, **dict(zip(at, given, strict=True)))

        return measures(self.model, pm.CustomDist.dist(*at.values(), logp=logp), values)

    def statistics(self, data: NDArray) -> dict[str, float]:
        """Summaries of the steps that were observed, including how much each resembles the next."""
        values = np.where(np.isnan(with_nan(self.value)), np.nan, data).reshape(len(data), -1)
        linked = self.likelihood.steps.moves[1:] >= 0
        found: dict[str, float] = {}
        for name, column in zip(self.labels("variable") or [""] * values.shape[1], values.T, strict=True):
            seen = column[~np.isnan(column)]
            pairs = np.stack([column[:-1], column[1:]])[:, linked & ~np.isnan(column[:-1] + column[1:])]
            if self.likelihood.emission.name == "categorical":
                symbols = enumerate(self.labels("symbol")[:4])
                own = {f"share of {symbol}": np.mean(seen == code) for code, symbol in symbols}
                own |= {"share of repeats": np.mean(pairs[0] == pairs[1])} if pairs.size else {}
            else:
                own = {"mean": seen.mean(), "sd": seen.std(), "minimum": seen.min(), "maximum": seen.max()}
                if pairs.size:
                    own["lag-1 autocorrelation"] = (pairs - seen.mean()).prod(axis=0).mean() / (
                        seen.var() or 1
                    )
            found |= {f"{key} of {name}".removesuffix(" of "): float(value) for key, value in own.items()}
        return found

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray:
        """Simulated data sets with the gaps of the real one."""
        likelihood = self.likelihood
        [estimate] = likelihood.estimates(point, 1)
        inputs = [estimate["initial"], estimate["transition"], likelihood.steps.moves]
        inputs += [*likelihood.own(estimate).values(), *likelihood.known.values()]
        draws = np.array([self.rv.owner.op.simulate(rng, *inputs) for _ in range(count)])
        return np.where(np.isnan(with_nan(self.value)), self.value, draws)

    def new_data(self, data: Any, **more: Any) -> NewData:
        """Read other data as the factory did. Its column names and constant trials or exposure carry over."""
        likelihood, emission = self.likelihood, self.likelihood.emission
        if self.is_path:
            return NewData({})  # the observations bring it along
        if likelihood.variable("sequence_start") is None:
            return super().new_data(data, **more)
        reading, before = self.reading
        if not is_table(data):
            reading = Reading(missing=reading.missing)
            before = {
                name: value for name, value in before.items() if isinstance(value, int | float | np.number)
            }
        elif np.ndim(reading.index):
            reading = replace(reading, index=None)
        reading = replace(
            reading, **{key: more.pop(key) for key in ("column", "by", "index", "missing") if key in more}
        )
        if "positions" in more:
            reading = replace(
                reading, positions=more["positions"] if isinstance(more["positions"], str) else None
            )
        if emission.name == "categorical":
            series = read_symbols(data, replace(reading, symbols=self.labels("symbol")))
        else:
            series = read_numbers(
                data, reading, discrete=emission.discrete, rows=emission.name == "multivariate_normal"
            )
        values = {
            "observed_values": match_variables(series, self.labels("variable") or None),
            "sequence_start": series.starts,
        }
        values |= self.step_data(series, before | more.pop("per_step", {}) | more)
        if likelihood.variable("step_index") is not None:
            index = repeated_index(series)
            values["step_index"] = np.full(len(series.values), np.nan) if index is None else index
        old = self.labels("sequence")
        dims = [
            self.model.named_vars_to_dims.get(v.name, ())
            for v in self.model.named_vars.values()
            if v.name != self.dim("sequence_start")
        ]
        if series.names != old and any(self.dim("sequence") in d for d in dims):
            raise InputError(
                f"The data has the sequences {listing(series.names)}, but the model has parameters for "
                f"{listing(old)}. Give the same sequences in the same order, or build a new model."
            )
        coords: dict[str, Sequence[Any]] = {self.dim("sequence"): series.names}
        if series.labels is not None or self.labels("step"):
            coords[self.dim("step")] = series.labels or range(len(series.values))
        return NewData({self.dim(name): value for name, value in values.items()}, coords)

    def step_data(self, series: Series, given: dict[str, Any]) -> dict[str, NDArray]:
        """The values of the model's data that accompany each step of ``series``."""
        optional = {"positions": "positions", "covariates": "covariates", "path": "observed_path"}
        needed = [*self.likelihood.emission.known]
        needed += [key for key, name in optional.items() if self.likelihood.variable(name) is not None]
        if set(given) != set(needed):
            raise InputError(
                f"For each step this model needs {listing(needed)}, but was given {listing(given)}. "
                "Pass the same keywords as to hidden_markov."
            )
        values = read_per_step(series, {k: v for k, v in given.items() if k not in ("covariates", "path")})
        if "covariates" in given:
            values["covariates"] = read_covariates(series, given["covariates"], self.labels("covariate"))[0]
        if "path" in given:
            values["observed_path"] = read_path(series, given["path"], self.labels("state"))
        return values

    # Optimisation

    @cached_property
    def _fitting(self) -> Fitting:
        return Fitting(self.likelihood)

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        return Starts(self._fitting).find(rng, count) if self.likelihood.seen.any() else []

    def why_no_maximum(self) -> str | None:
        return Starts(self._fitting).why_no_maximum()

    def em_step(self) -> Callable[[Point], tuple[float, Point]] | None:
        return None if self._fitting.exact is None else self._fitting.step

    def em_finish(self) -> Callable[[Point], Maximum | Point] | None:
        return partial(finish, self._fitting) if can_finish(self._fitting) else None

    # Hidden states

    def hidden_states(self) -> int | None:
        return self.likelihood.emission.states if self.likelihood.variable("observed_path") is None else None

    def state_dims(self) -> tuple[str, ...]:
        dims = self.dim("state"), self.dim("next_state")
        return dims if self.hidden_states() and all(dim in self.model.coords for dim in dims) else ()

    def chains(self, result: Any, draws: int) -> Iterable[HiddenChain]:
        return self.likelihood.chains(result, whole_number(draws, "draws"))

    def averaged(self, tables: Iterable[NDArray], name: str) -> xr.DataArray:
        tables = iter(tables)
        total, count = next(tables), 1
        for table in tables:
            total += table
            count += 1
        return self.by_step(total / count if count > 1 else total, ("step", "state"), name)

    def state_probabilities(self, result: Any, draws: int = DRAWS) -> xr.DataArray:  # type: ignore[override]
        """P(state | all the data) at each step, averaged over ``draws`` draws of a posterior."""
        return self.averaged((chain.smoothed() for chain in self.chains(result, draws)), "state_probability")

    def viterbi(self, result: Any, draws: int = DRAWS) -> xr.DataArray:  # type: ignore[override]
        """The most probable path; its log probability jointly with the data is ``attrs["log_joint"]``.

        Under a posterior it is the path with the greatest expected log probability. The coordinate
        ``support`` then gives the share of draws whose own best path agrees at each step.
        """
        likelihood, support = self.likelihood, {}
        if likelihood.count(result, whole_number(draws, "draws")) == 1:
            [estimate] = likelihood.estimates(result, 1)
            path, log_joint = likelihood.viterbi(estimate)
        else:
            path, log_joint, share = _consensus(self.chains(result, draws))
            support["support"] = self.dim("step"), share
        found = self.by_step(self.state_labels(path), ("step",), "viterbi_path")
        found.coords.update(support)
        found.attrs["log_joint"] = log_joint
        return found

    def chain(self, result: Any, covariates: Mapping[Any, Any] | None = None) -> Chain | ContinuousChain:
        """The hidden chain, for `fitted_chain`. A covariate left out is at its mean."""
        named, variables = self.likelihood.variable, self.likelihood.variables
        matrices, continuous = variables["transition"], named("positions") is not None
        if continuous or named("covariates") is not None:
            [matrices] = substitute([matrices], self._one_step_each(covariates or {}))
        if continuous:
            matrices = unwrap(matrices).owner.inputs[0]  # the rates, before their exponential
        initial, matrix = self.at(result, [variables["initial"], matrices])
        if matrix[0].size != matrix.shape[-1] ** 2:
            raise ModelError(
                f"{self.rv.name} has no single transition matrix. Make a Chain from the one you want."
            )
        start, kind = (
            initial[:, 0] if initial.shape[1] == 1 else None,
            ContinuousChain if continuous else Chain,
        )
        return kind.from_draws(start, matrix.reshape(-1, *matrix.shape[-2:]), self.labels("state"), result)

    def _one_step_each(self, covariates: Mapping[Any, Any]) -> dict[Variable, Variable]:
        """Stand-ins for the model's data, in which each sequence is one step with these covariates."""
        named, names, count = self.likelihood.variable, self.labels("covariate"), len(self.labels("sequence"))
        if unknown := [name for name in covariates if name not in names]:
            raise InputError(f"covariates has {listing(unknown)}. The model's are {listing(names)}.")
        values = {self.model.dim_lengths[self.dim("step")]: count, named("sequence_start"): np.arange(count)}
        if named("positions") is not None:
            values[named("positions")] = np.zeros(count)
        if names:
            row = np.array(current_values([named("covariate_centre")])[0])
            for name, given in covariates.items():
                if (value := as_times(given, f"covariates[{name!r}]")).ndim:
                    raise InputError(f"covariates[{name!r}] is {given!r}. Give one number.")
                row[names.index(name)] = value
            values[named("covariates")] = np.tile(row, (count, 1))
        return {old: pt.constant(new, dtype=old.dtype) for old, new in values.items()}

    def figures(self, result: Any) -> dict[str, "Figure"]:
        from likebayes_pm.hmm.plots import draw_states
        from likebayes_pm.markov.plots import plot_transitions

        if self.is_path:
            return {}
        pictures = {"The series and its hidden states": draw_states(self, result)}
        if self.likelihood.emission.states > 1:
            try:
                pictures["Transitions between hidden states"] = plot_transitions(self.chain(result))
            except ModelError:
                return pictures
        return pictures


def _consensus(chains: Iterable[HiddenChain]) -> tuple[NDArray, float, NDArray]:
    """The path with the greatest mean log probability; that mean; and how often each chain's own agrees."""
    votes: Any = 0

    def vote(chain: HiddenChain) -> HiddenChain:
        nonlocal votes
        votes += chain.viterbi()[0][:, None] == np.arange(chain.initial.shape[1])
        return chain

    path, log_joint = mean_chain(map(vote, chains)).viterbi()
    return path, log_joint, votes[np.arange(len(path)), path] / votes[0].sum()
