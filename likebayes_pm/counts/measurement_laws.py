"""The laws of a measurement: the normal and the gamma."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable
from scipy.special import gammainc, gammaln, ndtr, xlogy

from likebayes_pm.core.checks import refuse_entries
from likebayes_pm.core.conjugate import Conjugate, combine, fixed_prior, gamma_update
from likebayes_pm.core.factory.priors import RootInverseGamma
from likebayes_pm.core.protocols import Likelihood, Point
from likebayes_pm.counts.univariate.family import Family, gamma_prior, unrestricted
from likebayes_pm.counts.univariate.observations import Observed

_HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)


class ContinuousFamily(Family):
    signature = "(),()"
    discrete = False

    def cdf(self, values: NDArray, *inputs: NDArray) -> NDArray:
        raise NotImplementedError

    def cell_probs(self, values: NDArray, size: float, *inputs: NDArray) -> NDArray:
        """A measurement is tabulated at the nearest of ``values``."""
        return np.diff(self.cdf((values[1:] + values[:-1]) / 2, *inputs), prepend=0, append=1)


class NormalFamily(ContinuousFamily):
    """The inputs are the mean and the standard deviation."""

    def log_probs(self, values: Variable, sizes: Variable, *inputs: Variable) -> Variable:
        mean, sd = inputs
        return pt.switch(sd > 0, -0.5 * ((values - mean) / sd) ** 2 - pt.log(sd) - _HALF_LOG_2PI, -np.inf)

    def draw(self, rng: np.random.Generator, sizes: NDArray, *inputs: NDArray) -> NDArray:
        return rng.normal(inputs[0], inputs[1], sizes.shape)

    def cdf(self, values: NDArray, *inputs: NDArray) -> NDArray:
        return ndtr((values - inputs[0]) / inputs[1])

    def closed_form_ml(self, reader: Likelihood, inputs: Sequence[Variable], data: Observed) -> Point | None:
        point, mean = {}, reader.constant(inputs[0])
        if mean is None:
            if (name := unrestricted(reader, inputs[0], -np.inf, np.inf)) is None:
                return None
            mean = point[name] = data.mean(data.values)
        if reader.constant(inputs[1]) is None:
            if (name := unrestricted(reader, inputs[1], 0, np.inf)) is None:
                return None
            point[name] = np.sqrt(data.mean((data.values - mean[..., None]) ** 2))
        return point

    def conjugate(self, reader: Likelihood, inputs: Sequence[Variable], data: Observed) -> Conjugate | None:
        """Normal, inverse-gamma or normal-inverse-gamma, as the mean, the sd or both are unknown."""
        sd, spread = reader.constant(inputs[1]), fixed_prior(reader.model, inputs[1], RootInverseGamma)
        prior = _mean_prior(reader, inputs[0], inputs[1])
        if prior is None or (sd is None and spread is None):
            return None
        name, centre, width = prior
        n, average = data.sum(1), data.mean(data.values)
        growth = 1 + n * width**2
        squares = data.sum((data.values - average) ** 2) + n * (average - centre) ** 2 / growth
        constant = -n * _HALF_LOG_2PI - 0.5 * np.log(growth)
        if spread is None:
            assert sd is not None
            precision = Conjugate((), float(-n * np.log(sd) - squares / (2 * sd**2)), lambda rng, count: {})
        else:
            precision = gamma_update(spread[0], spread[1][0], spread[1][1], n / 2, squares / 2)

        def draw(rng: np.random.Generator, count: int) -> dict[str, NDArray]:
            draws = {key: value**-0.5 for key, value in precision.draw(rng, count).items()}
            if name is not None:
                scale = next(iter(draws.values()), sd) * width / np.sqrt(growth)
                draws[name] = rng.normal(average + (centre - average) / growth, scale, count)
            return draws

        names = precision.names if name is None else (*precision.names, name)
        return Conjugate(names, float(precision.log_evidence + constant), draw)


def _mean_prior(reader: Likelihood, mean: Variable, sd: Variable) -> tuple[str | None, Any, Any] | None:
    """The name, centre and width of a prior Normal(centre, width * sd); a fixed mean has width 0."""
    if (fixed := reader.constant(mean)) is not None:
        return None, fixed, 0.0
    free = reader.free(mean)
    if free is None or not isinstance(free.owner.op, pm.Normal):
        return None
    mu, sigma = free.owner.op.dist_params(free.owner)
    centre, width, unit = reader.constant(mu), reader.constant(sigma), reader.constant(sd)
    if unit is None:
        if sigma.owner_op != pt.mul or len(sigma.owner.inputs) != 2 or sd not in sigma.owner.inputs:
            return None
        width, unit = reader.constant(sigma.owner.inputs[sigma.owner.inputs[0] is sd]), np.ones(())
    return None if centre is None or width is None else (free.name, centre, width / unit)


class GammaFamily(ContinuousFamily):
    """The inputs are the shape and the rate."""

    def log_probs(self, values: Variable, sizes: Variable, *inputs: Variable) -> Variable:
        shape, rate = inputs
        logs = pt.log(pt.maximum(values, 1e-300))  # the exponential has a density at 0
        density = shape * pt.log(rate) - pt.gammaln(shape) + (shape - 1) * logs - rate * values
        return pt.switch((values >= 0) & (rate > 0) & (shape > 0), density, -np.inf)

    def draw(self, rng: np.random.Generator, sizes: NDArray, *inputs: NDArray) -> NDArray:
        return rng.gamma(inputs[0], 1 / inputs[1], sizes.shape)

    def cdf(self, values: NDArray, *inputs: NDArray) -> NDArray:
        return gammainc(inputs[0], inputs[1] * values)

    def admit(self, observed: Observed, what: str, *inputs: Any) -> Observed:
        exponential = getattr(inputs[0], "data", None) == 1
        bad = observed.values < 0 if exponential else observed.values <= 0
        rule = "Give values of 0 or more." if exponential else "A gamma model needs values above 0."
        refuse_entries(bad, observed.values, what, rule, [observed.labels])
        return observed

    def closed_form_ml(self, reader: Likelihood, inputs: Sequence[Variable], data: Observed) -> Point | None:
        shape, name = reader.constant(inputs[0]), unrestricted(reader, inputs[1], 0, np.inf)
        return None if shape is None or name is None else {name: shape / data.mean(data.values)}

    def conjugate(self, reader: Likelihood, inputs: Sequence[Variable], data: Observed) -> Conjugate | None:
        shape, prior = reader.constant(inputs[0]), gamma_prior(reader, inputs[1])
        if shape is None or prior is None:
            return None
        update = gamma_update(*prior, shape * data.sum(1), data.sum(data.values))
        return combine([update], float(data.sum(xlogy(shape - 1, data.values) - gammaln(shape))))
