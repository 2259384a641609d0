"""The normal model of measurements, and its conjugate priors."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable
from scipy.special import ndtr

from likebayes_pm.core.conjugate import Conjugate, fixed_prior, gamma_update
from likebayes_pm.core.factory.building import building
from likebayes_pm.core.factory.parameters import FREE, Parameter
from likebayes_pm.core.factory.priors import RootInverseGamma, mean_and_sd
from likebayes_pm.core.factory.scales import Spread, data_scale
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import Likelihood, Point
from likebayes_pm.counts.univariate.distributions import observe, row_dims
from likebayes_pm.counts.univariate.family import ContinuousFamily, unrestricted
from likebayes_pm.counts.univariate.reading import Observed, read_observations

_HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)


class NormalFamily(ContinuousFamily):
    name = "normal"
    parameter_names = ("mean", "sd")

    def log_probs(self, values: Variable, sizes: Variable, mean: Variable, sd: Variable) -> Variable:
        return pt.switch(sd > 0, -0.5 * ((values - mean) / sd) ** 2 - pt.log(sd) - _HALF_LOG_2PI, -np.inf)

    def draw(self, rng: np.random.Generator, sizes: NDArray, mean: NDArray, sd: NDArray) -> NDArray:
        return rng.normal(mean, sd, sizes.shape)

    def cdf(self, values: NDArray, mean: NDArray, sd: NDArray) -> NDArray:
        return ndtr((values - mean) / sd)

    def closed_form_ml(self, likelihood: Likelihood, data: Observed) -> Point | None:
        point, mean = {}, likelihood.constant(likelihood.parameters.mean)
        if mean is None:
            if (name := unrestricted(likelihood, likelihood.parameters.mean, -np.inf, np.inf)) is None:
                return None
            mean = point[name] = data.mean(data.values)
        if likelihood.constant(likelihood.parameters.sd) is None:
            if (name := unrestricted(likelihood, likelihood.parameters.sd, 0, np.inf)) is None:
                return None
            point[name] = np.sqrt(data.mean((data.values - mean[..., None]) ** 2))
        return point

    def conjugate(self, likelihood: Likelihood, data: Observed) -> Conjugate | None:
        """Normal, inverse-gamma or normal-inverse-gamma, as the mean, the sd or both are unknown."""
        sd = likelihood.constant(likelihood.parameters.sd)
        sd_prior = fixed_prior(likelihood.model, likelihood.parameters.sd, RootInverseGamma)
        prior = _mean_prior(likelihood, likelihood.parameters.mean, likelihood.parameters.sd)
        if prior is None or (sd is None and sd_prior is None):
            return None
        name, centre, width = prior
        n, average = data.sum(1), data.mean(data.values)
        growth = 1 + n * width**2  # the factor by which the data raise the precision of the mean
        squares = data.sum((data.values - average) ** 2) + n * (average - centre) ** 2 / growth
        constant = -n * _HALF_LOG_2PI - 0.5 * np.log(growth)
        if sd_prior is None:
            assert sd is not None
            precision = Conjugate((), float(-n * np.log(sd) - squares / (2 * sd**2)), lambda rng, count: {})
        else:
            sd_name, (shape, rate) = sd_prior
            precision = gamma_update(sd_name, shape, rate, n / 2, squares / 2)

        def draw(rng: np.random.Generator, count: int) -> dict[str, NDArray]:
            draws = {key: value**-0.5 for key, value in precision.draw(rng, count).items()}
            if name is not None:
                scale = next(iter(draws.values()), sd) * width / np.sqrt(growth)
                draws[name] = rng.normal(average + (centre - average) / growth, scale, count)
            return draws

        names = precision.names if name is None else (*precision.names, name)
        return Conjugate(names, float(precision.log_evidence + constant), draw)


def _mean_prior(likelihood: Likelihood, mean: Variable, sd: Variable) -> tuple[str | None, Any, Any] | None:
    """The name, centre and width of a prior Normal(centre, width * sd); a fixed mean has width 0."""
    if (fixed := likelihood.constant(mean)) is not None:
        return None, fixed, 0.0
    free = likelihood.free(mean)
    if free is None or not isinstance(free.owner.op, pm.Normal):
        return None
    mu, sigma = free.owner.op.dist_params(free.owner)
    centre, width, unit = likelihood.constant(mu), likelihood.constant(sigma), likelihood.constant(sd)
    if unit is None:
        if sigma.owner_op != pt.mul or len(sigma.owner.inputs) != 2 or sd not in sigma.owner.inputs:
            return None
        left, right = sigma.owner.inputs
        width, unit = likelihood.constant(right if left is sd else left), np.ones(())
    return None if centre is None or width is None else (free.name, centre, width / unit)


NORMAL = NormalFamily()


@route
def normal(
    values: Any,
    *,
    mean: Parameter = FREE,
    sd: Parameter = FREE,
    column: str | None = None,
    frequencies: Any = None,
    name: str = "",
) -> pm.Model:
    r"""Independent normal measurements.

    .. math:: x_i \sim \mathcal{N}(\mu, \sigma^2)

    The default priors are conjugate, so the posterior and the evidence are exact.

    Parameters
    ----------
    values
        :math:`x`: a list, Series, file or frequency table.
    mean
        :math:`\mu`. By default normal around the mean of the data, with standard deviation :math:`10\,\sigma`.
    sd
        :math:`\sigma`; give a number if it is known. By default :math:`\sigma^2` is InverseGamma(1, half the
        variance of the data).
    column, frequencies, name
        As for `poisson`.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> fit = lb.fit_ml(lb.normal([168, 175, 171, 170], sd=4))
    >>> print(fit.point["mean"].round(1), fit.interval("mean").values.round(1))
    171.0 [167.1 174.9]
    """
    observed = read_observations(values, "values", discrete=False, column=column, frequencies=frequencies)
    with building(name) as model:
        scale = data_scale("measurements", Spread.of(observed.values, observed.frequencies))
        rows = row_dims("mean", mean, observed), row_dims("sd", sd, observed)
        observe("values", NORMAL, observed, *mean_and_sd(mean, sd, scale, rows=rows))
    return model
