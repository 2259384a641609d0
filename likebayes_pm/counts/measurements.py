"""Factories for continuous measurements of one quantity."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

import likebayes_pm.counts.sample_shortcuts  # noqa: F401  (registers them)
from likebayes_pm.core.building import building, data
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.parameters import FREE, Parameter, parameter
from likebayes_pm.core.priors import RootInverseGamma, UniformOdds
from likebayes_pm.core.supports import POSITIVE, REAL
from likebayes_pm.counts.observations import Observed, read_observations
from likebayes_pm.counts.samples import LAWS, observe

_PRIOR_WIDTH = 10.0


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
    centre = observed.mean(observed.values)
    with building(name) as model:
        variance = observed.mean((observed.values - centre) ** 2) * (np.ptp(observed.values) > 0)
        observe("values", "normal", observed, *location_and_scale(mean, sd, centre, variance))
    return model


def location_and_scale(
    mean: Parameter, sd: Parameter, centre: Any, variance: Any, dims: tuple[str, ...] = ()
) -> tuple[Variable, Variable]:
    """Add ``mean`` and ``sd``, with default priors on the scale of data with this centre and variance."""

    def default_sd() -> Variable:
        if not np.all(variance > 0):
            raise InputError(
                "The values of a variable are all equal, so they give sd no scale. "
                "Fix sd= or give it a prior."
            )
        return RootInverseGamma.dist(1.0, data("sd_prior_beta", variance / 2, dims))

    scale = parameter("sd", sd, default=default_sd, support=POSITIVE, dims=dims)

    def default_mean() -> Variable:
        return pm.Normal.dist(data("mean_prior_centre", centre, dims), _PRIOR_WIDTH * scale)

    return parameter("mean", mean, default=default_mean, support=REAL, dims=dims), scale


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

    def default() -> Variable:
        if not (mean := observed.mean(observed.values)):
            raise InputError("The values are all 0, so they give rate no scale. Give rate= a prior.")
        return pm.Exponential.dist(scale=shape * data("rate_prior_scale", 1 / mean))

    observe("values", "gamma", observed, shape, parameter("rate", rate, default=default, support=POSITIVE))
