"""What the Poisson and binomial families share: mixing, overdispersion and truncation."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.core.protocols import Likelihood, Point
from likebayes_pm.counts.univariate import kernels
from likebayes_pm.counts.univariate.family import Family, unrestricted
from likebayes_pm.counts.univariate.kernels import UNBOUNDED
from likebayes_pm.counts.univariate.reading import Observed

MAX_RANGE = 1_000_000
ALL_COUNTS = np.array([0, UNBOUNDED])
"""The bounds of a distribution that is not truncated."""


class CountLogProbs(KernelOp):
    signature = "i8(u),f8(u),f8(r,k),f8(r,k),f8(r),i8(b),i8()->f8(u)"
    differentiable = (2, 3, 4)
    kernels = Kernels(kernels.count_log_probs, pullback=kernels.count_pullback)


class DistinctCounts(KernelOp):
    signature = "i8(t),f8(t)->i8(u),f8(u),i8(t)"
    kernels = Kernels(kernels.distinct_counts)


class CountFamily(Family):
    """A truncated mixture of overdispersed counts.

    ``weights`` and ``means`` have an entry for each component, and a mean is per unit of size. ``dispersion``
    is 0 for the Poisson and the binomial. ``bounds`` are the least and the greatest count that is kept.
    """

    parameter_names = ("weights", "means", "dispersion", "bounds")
    signature = "(k),(k),(),(b)"
    row_signature = "(t,k),(t,k),(t),(b)"
    discrete = True
    has_trials: ClassVar[int]
    titles: ClassVar[tuple[str, str]]
    """The distribution's name without overdispersion, and with it."""

    def title(self, *parameters: Any) -> str:
        weights, _, dispersion, *_ = parameters
        plain, overdispersed = self.titles
        name = overdispersed if isinstance(dispersion, Variable) or np.any(dispersion) else plain
        return f"{name}Mixture" if isinstance(weights, Variable) or np.size(weights) > 1 else name

    def log_probs(self, values: Variable, sizes: Variable, *parameters: Variable) -> Variable:
        *mixture, bounds = parameters
        if mixture[0].ndim == 2:
            return CountLogProbs()(values, sizes, *mixture, bounds, self.has_trials)
        distinct, distinct_sizes, index = DistinctCounts()(values, sizes)
        one_row = [parameter[None] for parameter in mixture]
        return CountLogProbs()(distinct, distinct_sizes, *one_row, bounds, self.has_trials)[index]

    def cell_probs(self, values: NDArray, size: float, *parameters: NDArray) -> NDArray:
        *mixture, bounds = parameters
        one_row = [[parameter] for parameter in mixture]
        [logs] = CountLogProbs().run(values, np.full(len(values), size), *one_row, bounds, self.has_trials)
        return np.exp(logs)

    def draw_component(
        self, rng: np.random.Generator, sizes: NDArray, means: NDArray, dispersion: Any
    ) -> NDArray:
        """Untruncated counts, given the mean of each one's component."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, sizes: NDArray, *parameters: NDArray) -> NDArray:
        weights, means, dispersion, (lower, upper) = parameters
        if weights.ndim == 2:
            return self._draw_rows(rng, sizes, *parameters)
        component: Any = 0
        if len(weights) > 1:
            component = rng.choice(len(weights), sizes.shape, p=weights / weights.sum())
        values = self.draw_component(rng, sizes, means[component], float(dispersion))
        outside = (values < lower) | (values > upper)
        for size in np.unique(sizes[outside]):
            again = outside & (sizes == size)
            values[again] = self._draw_within(rng, int(again.sum()), size, *parameters)
        return values

    def _draw_rows(self, rng: np.random.Generator, sizes: NDArray, *parameters: NDArray) -> NDArray:
        weights, means, dispersion, bounds = parameters
        component = rng.multinomial(1, weights / weights.sum(axis=1, keepdims=True)).argmax(axis=1)
        values = self.draw_component(rng, sizes, means[np.arange(len(means)), component], dispersion)
        for i in np.flatnonzero((values < bounds[0]) | (values > bounds[1])):
            [values[i]] = self._draw_within(rng, 1, sizes[i], weights[i], means[i], dispersion[i], bounds)
        return values

    def _draw_within(
        self, rng: np.random.Generator, count: int, size: float, *parameters: NDArray
    ) -> NDArray:
        """Draws from the truncated distribution, by rejection if that is quick and else from its table."""
        weights, means, dispersion, (lower, upper) = parameters
        tries = 20 * count + 100
        component = rng.choice(len(weights), tries, p=weights / weights.sum())
        values = self.draw_component(rng, np.full(tries, size), means[component], float(dispersion))
        values = values[(values >= lower) & (values <= upper)]
        if len(values) >= count:
            return values[:count]
        for width in (100, 10_000, MAX_RANGE):
            values = np.arange(lower, min(upper, lower + width) + 1)
            probs = self.cell_probs(values, size, *parameters)
            if probs.sum() > 1 - 1e-9:
                break
        if not probs.sum() > 0:
            raise ModelError(f"With the means {means}, no count from {lower} on is possible. Change them.")
        return rng.choice(values, count, p=probs / probs.sum())

    def log_joint(
        self, values: NDArray, sizes: NDArray, weights: NDArray, means: NDArray, dispersion: NDArray
    ) -> NDArray:
        """Component by count: the log probability of both, before truncation."""
        weights, means, dispersion = np.atleast_2d(weights), np.atleast_2d(means), np.atleast_1d(dispersion)
        alone = np.ones((len(means), 1))
        logs = [
            CountLogProbs().run(values, sizes, alone, mean[:, None], dispersion, ALL_COUNTS, self.has_trials)[
                0
            ]
            for mean in means.T
        ]
        with np.errstate(divide="ignore"):
            return np.log(weights).T + logs

    def limits(self, size: float, bounds: Any) -> tuple[float, float]:
        """The least and the greatest possible count."""
        [(lower, upper)] = current_values([bounds])
        return lower, min(upper, size) if self.has_trials else upper

    def admit(self, observed: Observed, what: str, parameters: Any) -> Observed:
        return within_bounds(observed, what, current_values([parameters.bounds])[0])

    def is_plain(self, likelihood: Likelihood) -> bool:
        """Whether there is no overdispersion and no truncation."""
        if likelihood.constant(likelihood.parameters.dispersion) != 0:
            return False
        return np.array_equal(current_values([likelihood.parameters.bounds])[0], ALL_COUNTS)

    def is_single(self, likelihood: Likelihood) -> bool:
        """Whether this is just one Poisson or binomial."""
        weights = likelihood.constant(likelihood.parameters.weights)
        return weights is not None and list(weights) == [1] and self.is_plain(likelihood)

    def closed_form_ml(self, likelihood: Likelihood, data: Observed) -> Point | None:
        name = unrestricted(likelihood, likelihood.parameters.means, 0, 1 if self.has_trials else np.inf)
        if name is None or not self.is_single(likelihood):
            return None
        return {name: data.sum(data.values) / data.sum(data.sizes)}


def within_bounds(observed: Observed, what: str, bounds: NDArray) -> Observed:
    """The observations that truncation keeps."""
    lower, upper = bounds
    kept = (observed.values >= lower) & (observed.values <= upper)
    if not observed.sum(kept):
        raise InputError(f"None of {what} lies in the range that truncate= keeps. Widen it.")
    return observed if kept.all() else observed.only(kept)
