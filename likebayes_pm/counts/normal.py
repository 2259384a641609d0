"""Factories for continuous measurements of one quantity."""

from operator import attrgetter
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import building
from likebayes_pm.core.factory.parameters import FREE, Parameter, parameter
from likebayes_pm.core.factory.priors import UniformOdds, mean_and_sd
from likebayes_pm.core.factory.scales import Rate, Spread, data_scale
from likebayes_pm.core.factory.supports import POSITIVE
from likebayes_pm.core.options import route
from likebayes_pm.counts.univariate.distributions import LAWS, observe
from likebayes_pm.counts.univariate.observations import Observed, read_observations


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
    """Independent normal measurements. Give ``sd`` a number if it is known.

    By default sd² is InverseGamma(1, half the data's variance), and ``mean`` is normal around the data's
    with standard deviation 10 × ``sd``. These are conjugate, so the posterior and the evidence are exact.
    ``values``, ``column``, ``frequencies`` and ``name`` are as for `poisson`.
    """
    observed = read_observations(values, "values", discrete=False, column=column, frequencies=frequencies)
    with building(name) as model:
        scale = data_scale("measurements", Spread.of(observed.values, observed.frequencies))
        observe("values", "normal", observed, *mean_and_sd(mean, sd, scale))
    return model


@route
def exponential(
    values: Any, *, rate: Parameter = FREE, column: str | None = None, frequencies: Any = None, name: str = ""
) -> pm.Model:
    """Independent waiting times with a constant ``rate``.

    By default the rate is exponential, with one over the data's mean as its mean. Any Gamma prior has an
    exact posterior and evidence. The other arguments are as for `poisson`.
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
    """Independent gamma measurements, with mean ``shape`` / ``rate``.

    By default shape / (1 + shape) is uniform, and the rate is exponential with ``shape`` over the data's mean
    as its mean. With a fixed shape, any Gamma prior on the rate has an exact posterior and evidence. The
    other arguments are as for `poisson`.
    """
    observed = read_observations(values, "values", discrete=False, column=column, frequencies=frequencies)
    with building(name) as model:
        _observe_gamma(observed, parameter("shape", shape, default=UniformOdds.dist, support=POSITIVE), rate)
    return model


def _observe_gamma(observed: Observed, shape: Variable, rate: Parameter) -> None:
    LAWS["gamma"].admit(observed, "values", shape)
    scale = data_scale("waiting times", Rate(observed.sum(1), observed.sum(observed.values)))

    def default() -> Variable:
        if not scale.summary.has_scale:
            raise InputError("The values are all 0, so they give rate no scale. Give rate= a prior.")
        return pm.Exponential.dist(scale=shape * scale.data("rate_prior_scale", attrgetter("rate")))

    observe("values", "gamma", observed, shape, parameter("rate", rate, default=default, support=POSITIVE))
