"""Likelihood for lists and frequency tables, which hand the data to their law's closed forms."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.conjugate import Conjugate, log_multinomial_coefficient
from likebayes_pm.core.draws import dims_of, labelled
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.protocols import (
    ClosedForms,
    EMStep,
    Figures,
    HiddenStates,
    NewData,
    Point,
    Resampling,
    SampleSpace,
)
from likebayes_pm.counts import plots as pictures
from likebayes_pm.counts.univariate.count_family import BinomialFamily, CountLogProbs
from likebayes_pm.counts.univariate.distributions import OTHER, table_rows
from likebayes_pm.counts.univariate.family import Family
from likebayes_pm.counts.univariate.kernels import UNBOUNDED
from likebayes_pm.counts.univariate.observations import Observed, read_observations

_MOST_PREDICTED = 5000  # observations simulated for each draw of a picture


class LawLikelihood(ClosedForms, EMStep, HiddenStates, Figures):
    first_input: int
    """Where the law's own parameters start."""

    @property
    def law(self) -> Family:
        return self.rv.owner.op.law

    @property
    def parameters(self) -> Sequence[Variable]:
        return self.inputs[self.first_input :]

    def described(self, data: NDArray) -> Observed | None:
        """The observations in ``data``, a value of this variable or a stack of them; None if unknown."""
        raise NotImplementedError

    @cached_property
    def data(self) -> Observed | None:
        return self.described(self.value)

    def conjugate(self) -> Conjugate | None:
        return None if self.data is None else self.law.conjugate(self, self.parameters, self.data)

    def closed_form_ml(self, data: NDArray) -> Point | None:
        described = self.described(data)
        return None if described is None else self.law.closed_form_ml(self, self.parameters, described)

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        return [] if self.data is None else self.law.starts(self, self.parameters, self.data, rng, count)

    def em_step(self) -> Callable[[Point], tuple[float, Point]] | None:
        return None if self.data is None else self.law.em_step(self, self.parameters, self.data)

    def state_dims(self) -> tuple[str, ...]:
        components = self.law.components(self.parameters)
        return () if components is None else dims_of(self.model, components.name, 1)

    def hidden_states(self) -> int | None:
        if not self.law.discrete:
            return None
        return next((len(self.model.coords[dim]) for dim in self.state_dims()), 1)

    def state_probabilities(self, result: Any, **options: Any) -> xr.DataArray:
        """The probability that each count came from each component of a mixture."""
        if not (dims := self.state_dims()):
            return super().state_probabilities(result)
        values, sizes = self.rows()
        whole, total = np.array([0, UNBOUNDED]), 0.0
        draws = self.at(result, self.parameters[:3], max_draws=1000)
        for weights, means, dispersion in zip(
            *np.broadcast_arrays(draws[0], draws[1], draws[2][:, None]), strict=True
        ):
            logs = [CountLogProbs().run(values, sizes, [1.0], [m], dispersion[0], whole, 0)[0] for m in means]
            with np.errstate(divide="ignore", invalid="ignore"):
                joint = np.log(weights)[:, None] + logs
                total = total + np.exp(joint - np.logaddexp.reduce(joint))
        rows = labelled(self.model, {self.rv.name: self.value})[self.rv.name]
        shares = np.transpose(total / np.sum(total, axis=0))
        coords = {**rows.coords, dims[0]: list(self.model.coords[dims[0]])}
        return xr.DataArray(shares, coords, (*rows.dims, *dims), "probability")[values != OTHER]

    def rows(self) -> tuple[NDArray, NDArray]:
        """The value and the size of each entry of the variable."""
        raise NotImplementedError

    def read(self, data: Any, more: dict[str, Any]) -> Observed:
        name = self.law.size_name
        if name is not None and more.get(name) is None:
            sizes = self.rows()[1]
            if np.ptp(sizes) > 0:
                raise InputError(f"The model's {name} varies by observation. Pass {name}= with the new data.")
            more = more | {name: sizes[0]}
        observed = read_observations(data, "data", discrete=self.law.discrete, **more)
        return self.law.admit(observed, "data", *self.parameters)

    def figures(self, result: Any) -> dict[str, Any]:
        if self.data is None:
            return {}
        rng, draws = np.random.default_rng(0), self.at(result, self.parameters, max_draws=200)
        count = min(int(self.data.sum(1)), _MOST_PREDICTED)
        sizes = self.data.sizes if len(self.data.sizes) == count else rng.choice(self.data.sizes, count)
        simulated = [self.law.draw(rng, sizes, *(d[i % len(d)] for d in draws)) for i in range(200)]
        figure = pictures.histogram(self.data.values, self.data.frequencies, np.array(simulated))
        return {"The data and the model's predictions": figure}


class ObservationsLikelihood(LawLikelihood, Resampling):
    first_input = 1

    @cached_property
    def sizes(self) -> NDArray | None:
        return self.constant(self.inputs[0]) if self.law.size_name else np.ones(len(self.value))

    @cached_property
    def by_trial(self) -> bool:
        """Whether this is one binomial count, whose units are its trials."""
        law = self.law
        return (
            isinstance(law, BinomialFamily) and len(self.value) == 1 and law.is_plain(self, self.parameters)
        )

    @property
    def unit(self) -> str:  # type: ignore[override]
        return "trial" if self.by_trial else "observation"

    def rows(self) -> tuple[NDArray, NDArray]:
        return self.value, current_values([self.inputs[0]])[0]

    def described(self, data: NDArray) -> Observed | None:
        return None if self.sizes is None else Observed(data, self.sizes)

    def pointwise(self) -> Variable | None:
        return self.law.log_probs(pt.arange(2), pt.ones(2), *self.parameters) if self.by_trial else None

    def pointwise_dims(self, ndim: int) -> tuple[str, ...]:
        return ("success",) if self.by_trial else super().pointwise_dims(ndim)

    def multiplicities(self) -> NDArray | None:
        if not self.by_trial:
            return None
        [hits], [trials] = self.rows()
        return np.array([int(trials) - hits, hits])

    def with_multiplicities(self, counts: NDArray) -> NDArray | None:
        if self.by_trial:
            return counts[:, 1:]
        if self.sizes is None or np.ptp(self.sizes) > 0:
            return None
        return np.repeat(np.tile(self.value, len(counts)), counts.ravel()).reshape(len(counts), -1)

    def sample_space(self) -> SampleSpace:
        if (counts := self.multiplicities()) is not None:
            orderings = log_multinomial_coefficient(counts)
            return SampleSpace(np.arange(2), True, counts, ordered=False, log_orderings=orderings)
        return SampleSpace(self.value, self.law.discrete, ordered=False)

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray | None:
        if self.sizes is None:
            return None
        parameters = [draws[0] for draws in self.at(point, self.parameters)]
        return self.law.draw(rng, np.tile(self.sizes, (count, 1)), *parameters)

    def new_data(self, data: Any, **more: Any) -> NewData:
        observed = self.read(data, more)
        if observed.frequencies is not None:
            if observed.sum(1) > 1e8:
                raise InputError(
                    "That table is too large to write out for a model of a list. Build a new model."
                )
            observed = observed.only(np.repeat(np.arange(len(observed.values)), observed.frequencies))
            observed = replace(observed, labels=None)
        values = {self.data_name(self.observed): observed.values}
        if self.law.size_name:
            values[self.data_name(self.inputs[0])] = observed.sizes
        [dim] = dims_of(self.model, self.rv.name, 1)
        return NewData(values, {dim: observed.labels or range(len(observed.values))})


class FrequencyTableLikelihood(LawLikelihood, Resampling):
    first_input = 3

    @cached_property
    def _rows(self) -> tuple[NDArray, NDArray]:
        values, size = current_values(self.inputs[1:3])
        return values, np.full(len(values), float(size))

    def rows(self) -> tuple[NDArray, NDArray]:
        return self._rows

    def described(self, data: NDArray) -> Observed | None:
        if self.law.discrete and data[..., -1].any():
            return None
        end = -1 if self.law.discrete else None
        return Observed(self._rows[0][:end], self._rows[1][:end], data[..., :end])

    def pointwise(self) -> Variable:
        return self.rv.owner.op.row_terms(*self.inputs[1:])

    def multiplicities(self) -> NDArray:
        return self.value

    def with_multiplicities(self, counts: NDArray) -> NDArray:
        return counts

    def statistics(self, data: NDArray) -> dict[str, float]:
        """Those of the list; a count without a row is taken as one more than the last that has one."""
        values = self._rows[0].astype(float)
        if self.law.discrete:
            values[-1] = values[-2] + 1
        mean, seen = np.average(values, weights=data), values[data > 0]
        sd = np.sqrt(np.average((values - mean) ** 2, weights=data))
        found = {"mean": mean, "sd": sd, "minimum": seen.min(), "maximum": seen.max()}
        return (
            found | {"share of zeros": data[values == 0].sum() / data.sum()} if self.law.discrete else found
        )

    def sample_space(self) -> SampleSpace:
        seen = self.value > 0
        return SampleSpace(self._rows[0][seen], self.law.discrete, self.value[seen], ordered=False)

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray:
        probs = self.rv.owner.op.row_probs(*(draws[0] for draws in self.at(point, self.inputs[1:])))
        if not self.law.discrete or probs[-1] > 0.01:
            raise ModelError(
                "New draws would fall between the rows of this frequency table. Use the nonparametric "
                "bootstrap, or build the model from a list of the observations."
            )
        return rng.multinomial(self.value.sum(), probs, size=count)

    def new_data(self, data: Any, **more: Any) -> NewData:
        observed = self.read(data, more)
        if np.ptp(observed.sizes) > 0:
            raise InputError(f"A model of a frequency table has one {self.law.size_name}. Build a new model.")
        rows, frequencies, labels = table_rows(self.law, observed, *self.parameters)
        values = {self.data_name(self.observed): frequencies, self.data_name(self.inputs[1]): rows}
        if self.law.size_name:
            values[self.data_name(self.inputs[2])] = observed.sizes[0]
        return NewData(values, {self.pointwise_dims(1)[0]: labels})
