"""The distributions of independent observations of one law: as a list, and as a frequency table."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import choose
from likebayes_pm.core.factory.building import data, dimension
from likebayes_pm.counts.measurement_laws import GammaFamily, NormalFamily
from likebayes_pm.counts.univariate.count_family import BinomialFamily, PoissonFamily
from likebayes_pm.counts.univariate.family import Family
from likebayes_pm.counts.univariate.observations import Observed

LAWS: dict[str, Family] = {
    "events": PoissonFamily(),
    "trials": BinomialFamily(),
    "normal": NormalFamily(),
    "gamma": GammaFamily(),
}
OTHER = -1
"""The value of the last row of a table of counts, which stands for every count that has no row."""
_MOST_EMPTY_ROWS = 5000


class LawRV(SimulatedRV):
    """A random variable whose name ends in that of its law."""

    @property
    def law(self) -> Family:
        return LAWS[self.name.rpartition("_")[2]]

    @property
    def _print_name(self) -> tuple[str, str]:
        name = self.name.title().replace("_", "")
        return name, f"\\operatorname{{{name}}}"


class ObservationsRV(LawRV):
    likelihood = "likebayes_pm.counts.univariate.likelihoods:ObservationsLikelihood"

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        return self.law.draw(rng, *parameters)

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        return self.law.log_probs(value, *parameters)


class FrequencyTableRV(LawRV):
    likelihood = "likebayes_pm.counts.univariate.likelihoods:FrequencyTableLikelihood"

    def row_probs(self, values: NDArray, size: NDArray, *inputs: NDArray) -> NDArray:
        probs = self.law.cell_probs(values, float(size), *inputs)
        if self.law.discrete:
            probs[-1] = max(1 - probs.sum(), 0)
        return probs / probs.sum()

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        return rng.multinomial(parameters[0], self.row_probs(*parameters[1:]))

    def row_terms(self, values: Variable, size: Variable, *inputs: Variable) -> Variable:
        """The log probability of one observation in each row."""
        terms = self.law.log_probs(values, pt.full(values.shape, size, dtype="float64"), *inputs)
        if not self.law.discrete:
            return terms
        return pt.switch(pt.eq(values, OTHER), pt.log(pt.maximum(1 - pt.exp(terms).sum(), 1e-300)), terms)

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        return pt.switch(value > 0, value * self.row_terms(*parameters[1:]), 0.0).sum()


class LawDistribution(pm.Distribution):
    """PyMC expects one Op a class; these classes have one for each law."""

    @classmethod
    def draw_from(
        cls, op: LawRV, inputs: list[Any], shape: Any = None, size: Any = None, **kwargs: Any
    ) -> Variable:
        if shape is not None:
            size = tuple(shape)[:-1] or None
        rng = kwargs.pop("rng") if "rng" in kwargs else pt.random.shared_rng(seed=None)
        return op(*map(pt.as_tensor, inputs), size=size, rng=rng, return_next_rng=True, **kwargs)[1]


class Observations(LawDistribution):
    """Independent observations, one for each of ``sizes`` (their exposures or trials; else ones).

    ``law`` is "normal" (the ``inputs`` are mean and sd), "gamma" (shape and rate), "events" (a mixture of
    negative binomials) or "trials" (of beta-binomials). The last two take the components' weights and means,
    a dispersion (0 for the Poisson and the binomial), and the least and greatest count kept.
    """

    @classmethod
    def dist(cls, law: str, sizes: Any, *inputs: Any, **kwargs: Any) -> Variable:
        chosen = LAWS[choose("law", law, LAWS)]
        dtype = "int64" if chosen.discrete else "float64"
        op = ObservationsRV(f"independent_{law}", signature=f"(t),{chosen.signature}->(t)", dtype=dtype)
        return cls.draw_from(op, [sizes, *inputs], **kwargs)


class FrequencyTable(LawDistribution):
    """How often each of ``values`` occurs among ``n`` `Observations` of one ``size``.

    The density is that of the observations written out in any one order, so that a table and its list have
    the same likelihood. Counts end with the value -1, for all that have no row.
    """

    @classmethod
    def dist(cls, law: str, n: Any, values: Any, size: Any, /, *inputs: Any, **kwargs: Any) -> Variable:
        signature = f"(),(c),(),{LAWS[choose('law', law, LAWS)].signature}->(c)"
        op = FrequencyTableRV(f"tabulated_{law}", signature=signature, dtype="int64")
        return cls.draw_from(op, [n, values, size, *inputs], **kwargs)


def table_rows(law: Family, observed: Observed, *inputs: Any) -> tuple[NDArray, NDArray, list[Any]]:
    """The values, frequencies and labels of a table's rows. Counts get empty rows for new draws."""
    weights = (
        np.ones(len(observed.values), np.int64) if observed.frequencies is None else observed.frequencies
    )
    seen = observed.values[weights > 0]
    values = np.unique(seen)
    if law.discrete:
        lower, upper = law.limits(observed.sizes[0], *inputs)
        margin = int(np.ptp(seen) + 5 * np.sqrt(seen.max()) + 10)
        first, last = int(max(lower, seen.min() - margin)), int(min(upper, seen.max() + margin))
        values = np.union1d(values, np.arange(first, min(last, first + _MOST_EMPTY_ROWS) + 1))
    frequencies = np.zeros(len(values) + law.discrete, np.int64)
    np.add.at(frequencies, np.searchsorted(values, seen), weights[weights > 0])
    if not law.discrete:
        return values, frequencies, values.tolist()
    return np.append(values, OTHER), frequencies, [*map(str, values), "other"]


def observe(name: str, law: str, observed: Observed, *inputs: Any) -> None:
    """Add ``observed`` to the current model, as a list or as a frequency table."""
    chosen = LAWS[law]
    if observed.frequencies is None:
        dim = dimension("observation", observed.labels or len(observed.values))
        values = data(f"observed_{name}", observed.values, [dim])
        sizes = data(chosen.size_name, observed.sizes, [dim]) if chosen.size_name else pt.ones(values.shape)
        Observations(name, law, sizes, *inputs, observed=values, dims=dim)
        return
    rows, frequencies, labels = table_rows(chosen, observed, *inputs)
    dim = dimension("value", labels)
    table, values = data("observed_frequencies", frequencies, [dim]), data("tabulated_values", rows, [dim])
    size = data(chosen.size_name, observed.sizes[0]) if chosen.size_name else 1.0
    FrequencyTable("frequencies", law, table.sum(), values, size, *inputs, observed=table, dims=dim)
