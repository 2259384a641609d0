"""The gamma and exponential models of waiting times."""

from operator import attrgetter
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Constant, Variable
from pytensor.tensor.basic import Alloc
from scipy.special import gammainc, gammaln, xlogy

from likebayes_pm.core.checks import refuse_entries
from likebayes_pm.core.conjugate import Conjugate, combine, gamma_posterior
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import building
from likebayes_pm.core.factory.parameters import FREE, Parameter, parameter
from likebayes_pm.core.factory.priors import UniformOdds
from likebayes_pm.core.factory.scales import Rate, data_scale
from likebayes_pm.core.factory.supports import POSITIVE
from likebayes_pm.core.graphs import unwrap
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import Likelihood, Point
from likebayes_pm.counts.univariate.distributions import observe, row_dims
from likebayes_pm.counts.univariate.family import ContinuousFamily, free_number, unrestricted
from likebayes_pm.counts.univariate.reading import Observed, read_observations


class GammaFamily(ContinuousFamily):
    name = "gamma"
    parameter_names = ("shape", "rate")

    def log_probs(self, values: Variable, sizes: Variable, shape: Variable, rate: Variable) -> Variable:
        logs = pt.log(pt.maximum(values, 1e-300))  # the exponential has a density at 0
        density = shape * pt.log(rate) - pt.gammaln(shape) + (shape - 1) * logs - rate * values
        return pt.switch((values >= 0) & (rate > 0) & (shape > 0), density, -np.inf)

    def draw(self, rng: np.random.Generator, sizes: NDArray, shape: NDArray, rate: NDArray) -> NDArray:
        return rng.gamma(shape, 1 / rate, sizes.shape)

    def cdf(self, values: NDArray, shape: NDArray, rate: NDArray) -> NDArray:
        return gammainc(shape, rate * values)

    def admit(self, observed: Observed, what: str, parameters: Any) -> Observed:
        _check_support(observed, what, parameters.shape)
        return observed

    def closed_form_ml(self, likelihood: Likelihood, data: Observed) -> Point | None:
        shape = likelihood.constant(likelihood.parameters.shape)
        name = unrestricted(likelihood, likelihood.parameters.rate, 0, np.inf)
        return None if shape is None or name is None else {name: shape / data.mean(data.values)}

    def conjugate(self, likelihood: Likelihood, data: Observed) -> Conjugate | None:
        shape = likelihood.constant(likelihood.parameters.shape)
        rate = free_number(likelihood, likelihood.parameters.rate)
        if shape is None or rate is None:
            return None
        posterior = gamma_posterior(likelihood.model, rate, shape * data.sum(1), data.sum(data.values))
        return combine([posterior], float(data.sum(xlogy(shape - 1, data.values) - gammaln(shape))))


GAMMA = GammaFamily()


@route
def exponential(
    values: Any, *, rate: Parameter = FREE, column: str | None = None, frequencies: Any = None, name: str = ""
) -> pm.Model:
    r"""Independent waiting times between events that happen at a constant rate.

    .. math:: p(x) = \lambda e^{-\lambda x}

    Parameters
    ----------
    values
        :math:`x`: a list, Series, file or frequency table. Durations count in days.
    rate
        :math:`\lambda`. By default exponential, and its mean is 1 over the mean of the data. Any Gamma prior
        has an exact posterior and evidence.
    column, frequencies, name
        As for `poisson`.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> print(lb.fit_ml(lb.exponential([0.5, 1.5, 4.0, 2.0])).point["rate"].round(2))
    0.5
    """
    observed = read_observations(values, "values", discrete=False, column=column, frequencies=frequencies)
    with building(name) as model:
        _observe_gamma(observed, pt.constant(1.0, dtype="float64"), rate)
    return model


@route
def gamma(
    values: Any,
    *,
    shape: Parameter = FREE,
    rate: Parameter = FREE,
    column: str | None = None,
    frequencies: Any = None,
    name: str = "",
) -> pm.Model:
    r"""Independent positive measurements from a gamma distribution, whose mean is ``shape / rate``.

    .. math:: p(x) = \beta^\alpha x^{\alpha - 1} e^{-\beta x} / \Gamma(\alpha)

    Parameters
    ----------
    values
        :math:`x`: a list, Series, file or frequency table.
    shape
        :math:`\alpha`. By default :math:`\alpha / (1 + \alpha)` is uniform.
    rate
        :math:`\beta`. By default exponential, and its mean is :math:`\alpha` over the mean of the data. With a
        fixed shape, any Gamma prior has an exact posterior and evidence.
    column, frequencies, name
        As for `poisson`.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> fit = lb.fit_ml(lb.gamma([0.5, 1.5, 4.0, 2.0]))
    >>> print(fit.point["shape"].round(2), fit.point["rate"].round(2))
    2.19 1.1
    """
    observed = read_observations(values, "values", discrete=False, column=column, frequencies=frequencies)
    with building(name) as model:
        rows = row_dims("shape", shape, observed)
        shape = parameter("shape", shape, default=UniformOdds.dist, support=POSITIVE, dims=rows)
        _observe_gamma(observed, shape, rate)
    return model


def _observe_gamma(observed: Observed, shape: Variable, rate: Parameter) -> None:
    _check_support(observed, "values", shape)
    scale = data_scale("waiting times", Rate(observed.sum(1), observed.sum(observed.values)))

    def default() -> Variable:
        if not scale.summary.has_scale:
            raise InputError("The values are all 0, so they give rate no scale. Give rate= a prior.")
        typical_shape = shape.mean() if shape.ndim else shape
        return pm.Exponential.dist(scale=typical_shape * scale.data("rate_prior_scale", attrgetter("rate")))

    rate = parameter("rate", rate, default=default, support=POSITIVE, dims=row_dims("rate", rate, observed))
    observe("values", GAMMA, observed, shape, rate)


def _check_support(observed: Observed, what: str, shape: Variable) -> None:
    if isinstance(shape.owner_op, Alloc):  # one value, repeated over the rows of a regression
        shape = unwrap(shape.owner.inputs[0])
    if isinstance(shape, Constant) and shape.data == 1:  # the exponential
        bad, rule = observed.values < 0, "Give values of 0 or more."
    else:
        bad, rule = observed.values <= 0, "A gamma model needs values above 0."
    refuse_entries(bad, observed.values, what, rule, [observed.labels])
