"""The laws of a count: mixtures of Poissons or negative binomials, and of binomials or beta-binomials."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Variable
from scipy.special import gammaln, xlogy

from likebayes_pm.core.conjugate import Conjugate, beta_update, combine, gamma_update
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.factory.ordering import SortedRV
from likebayes_pm.core.factory.supports import prior_bounds
from likebayes_pm.core.graphs import current_values, shape_of
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.core.protocols import Likelihood, Point
from likebayes_pm.counts.totals import free_simplex
from likebayes_pm.counts.univariate import kernels as law_kernels
from likebayes_pm.counts.univariate.family import Family, beta_prior, gamma_prior, unrestricted
from likebayes_pm.counts.univariate.kernels import UNBOUNDED
from likebayes_pm.counts.univariate.observations import Observed

MAX_RANGE = 1_000_000


class CountLogProbs(KernelOp):
    signature = "i8(u),f8(u),f8(k),f8(k),f8(),i8(b),i8()->f8(u)"
    differentiable = (2, 3, 4)
    kernels = Kernels(law_kernels.count_log_probs, pullback=law_kernels.count_pullback)


class DistinctCounts(KernelOp):
    signature = "i8(t),f8(t)->i8(u),f8(u),i8(t)"
    kernels = Kernels(law_kernels.distinct_counts)


class CountFamily(Family):
    """The inputs are the components' weights and means, one dispersion, and the least and greatest count."""

    signature = "(k),(k),(),(b)"
    discrete = True
    has_trials: int

    def log_probs(self, values: Variable, sizes: Variable, *inputs: Variable) -> Variable:
        distinct, distinct_sizes, index = DistinctCounts()(values, sizes)
        return CountLogProbs()(distinct, distinct_sizes, *inputs, self.has_trials)[index]

    def cell_probs(self, values: NDArray, size: float, *inputs: NDArray) -> NDArray:
        [logs] = CountLogProbs().run(values, np.full(len(values), size), *inputs, self.has_trials)
        return np.exp(logs)

    def draw_component(
        self, rng: np.random.Generator, sizes: NDArray, means: NDArray, dispersion: float
    ) -> NDArray:
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, sizes: NDArray, *inputs: NDArray) -> NDArray:
        weights, means, dispersion, (lower, upper) = inputs
        component = (
            rng.choice(len(weights), sizes.shape, p=weights / weights.sum()) if len(weights) > 1 else 0
        )
        values = self.draw_component(rng, sizes, means[component], float(dispersion))
        outside = (values < lower) | (values > upper)
        for size in np.unique(sizes[outside]):
            again = outside & (sizes == size)
            values[again] = self._draw_within(rng, int(again.sum()), size, *inputs)
        return values

    def _draw_within(self, rng: np.random.Generator, count: int, size: float, *inputs: NDArray) -> NDArray:
        """Draws from the truncated law, by rejection if that is quick and else from its table."""
        weights, means, dispersion, (lower, upper) = inputs
        tries = 20 * count + 100
        component = rng.choice(len(weights), tries, p=weights / weights.sum())
        values = self.draw_component(rng, np.full(tries, size), means[component], float(dispersion))
        values = values[(values >= lower) & (values <= upper)]
        if len(values) >= count:
            return values[:count]
        for width in (100, 10_000, MAX_RANGE):
            values = np.arange(lower, min(upper, lower + width) + 1)
            probs = self.cell_probs(values, size, *inputs)
            if probs.sum() > 1 - 1e-9:
                break
        if not probs.sum() > 0:
            raise ModelError(f"With the means {means}, no count from {lower} on is possible. Change them.")
        return rng.choice(values, count, p=probs / probs.sum())

    def limits(self, size: float, *inputs: Any) -> tuple[float, float]:
        lower, upper = current_values([inputs[3]])[0]
        return lower, min(upper, size) if self.has_trials else upper

    def admit(self, observed: Observed, what: str, *inputs: Any) -> Observed:
        lower, upper = current_values([inputs[3]])[0]
        kept = (observed.values >= lower) & (observed.values <= upper)
        if not observed.sum(kept):
            raise InputError(f"None of {what} lies in the range that truncate= keeps. Widen it.")
        return observed if kept.all() else observed.only(kept)

    def is_plain(self, reader: Likelihood, inputs: Sequence[Variable]) -> bool:
        """Whether there is no overdispersion and no truncation."""
        return reader.constant(inputs[2]) == 0 and list(current_values([inputs[3]])[0]) == [0, UNBOUNDED]

    def is_single(self, reader: Likelihood, inputs: Sequence[Variable]) -> bool:
        """Whether this is just one Poisson or binomial."""
        weights = reader.constant(inputs[0])
        return weights is not None and list(weights) == [1] and self.is_plain(reader, inputs)

    def closed_form_ml(self, reader: Likelihood, inputs: Sequence[Variable], data: Observed) -> Point | None:
        name = unrestricted(reader, inputs[1], 0, 1 if self.has_trials else np.inf)
        if name is None or not self.is_single(reader, inputs):
            return None
        return {name: data.sum(data.values) / data.sum(data.sizes)}


def _takes_any_rates(rates: Variable) -> bool:
    unsorted = rates.owner.inputs[0] if isinstance(rates.owner.op, SortedRV) else rates
    return prior_bounds(unsorted) == (0, np.inf)


class PoissonFamily(CountFamily):
    size_name = "exposure"
    has_trials = 0

    def draw_component(
        self, rng: np.random.Generator, sizes: NDArray, means: NDArray, dispersion: float
    ) -> NDArray:
        spread = rng.gamma(1 / dispersion, dispersion, sizes.shape) if dispersion > 0 else 1.0
        return rng.poisson(np.minimum(means * sizes * spread, 1e18))

    def _log_constant(self, data: Observed) -> float:
        return float(data.sum(xlogy(data.values, data.sizes) - gammaln(data.values + 1.0)))

    def conjugate(self, reader: Likelihood, inputs: Sequence[Variable], data: Observed) -> Conjugate | None:
        prior = gamma_prior(reader, inputs[1])
        if prior is None or not self.is_single(reader, inputs):
            return None
        update = gamma_update(*prior, data.sum(data.values), data.sum(data.sizes))
        return combine([update], self._log_constant(data))

    def components(self, inputs: Sequence[Variable]) -> Variable | None:
        return inputs[1] if inputs[1].name is not None and shape_of(inputs[1])[0] > 1 else None

    def starts(
        self,
        reader: Likelihood,
        inputs: Sequence[Variable],
        data: Observed,
        rng: np.random.Generator,
        count: int | None,
    ) -> list[Point]:
        """The overall rate; for a mixture, rates at even quantiles of the data and then at random ones."""
        rates = reader.free(inputs[1])
        if rates is None or not _takes_any_rates(rates):
            return []
        if rates.ndim == 0:
            overall = (data.sum(data.values) + 0.5) / data.sum(data.sizes)
            return [{rates.name: overall * factor} for factor in np.exp(rng.normal(0, 0.1, count or 1))]
        [k] = shape_of(rates)
        levels = np.sort(rng.uniform(size=(count or 4 * k, k)))
        levels[: count or 1] = (np.arange(k) + 0.5) / k
        found = np.quantile(
            (data.values + 0.5) / data.sizes, levels, weights=data.frequencies, method="inverted_cdf"
        )
        return [{rates.name: point * (1 + 0.1 * np.arange(k))} for point in found]

    def em_step(
        self, reader: Likelihood, inputs: Sequence[Variable], data: Observed
    ) -> Callable[[Point], tuple[float, Point]] | None:
        weights, rates = free_simplex(reader, inputs[0]), reader.free(inputs[1])
        if (
            weights is None
            or rates is None
            or not self.is_plain(reader, inputs)
            or not _takes_any_rates(rates)
        ):
            return None
        constant = self._log_constant(data)

        def step(point: Point) -> tuple[float, Point]:
            rate = point[rates.name][:, None]
            with np.errstate(divide="ignore"):
                joint = np.log(point[weights.name])[:, None] + xlogy(data.values, rate) - rate * data.sizes
            total = np.logaddexp.reduce(joint)
            share = np.exp(joint - total)
            fitted = data.sum(share * data.values) / np.maximum(data.sum(share * data.sizes), 1e-300)
            order = np.argsort(fitted) if isinstance(rates.owner.op, SortedRV) else slice(None)
            return constant + float(data.sum(total)), {
                weights.name: data.mean(share)[order],
                rates.name: fitted[order],
            }

        return step


class BinomialFamily(CountFamily):
    size_name = "trials"
    has_trials = 1

    def draw_component(
        self, rng: np.random.Generator, sizes: NDArray, means: NDArray, dispersion: float
    ) -> NDArray:
        if dispersion > 0:
            shapes = np.maximum(np.array([means, 1 - means]) / dispersion, 1e-300)
            means = rng.beta(shapes[0], shapes[1], sizes.shape)
        return rng.binomial(sizes.astype(np.int64), means)

    def conjugate(self, reader: Likelihood, inputs: Sequence[Variable], data: Observed) -> Conjugate | None:
        prior = beta_prior(reader, inputs[1])
        if prior is None or not self.is_single(reader, inputs):
            return None
        hits, misses = data.values, data.sizes - data.values
        constant = data.sum(gammaln(data.sizes + 1) - gammaln(hits + 1.0) - gammaln(misses + 1))
        return combine([beta_update(*prior, data.sum(hits), data.sum(misses))], float(constant))
