"""The random variables of independent observations from one `Family`: as a list, and as a frequency table."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.factory.building import data, dimension
from likebayes_pm.counts.univariate.family import Family
from likebayes_pm.counts.univariate.likelihoods import (
    OTHER,
    FrequencyTableLikelihood,
    ObservationsLikelihood,
    table_rows,
)
from likebayes_pm.counts.univariate.reading import Observed


class FamilyRV(SimulatedRV):
    """A random variable whose last inputs are the parameters of its ``family``."""

    __props__ = (*SimulatedRV.__props__, "family")

    def __init__(self, family: Family, **properties: Any) -> None:
        self.family = family
        super().__init__(**properties)

    @property
    def _print_name(self) -> tuple[str, str]:
        name = self.name.title().replace("_", "")
        return name, f"\\operatorname{{{name}}}"


class ObservationsRV(FamilyRV):
    likelihood = ObservationsLikelihood

    @classmethod
    def of(cls, family: Family) -> "ObservationsRV":
        signature, dtype = f"(t),{family.signature}->(t)", "int64" if family.discrete else "float64"
        return cls(family, name=f"independent_{family.name}", signature=signature, dtype=dtype)

    def simulate(self, rng: np.random.Generator, sizes: NDArray, *parameters: NDArray) -> NDArray:
        return self.family.draw(rng, sizes, *parameters)

    def log_density(self, value: Variable, sizes: Variable, *parameters: Variable) -> Variable:
        return self.family.log_probs(value, sizes, *parameters)


class FrequencyTableRV(FamilyRV):
    likelihood = FrequencyTableLikelihood

    @classmethod
    def of(cls, family: Family) -> "FrequencyTableRV":
        signature = f"(),(c),(),{family.signature}->(c)"
        return cls(family, name=f"tabulated_{family.name}", signature=signature, dtype="int64")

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


def observe(name: str, family: Family, observed: Observed, *parameters: Any) -> None:
    """Add ``observed`` to the current model, as a list or as a frequency table."""
    if observed.frequencies is None:
        dim = dimension("observation", observed.labels or len(observed.values))
        values = data(f"observed_{name}", observed.values, [dim])
        sizes = data(family.size_name, observed.sizes, [dim]) if family.size_name else pt.ones(values.shape)
        FamilyDistribution(name, ObservationsRV.of(family), [sizes, *parameters], observed=values, dims=dim)
        return
    by_name = dict(zip(family.parameter_names, parameters, strict=True))
    rows, frequencies, labels = table_rows(family, observed, by_name.get("bounds"))
    dim = dimension("value", labels)
    table, values = data("observed_frequencies", frequencies, [dim]), data("tabulated_values", rows, [dim])
    size = data(family.size_name, observed.sizes[0]) if family.size_name else 1.0
    inputs = [table.sum(), values, size, *parameters]
    FamilyDistribution("frequencies", FrequencyTableRV.of(family), inputs, observed=table, dims=dim)
