"""Independent observations from one `Family`, as a list and as a frequency table.

Each form has a likelihood, which serves the routes with the family's closed forms, and a random variable.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable
from pytensor.raise_op import CheckAndRaise

from likebayes_pm.core.conjugate import Conjugate, log_multinomial_coefficient
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.draws import dims_of, labelled
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.factory.building import data, dimension
from likebayes_pm.core.factory.parameters import varies_by_row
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
from likebayes_pm.counts import plots
from likebayes_pm.counts.univariate.count_family import CountFamily
from likebayes_pm.counts.univariate.family import Family
from likebayes_pm.counts.univariate.reading import Observed, read_observations

OTHER = -1
"""The value of the last row of a table of counts, which stands for every count that has no row."""
_MAX_EMPTY_ROWS = 5000  # in a table of counts, to hold simulated ones
_MAX_OTHER_SHARE = 0.01  # of a parametric bootstrap's counts, that may have no row
_MAX_WRITTEN_OUT = 10**8  # observations, when a model of a list is given a frequency table
_MAX_PREDICTED = 5000  # observations simulated for each draw of a figure

_SAME_ROWS = CheckAndRaise(
    InputError,
    "A parameter varies by row, and no longer has a value for each row of the data. Give the new observations and "
    "all their covariates in one call. To predict, any observations of the right number will do.",
)


class FamilyLikelihood(ClosedForms, EMStep, Resampling, HiddenStates, Figures):
    own_parameters: tuple[str, ...]
    """The names of the inputs that come before the family's parameters."""

    @property
    def family(self) -> Family:
        return self.rv.owner.op.family

    @cached_property
    def parameters(self) -> Any:
        names = (*self.own_parameters, *self.family.parameter_names)
        return SimpleNamespace(**dict(zip(names, self.inputs, strict=True)))

    @property
    def family_inputs(self) -> list[Variable]:
        return [getattr(self.parameters, name) for name in self.family.parameter_names]

    def observations_in(self, data: NDArray) -> Observed | None:
        """The observations in ``data``, a value of this variable or a stack of them; None if unknown."""
        raise NotImplementedError

    @cached_property
    def data(self) -> Observed | None:
        return self.observations_in(self.value)

    def conjugate(self) -> Conjugate | None:
        return None if self.data is None else self.family.conjugate(self, self.data)

    def closed_form_ml(self, data: NDArray) -> Point | None:
        observations_in = self.observations_in(data)
        return None if observations_in is None else self.family.closed_form_ml(self, observations_in)

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        return [] if self.data is None else self.family.starts(self, self.data, rng, count)

    def em_step(self) -> Callable[[Point], tuple[float, Point]] | None:
        return None if self.data is None else self.family.em_step(self, self.data)

    def state_dims(self) -> tuple[str, ...]:
        components = self.family.components(self)
        return () if components is None else dims_of(self.model, components.name, 1)

    def hidden_states(self) -> int | None:
        if not self.family.discrete:
            return None
        return next((len(self.model.coords[dim]) for dim in self.state_dims()), 1)

    def state_probabilities(self, result: Any, **options: Any) -> xr.DataArray:
        """The probability that each count came from each component of a mixture."""
        if not (dims := self.state_dims()) or not isinstance(self.family, CountFamily):
            return super().state_probabilities(result)
        values, sizes = self.rows()
        wanted = [self.parameters.weights, self.parameters.means, self.parameters.dispersion]
        weights, means, dispersion = self.at(result, wanted, max_draws=1000)
        total = 0.0
        for i in range(max(len(weights), len(means), len(dispersion))):
            joint = self.family.log_joint(
                values, sizes, *(d[i % len(d)] for d in (weights, means, dispersion))
            )
            with np.errstate(invalid="ignore"):  # the row OTHER has no probability
                total = total + np.exp(joint - np.logaddexp.reduce(joint))
        rows = labelled(self.model, {self.rv.name: self.value})[self.rv.name]
        shares = np.transpose(total / np.sum(total, axis=0))
        coords = {**rows.coords, dims[0]: list(self.model.coords[dims[0]])}
        return xr.DataArray(shares, coords, (*rows.dims, *dims), "probability")[values != OTHER]

    def rows(self) -> tuple[NDArray, NDArray]:
        """The value and the size of each entry of the variable."""
        raise NotImplementedError

    def read(self, data: Any, more: dict[str, Any]) -> Observed:
        """New data, which keeps the model's exposure or trials unless ``more`` has others."""
        name = self.family.size_name
        if name is not None and more.get(name) is None:
            sizes = self.rows()[1]
            if np.ptp(sizes) > 0:
                raise InputError(f"The model's {name} varies by observation. Pass {name}= with the new data.")
            more = more | {name: sizes[0]}
        observed = read_observations(data, "data", discrete=self.family.discrete, **more)
        return self.family.admit(observed, "data", self.parameters)

    def figures(self, result: Any) -> dict[str, Any]:
        if self.data is None:
            return {}
        rng, count = np.random.default_rng(0), min(int(self.data.sum(1)), _MAX_PREDICTED)
        sizes = self.data.sizes if len(self.data.sizes) == count else rng.choice(self.data.sizes, count)
        return self.histogram(result, self.data, sizes)

    def histogram(self, result: Any, data: Observed, sizes: NDArray) -> dict[str, Any]:
        """``data`` beside simulated observations of these ``sizes``."""
        rng, draws = np.random.default_rng(0), self.at(result, self.family_inputs, max_draws=200)
        simulated = [self.family.draw(rng, sizes, *(d[i % len(d)] for d in draws)) for i in range(200)]
        figure = plots.histogram(data.values, data.frequencies, np.array(simulated))
        return {"The data and the model's predictions": figure}


class ObservationsLikelihood(FamilyLikelihood):
    own_parameters = ("sizes",)

    @cached_property
    def sizes(self) -> NDArray | None:
        return self.constant(self.parameters.sizes) if self.family.size_name else np.ones(len(self.value))

    @cached_property
    def by_trial(self) -> bool:
        """Whether this is one binomial count, whose units are its trials."""
        if not isinstance(self.family, CountFamily) or not self.family.has_trials:
            return False
        return len(self.value) == 1 and self.family.is_plain(self)

    @property
    def unit(self) -> str:  # type: ignore[override]
        return "trial" if self.by_trial else "observation"

    def rows(self) -> tuple[NDArray, NDArray]:
        return self.value, current_values([self.parameters.sizes])[0]

    def observations_in(self, data: NDArray) -> Observed | None:
        return None if self.sizes is None else Observed(data, self.sizes)

    def pointwise(self) -> Variable | None:
        return self.family.log_probs(pt.arange(2), pt.ones(2), *self.family_inputs) if self.by_trial else None

    def pointwise_dims(self, ndim: int) -> tuple[str, ...]:
        return ("success",) if self.by_trial else super().pointwise_dims(ndim)

    def multiplicities(self) -> NDArray | None:
        if not self.by_trial:
            return None
        [successes], [trials] = self.rows()
        return np.array([int(trials) - successes, successes])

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
        return SampleSpace(self.value, self.family.discrete, ordered=False)

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray | None:
        if self.sizes is None:
            return None
        parameters = [draws[0] for draws in self.at(point, self.family_inputs)]
        return self.family.draw(rng, np.tile(self.sizes, (count, 1)), *parameters)

    def new_data(self, data: Any, **more: Any) -> NewData:
        observed = self.read(data, more)
        if observed.frequencies is not None:
            if observed.sum(1) > _MAX_WRITTEN_OUT:
                raise InputError(
                    "That table is too large to write out for a model of a list. Build a new model."
                )
            observed = observed.only(np.repeat(np.arange(len(observed.values)), observed.frequencies))
            observed = replace(observed, labels=None)
        return self.list_data(observed)

    def list_data(self, observed: Observed) -> NewData:
        values = {self.data_name(self.observed): observed.values}
        if self.family.size_name:
            values[self.data_name(self.parameters.sizes)] = observed.sizes
        [dim] = dims_of(self.model, self.rv.name, 1)
        return NewData(values, {dim: observed.labels or range(len(observed.values))})


class RegressionLikelihood(ObservationsLikelihood):
    """Observations whose parameters vary by row. They have no closed forms, and are not exchangeable."""

    by_trial = False

    def observations_in(self, data: NDArray) -> None:
        return None

    def with_multiplicities(self, counts: NDArray) -> None:
        return None

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> None:
        return None

    def sample_space(self) -> SampleSpace:
        return SampleSpace(self.value, self.family.discrete)

    def state_dims(self) -> tuple[str, ...]:
        return (self.named("component"),) if self.labels("component") else ()

    def new_data(self, data: Any, **more: Any) -> NewData:
        """``more`` may also hold new values for any ``pm.Data`` of the model, such as its covariates."""
        containers = {variable.name for variable in self.model.data_vars} - {self.family.size_name}
        observed = self.read(data, {name: value for name, value in more.items() if name not in containers})
        _require_list(observed, "The new data")
        new = self.list_data(observed)
        covariates = {name: value for name, value in more.items() if name in containers}
        return replace(new, values={**new.values, **covariates, self.named("kept_rows"): observed.kept})

    def figures(self, result: Any) -> dict[str, Any]:
        return self.histogram(result, Observed(*self.rows()), self.rows()[1])


class FrequencyTableLikelihood(FamilyLikelihood):
    own_parameters = ("n", "values", "size")

    @cached_property
    def _rows(self) -> tuple[NDArray, NDArray]:
        values, size = current_values([self.parameters.values, self.parameters.size])
        return values, np.full(len(values), float(size))

    def rows(self) -> tuple[NDArray, NDArray]:
        return self._rows

    @property
    def _row_inputs(self) -> list[Variable]:
        return [self.parameters.values, self.parameters.size, *self.family_inputs]

    def observations_in(self, data: NDArray) -> Observed | None:
        if self.family.discrete and data[..., -1].any():
            return None
        end = -1 if self.family.discrete else None
        return Observed(self._rows[0][:end], self._rows[1][:end], data[..., :end])

    def pointwise(self) -> Variable:
        return self.rv.owner.op.row_terms(*self._row_inputs)

    def multiplicities(self) -> NDArray:
        return self.value

    def with_multiplicities(self, counts: NDArray) -> NDArray:
        return counts

    def statistics(self, data: NDArray) -> dict[str, float]:
        """Those of the list; a count without a row is taken as one more than the last that has one."""
        values = self._rows[0].astype(float)
        if self.family.discrete:
            values[-1] = values[-2] + 1
        mean, seen = np.average(values, weights=data), values[data > 0]
        sd = np.sqrt(np.average((values - mean) ** 2, weights=data))
        found = {"mean": mean, "sd": sd, "minimum": seen.min(), "maximum": seen.max()}
        if self.family.discrete:
            found["share of zeros"] = data[values == 0].sum() / data.sum()
        return found

    def sample_space(self) -> SampleSpace:
        seen = self.value > 0
        return SampleSpace(self._rows[0][seen], self.family.discrete, self.value[seen], ordered=False)

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray:
        probs = self.rv.owner.op.row_probs(*(draws[0] for draws in self.at(point, self._row_inputs)))
        if not self.family.discrete or probs[-1] > _MAX_OTHER_SHARE:
            raise ModelError(
                "New draws would fall between the rows of this frequency table. Use the nonparametric "
                "bootstrap, or build the model from a list of the observations."
            )
        return rng.multinomial(self.value.sum(), probs, size=count)

    def new_data(self, data: Any, **more: Any) -> NewData:
        observed = self.read(data, more)
        if np.ptp(observed.sizes) > 0:
            raise InputError(
                f"A model of a frequency table has one {self.family.size_name}. Build a new model."
            )
        rows, frequencies, labels = _table_rows(self.family, observed, vars(self.parameters).get("bounds"))
        values = {self.data_name(self.observed): frequencies, self.data_name(self.parameters.values): rows}
        if self.family.size_name:
            values[self.data_name(self.parameters.size)] = observed.sizes[0]
        return NewData(values, {self.pointwise_dims(1)[0]: labels})


def _table_rows(family: Family, observed: Observed, bounds: Any) -> tuple[NDArray, NDArray, list[Any]]:
    """The values, frequencies and labels of a table's rows.

    Counts also get empty rows within their ``bounds``, to hold simulated data, and then the row `OTHER`.
    """
    weights = (
        np.ones(len(observed.values), np.int64) if observed.frequencies is None else observed.frequencies
    )
    seen = observed.values[weights > 0]
    values = np.unique(seen)
    if isinstance(family, CountFamily):
        lower, upper = family.limits(observed.sizes[0], bounds)
        margin = int(np.ptp(seen) + 5 * np.sqrt(seen.max()) + 10)
        first, last = int(max(lower, seen.min() - margin)), int(min(upper, seen.max() + margin))
        values = np.union1d(values, np.arange(first, min(last, first + _MAX_EMPTY_ROWS) + 1))
    frequencies = np.zeros(len(values), np.int64)
    np.add.at(frequencies, np.searchsorted(values, seen), weights[weights > 0])
    if not family.discrete:
        return values, frequencies, values.tolist()
    return np.append(values, OTHER), np.append(frequencies, 0), [*map(str, values), "other"]


class FamilyRV(SimulatedRV):
    """A random variable whose last inputs are the parameters of its ``family``."""

    __props__ = (*SimulatedRV.__props__, "family")

    def __init__(self, family: Family, **properties: Any) -> None:
        self.family = family
        super().__init__(**properties)

    @property
    def _print_name(self) -> tuple[str, str]:
        return self.name, f"\\operatorname{{{self.name}}}"


class ObservationsRV(FamilyRV):
    likelihood = ObservationsLikelihood

    @classmethod
    def of(cls, family: Family, name: str) -> "ObservationsRV":
        signature, dtype = f"(t),{family.signature}->(t)", "int64" if family.discrete else "float64"
        return cls(family, name=name, signature=signature, dtype=dtype)

    def simulate(self, rng: np.random.Generator, sizes: NDArray, *parameters: NDArray) -> NDArray:
        return self.family.draw(rng, sizes, *parameters)

    def log_density(self, value: Variable, sizes: Variable, *parameters: Variable) -> Variable:
        return self.family.log_probs(value, sizes, *parameters)


class RegressionRV(ObservationsRV):
    likelihood = RegressionLikelihood

    @classmethod
    def of(cls, family: Family, name: str) -> "RegressionRV":
        signature, dtype = f"(t),{family.row_signature}->(t)", "int64" if family.discrete else "float64"
        return cls(family, name=name, signature=signature, dtype=dtype)


class FrequencyTableRV(FamilyRV):
    likelihood = FrequencyTableLikelihood

    @classmethod
    def of(cls, family: Family, name: str) -> "FrequencyTableRV":
        signature = f"(),(c),(),{family.signature}->(c)"
        return cls(family, name=f"{name}Table", signature=signature, dtype="int64")

    def row_probs(self, values: NDArray, size: NDArray, *parameters: NDArray) -> NDArray:
        probs = self.family.cell_probs(values, float(size), *parameters)
        if self.family.discrete:
            probs[-1] = max(1 - probs.sum(), 0)
        return probs / probs.sum()

    def row_terms(self, values: Variable, size: Variable, *parameters: Variable) -> Variable:
        """The log probability of one observation in each row."""
        terms = self.family.log_probs(values, pt.full(values.shape, size, dtype="float64"), *parameters)
        if not self.family.discrete:
            return terms
        return pt.switch(pt.eq(values, OTHER), pt.log(pt.maximum(1 - pt.exp(terms).sum(), 1e-300)), terms)

    def simulate(
        self, rng: np.random.Generator, n: NDArray, values: NDArray, size: NDArray, *parameters: NDArray
    ) -> NDArray:
        return rng.multinomial(n, self.row_probs(values, size, *parameters))

    def log_density(
        self, frequencies: Variable, n: Variable, values: Variable, size: Variable, *parameters: Variable
    ) -> Variable:
        return pt.switch(frequencies > 0, frequencies * self.row_terms(values, size, *parameters), 0.0).sum()


class FamilyDistribution(pm.Distribution):
    """PyMC expects a class to have one Op. There is one for each family, so this class is handed it."""

    @classmethod
    def dist(
        cls, op: FamilyRV, inputs: list[Any], shape: Any = None, size: Any = None, **kwargs: Any
    ) -> Variable:
        if shape is not None:
            size = tuple(shape)[:-1] or None
        rng = kwargs.pop("rng") if "rng" in kwargs else pt.random.shared_rng(seed=None)
        return op(*map(pt.as_tensor, inputs), size=size, rng=rng, return_next_rng=True, **kwargs)[1]


def row_dims(name: str, given: Any, observed: Observed, own_axes: int = 0) -> tuple[str, ...]:
    """The dimension of the user's rows, if the parameter ``name`` is ``given`` a value for each; else none.

    ``own_axes`` counts the axes that the parameter has in any case, such as that of a mixture's components.
    """
    if not varies_by_row(given, own_axes):
        return ()
    _require_list(observed, f"{name} has a value for each row, but the data")
    rows, dim = (observed, "observation") if observed.whole is None else (observed.whole, "table_row")
    return (dimension(dim, rows.labels or len(rows.values)),)


def _require_list(observed: Observed, what: str) -> None:
    if observed.frequencies is not None:
        raise InputError(f"{what} is a frequency table. Give a row for each observation.")


def _for_each_kept_row(family: Family, observed: Observed, parameters: Sequence[Any]) -> list[Variable]:
    """``parameters`` with the axes of the family's ``row_signature``."""
    kept, by_row = data("kept_rows", observed.kept), []
    for parameter, axes in zip(map(pt.as_tensor, parameters), _axes(family.row_signature), strict=True):
        if axes[0] != "t":
            by_row.append(parameter)
        elif parameter.ndim == len(axes):
            by_row.append(_SAME_ROWS(parameter, pt.eq(parameter.shape[0], kept.shape[0]))[kept.nonzero()[0]])
        else:
            by_row.append(pt.broadcast_to(parameter, (kept.sum(), *parameter.shape)))
    return by_row


def _axes(signature: str) -> list[list[str]]:
    return [re.findall(r"\w+", term) for term in re.findall(r"\(.*?\)", signature)]


def observe(name: str, family: Family, observed: Observed, *parameters: Any) -> None:
    """Add ``observed`` to the current model, as a list or as a frequency table.

    A parameter with one more axis than the family's signature gives it has the dimension of `row_dims` first.
    """
    if observed.frequencies is None:
        dim = dimension("observation", observed.labels or len(observed.values))
        values = data(f"observed_{name}", observed.values, [dim])
        sizes = data(family.size_name, observed.sizes, [dim]) if family.size_name else pt.ones(values.shape)
        op = ObservationsRV.of(family, family.title(*parameters))
        if any(map(varies_by_row, parameters, map(len, _axes(family.signature)))):
            op, parameters = (
                RegressionRV.of(family, family.title(*parameters)),
                (*_for_each_kept_row(family, observed, parameters),),
            )
        FamilyDistribution(name, op, [sizes, *parameters], observed=values, dims=dim)
        return
    by_name = dict(zip(family.parameter_names, parameters, strict=True))
    rows, frequencies, labels = _table_rows(family, observed, by_name.get("bounds"))
    dim = dimension("value", labels)
    table, values = data("observed_frequencies", frequencies, [dim]), data("tabulated_values", rows, [dim])
    size = data(family.size_name, observed.sizes[0]) if family.size_name else 1.0
    inputs = [table.sum(), values, size, *parameters]
    FamilyDistribution(
        "frequencies",
        FrequencyTableRV.of(family, family.title(*parameters)),
        inputs,
        observed=table,
        dims=dim,
    )
