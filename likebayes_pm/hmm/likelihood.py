"""What a hidden Markov likelihood offers the inference routes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.graphs import current_values, substitute, unwrap
from likebayes_pm.core.protocols import (
    EMStep,
    Figures,
    Maximum,
    Measure,
    NewData,
    Point,
    Resampling,
    SampleSpace,
)
from likebayes_pm.core.times import as_times
from likebayes_pm.hmm.decoding import HiddenMarkovStates
from likebayes_pm.hmm.emissions.base import Emission
from likebayes_pm.hmm.emissions.by_column import ColumnEmissions
from likebayes_pm.hmm.emissions.custom import CustomEmission
from likebayes_pm.hmm.fitting.excerpts import Excerpts
from likebayes_pm.hmm.fitting.finish import can_finish, finish
from likebayes_pm.hmm.fitting.starts import Starts
from likebayes_pm.hmm.fitting.variables import FreeVariables
from likebayes_pm.hmm.observations import check_observations
from likebayes_pm.hmm.per_step import numeric_index, read_covariates, read_path, read_per_step
from likebayes_pm.hmm.places import read_ends
from likebayes_pm.hmm.series import (
    Reading,
    Series,
    is_table,
    match_variables,
    read_columns,
    read_numbers,
    read_symbols,
    with_nan,
)
from likebayes_pm.inference.model.data_signature import measures
from likebayes_pm.inference.optimise.em import from_one_start
from likebayes_pm.io.tracks import write_bed
from likebayes_pm.markov.chain import Chain, ChainLikelihood, ContinuousChain
from likebayes_pm.markov.forward.ops import as_leave_one_out
from likebayes_pm.markov.segments import StepPlaces, state_segments


class HiddenMarkovLikelihood(HiddenMarkovStates, ChainLikelihood, EMStep, Resampling, Figures):
    unit = "time step"
    independent = False
    prefers_em = True

    # Units and data

    def pointwise(self) -> Variable:
        return as_leave_one_out(self.rv.owner.op.log_density(self.observed, *self.inputs))

    def multiplicities(self) -> NDArray:
        return self.arrays.seen.astype(np.int64)

    def sequence_labels(self) -> NDArray:
        return np.repeat(self.labels("sequence") or range(len(self.sequence_starts)), self.sequence_lengths)

    def sequence_column(self) -> Any:
        return getattr(self.observed.tag, "by", None)

    def with_missing(self, units: NDArray) -> NDArray:
        value = self.value.copy()
        value[units] = np.nan if value.dtype.kind == "f" else -1
        return value

    def sample_space(self) -> SampleSpace:
        values = self.value[self.arrays.seen]
        symbols = list(map(str, self.labels("symbol"))) if self.emission.categorical else []
        return SampleSpace(
            values, self.emission.discrete, labels=symbols or None, measures=self._measures(values)
        )

    def _measures(self, values: NDArray) -> NDArray | None:
        """Which values have a point mass, and not a density."""
        if self.emission.discrete:
            return None
        if not isinstance(self.emission, ColumnEmissions):
            return self._measures_of("", self.emission, values)
        found = np.full(values.shape, Measure.DENSITY)
        for column, (prefix, part) in enumerate(self.emission.parts.items()):
            own = values[:, column]
            masses = self._measures_of(prefix, part, np.where(np.isnan(own), np.nanmax(own), own))
            found[:, column] = Measure.DENSITY if masses is None else masses
        return found

    def _measures_of(self, prefix: str, emission: Emission, values: NDArray) -> NDArray | None:
        """The same for one part. Under a user's own emission, the first state stands for all."""
        if not isinstance(emission, CustomEmission) or emission.discrete:
            masses = emission.point_masses(values)
            return np.where(masses, Measure.MASS, Measure.DENSITY) if masses.any() else None
        at = {name: self.arrays.variables[prefix + name].ravel()[0] for name in emission.names}
        for name in emission.known:
            known = self.arrays.known[name][self.arrays.seen]
            at[name] = known[:, None] if emission.columns else known
        if not emission.is_density:
            return measures(self.model, emission.function(**at), values)

        def logp(value: Variable, *given: Variable) -> Variable:
            return emission.function(value, **dict(zip(at, given, strict=True)))

        return measures(self.model, pm.CustomDist.dist(*at.values(), logp=logp), values)

    def statistics(self, data: NDArray) -> dict[str, float]:
        """Summaries of the steps that were observed, including how much each resembles the next."""
        values = np.where(np.isnan(with_nan(self.value)), np.nan, data).reshape(len(data), -1)
        linked = self.arrays.steps.moves[1:] >= 0
        found: dict[str, float] = {}
        names = self.labels("variable") or [""] * values.shape[1]
        for name, column, (prefix, part) in zip(names, values.T, cycle(self.emission.parts.items())):
            seen = column[~np.isnan(column)]
            pairs = np.stack([column[:-1], column[1:]])[:, linked & ~np.isnan(column[:-1] + column[1:])]
            if part.circular:
                own = {"mean cosine": np.cos(seen).mean(), "mean sine": np.sin(seen).mean()}
            elif part.categorical:
                symbols = enumerate(self.labels(f"{prefix}symbol")[:4])
                own = {f"share of {symbol}": np.mean(seen == code) for code, symbol in symbols}
                if pairs.size:
                    own["share of repeats"] = np.mean(pairs[0] == pairs[1])
            else:
                own = {"mean": seen.mean(), "sd": seen.std(), "minimum": seen.min(), "maximum": seen.max()}
                if pairs.size:
                    covariance = (pairs - seen.mean()).prod(axis=0).mean()
                    own["lag-1 autocorrelation"] = covariance / (seen.var() or 1)
            found |= {f"{key} of {name}".removesuffix(" of "): float(value) for key, value in own.items()}
        return found

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray:
        """Simulated data sets with the gaps of the real one."""
        [estimate] = self.arrays.estimates(point, 1)
        inputs = [estimate["initial"], estimate["transition"], self.arrays.steps.moves]
        inputs += [*self.emission.own(estimate).values(), *self.arrays.known.values()]
        draws = np.array([self.rv.owner.op.simulate(rng, *inputs) for _ in range(count)])
        return np.where(np.isnan(with_nan(self.value)), self.value, draws)

    def new_data(self, data: Any, **more: Any) -> NewData:
        """Read other data as the factory did. Its column names and constant trials or exposure carry over."""
        if self.is_path:
            return NewData({})  # the observations bring it along
        if self.arrays.variable("sequence_start") is None:
            return super().new_data(data, **more)
        series, per_step = self._read_like_the_factory(data, more)
        values = {
            "observed_values": match_variables(series, self.labels("variable") or None),
            "sequence_start": series.starts,
        }
        end = per_step.pop("end", None)
        values |= self.step_data(series, per_step)
        index, absent = numeric_index(series), np.full(len(series.values), np.nan)
        if self.arrays.variable("step_index") is not None:
            values["step_index"] = absent if index is None else index
        if self.arrays.variable("step_end") is not None:
            ends = read_ends(series, end, values.get("positions") if index is None else index)
            values["step_end"] = absent if ends is None else ends[1]
        elif end is not None:
            raise InputError("This model was built without end=. Leave it out, or build a new model.")
        if series.names != self.labels("sequence") and self._has_parameters_by_sequence():
            raise InputError(
                f"The data has the sequences {listing(series.names)}, but the model has parameters for "
                f"{listing(self.labels('sequence'))}. Give the same sequences in the same order, or build "
                "a new model."
            )
        coords: dict[str, Sequence[Any]] = {self.dim("sequence"): series.names}
        if series.labels is not None or self.labels("step"):
            coords[self.dim("step")] = series.labels or range(len(series.values))
        return NewData({self.dim(name): value for name, value in values.items()}, coords)

    def _read_like_the_factory(self, data: Any, more: dict[str, Any]) -> tuple[Series, dict[str, Any]]:
        """The series, and the arguments for each step: the factory's that still apply, and those in ``more``."""
        reading, kept = self.reading
        if not is_table(data):
            reading = Reading(missing=reading.missing)
            kept = {name: value for name, value in kept.items() if isinstance(value, int | float | np.number)}
        elif np.ndim(reading.index):
            reading = replace(reading, index=None)
        changes: dict[str, Any] = {
            key: more.pop(key) for key in ("column", "by", "index", "missing") if key in more
        }
        if "positions" in more:
            changes["positions"] = more["positions"] if isinstance(more["positions"], str) else None
        reading = replace(reading, **changes)
        if isinstance(self.emission, ColumnEmissions):
            columns = self.labels("variable")
            if "column" in changes:
                raise InputError(
                    f"This model's emission names its columns, {listing(columns)}. Rename yours."
                )
            parts = zip(columns, self.emission.parts.items(), strict=True)
            symbols = {
                column: self.labels(f"{prefix}symbol") for column, (prefix, part) in parts if part.categorical
            }
            series = read_columns(data, reading, columns, symbols)
        elif self.emission.categorical:
            series = read_symbols(data, replace(reading, symbols=self.labels("symbol")))
        else:
            series = read_numbers(
                data, reading, discrete=self.emission.discrete, rows=self.emission.multivariate
            )
        check_observations(series, self.emission)
        return series, kept | more.pop("per_step", {}) | more

    def _has_parameters_by_sequence(self) -> bool:
        dims = self.model.named_vars_to_dims
        return any(self.dim("sequence") in dims[name] for name in dims if name != self.dim("sequence_start"))

    def step_data(self, series: Series, given: dict[str, Any]) -> dict[str, NDArray]:
        """The values of the model's data that accompany each step of ``series``."""
        optional = {"positions": "positions", "covariates": "covariates", "path": "observed_path"}
        needed = [*self.emission.known]
        needed += [key for key, name in optional.items() if self.arrays.variable(name) is not None]
        if set(given) != set(needed):
            raise InputError(
                f"For each step this model needs {listing(needed)}, but was given {listing(given)}. "
                "Pass the same keywords as to hidden_markov."
            )
        numbers = {key: value for key, value in given.items() if key not in ("covariates", "path")}
        values = read_per_step(series, numbers, self.emission)
        if "covariates" in given:
            values["covariates"] = read_covariates(series, given["covariates"], self.labels("covariate"))[0]
        if "path" in given:
            values["observed_path"] = read_path(series, given["path"], self.labels("state"))
        return values

    # Optimisation

    @cached_property
    def _excerpts(self) -> Excerpts:
        return Excerpts(FreeVariables(self.arrays))

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        return Starts(self._excerpts).find(rng, count) if self.arrays.seen.any() else []

    def why_no_maximum(self) -> str | None:
        return Starts(self._excerpts).why_no_maximum()

    def em_step(self) -> Callable[[Point], tuple[float, Point]] | None:
        variables = self._excerpts.variables
        return None if variables.exact is None else variables.step

    def fit_by_em(self, rng: np.random.Generator, starts: int | Point | None) -> Maximum | list[Point] | None:
        if not can_finish(self._excerpts.variables):
            return None
        return from_one_start(self, partial(finish, self._excerpts), rng, starts)

    # The hidden chain

    def chain(self, result: Any) -> Chain | ContinuousChain:
        return self.chain_at(result, {})

    def chain_at(self, result: Any, covariates: Mapping[Any, Any]) -> Chain | ContinuousChain:

        named, variables = self.arrays.variable, self.arrays.variables
        matrices, continuous = variables["transition"], named("positions") is not None
        if continuous or named("covariates") is not None:
            [matrices] = substitute([matrices], self._one_step_each(covariates))
        if continuous:
            matrices = unwrap(matrices).owner.inputs[0]  # the rates, before their exponential
        initial, matrix = self.at(result, [variables["initial"], matrices])
        if matrix[0].size != matrix.shape[-1] ** 2:
            raise ModelError(
                f"{self.rv.name} has no single transition matrix. Make a Chain from the one you want."
            )
        start = initial[:, 0] if initial.shape[1] == 1 else None
        kind = ContinuousChain if continuous else Chain
        return kind.from_draws(start, matrix.reshape(-1, *matrix.shape[-2:]), self.labels("state"), result)

    def _one_step_each(self, covariates: Mapping[Any, Any]) -> dict[Variable, Variable]:
        """Stand-ins for the model's data, in which each sequence is one step with these covariates."""
        named, names, count = self.arrays.variable, self.labels("covariate"), len(self.labels("sequence"))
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

    def figures(self, result: Any) -> dict[str, Any]:
        from likebayes_pm.hmm.plots import draw_states
        from likebayes_pm.markov.plots import plot_transitions

        if self.is_path:
            return {}
        figures = {"The series and its hidden states": draw_states(self, result)}
        if self.emission.states > 1:
            with suppress(ModelError):  # each sequence may have a matrix of its own
                figures["Transitions between hidden states"] = plot_transitions(self.chain(result))
        return figures

    def files(self) -> dict[str, Callable[[Any, Path], None]]:
        """The segments as BED, if the steps have whole-number positions along named sequences."""
        on_a_genome = (
            self.sequence_names() and self.positions() and self.step_places().begin.dtype.kind in "iu"
        )
        if self.is_path or not on_a_genome or not _suits_bed(self.step_places(), self.labels("state")):
            return {}

        def write(analysis: Any, path: Path) -> None:
            segments = state_segments(self.model, analysis.posterior, name=self.rv.name)
            write_bed(segments, path, overwrite=True)

        return {"segments.bed": write}


def _suits_bed(places: StepPlaces, states: list[Any]) -> bool:
    """Whether every name is one word, and every step an interval from 0 or later."""
    words = [str(name) for names in (*places.sequences.values(), states) for name in names]
    intervals = (places.begin >= 0) & (places.end >= places.begin)
    return all(word.split() == [word] for word in words) and bool(intervals.all())
