"""Factories for counts of events and of successes."""

from operator import attrgetter
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import building, dimension
from likebayes_pm.core.factory.ordering import is_symmetric
from likebayes_pm.core.factory.parameters import FREE, Parameter, flat_dirichlet, parameter
from likebayes_pm.core.factory.priors import UniformOdds, probability
from likebayes_pm.core.factory.scales import Rate, data_scale
from likebayes_pm.core.factory.supports import NONNEGATIVE, POSITIVE, SIMPLEX
from likebayes_pm.core.options import route
from likebayes_pm.counts.univariate.count_family import MAX_RANGE
from likebayes_pm.counts.univariate.distributions import LAWS, observe
from likebayes_pm.counts.univariate.kernels import UNBOUNDED
from likebayes_pm.counts.univariate.observations import Observed, read_observations

type Range = tuple[int | None, int | None] | None

MAX_COMPONENTS = 50
ALL_COUNTS = np.array([0, UNBOUNDED])


@route
def poisson(
    counts: Any,
    *,
    exposure: Any = None,
    rate: Parameter = FREE,
    zero_inflation: Parameter = 0,
    truncate: Range = None,
    column: str | None = None,
    frequencies: Any = None,
    name: str = "",
) -> pm.Model:
    r"""Independent counts of events that happen at one rate.

    .. math:: P(y) = (\lambda t)^y e^{-\lambda t} / y!

    Parameters
    ----------
    counts
        A list, Series or file of counts; missing ones are left out. A frequency table is a mapping from
        count to frequency, or two columns with the second named ``frequency``.
    exposure
        :math:`t`: one number, one for each count, or a column's name.
    rate
        :math:`\lambda`. By default exponential, with the data's overall rate as its mean. Any Gamma
        prior has an exact posterior and evidence.
    zero_inflation
        The probability of a zero that the Poisson process has no part in; ``"free"`` makes it uniform.
    truncate
        The least and greatest count that could be recorded, such as ``(1, None)``. Counts outside are left
        out, and the probabilities are renormalised.
    column, frequencies
        For a table: the column of counts, and the frequency of each (a column's name, or the numbers).
    name
        A prefix for the variables, to use the factory twice in one model.
    """
    observed, bounds = read_events(counts, exposure, truncate, column, frequencies)
    with building(name) as model:
        mean = rate_parameter("rate", rate, observed)
        observe("counts", "events", observed, *_inflated(mean, zero_inflation), 0.0, bounds)
    return model


@route
def negative_binomial(
    counts: Any,
    *,
    exposure: Any = None,
    mean: Parameter = FREE,
    alpha: Parameter = FREE,
    zero_inflation: Parameter = 0,
    truncate: Range = None,
    column: str | None = None,
    frequencies: Any = None,
    name: str = "",
) -> pm.Model:
    """Poisson counts whose rates vary as a gamma distribution: the variance is mean + mean² / alpha.

    ``mean`` is per unit of exposure, with the default prior of `poisson`'s rate. By default
    alpha / (1 + alpha) is uniform. The other arguments are as for `poisson`.
    """
    observed, bounds = read_events(counts, exposure, truncate, column, frequencies)
    with building(name) as model:
        centre = rate_parameter("mean", mean, observed)
        shape = parameter("alpha", alpha, default=UniformOdds.dist, support=POSITIVE)
        observe("counts", "events", observed, *_inflated(centre, zero_inflation), 1 / shape, bounds)
    return model


@route
def poisson_mixture(
    counts: Any,
    *,
    components: int = 2,
    exposure: Any = None,
    weights: Parameter = FREE,
    rate: Parameter = FREE,
    truncate: Range = None,
    column: str | None = None,
    frequencies: Any = None,
    name: str = "",
) -> pm.Model:
    """Counts that each come from one of several Poisson components.

    ``weights`` is uniform by default, and each ``rate`` has the prior of `poisson`'s. If the priors treat
    the components alike, they are numbered by increasing rate. ``truncate`` renormalises the mixture as a
    whole, so ``weights`` are the shares before truncation. The other arguments are as for `poisson`.
    """
    k = whole_number(components, "components", minimum=2, maximum=MAX_COMPONENTS)
    observed, bounds = read_events(counts, exposure, truncate, column, frequencies)
    with building(name) as model:
        dim = dimension("component", k)
        shares = parameter(
            "weights", weights, default=lambda: flat_dirichlet(dim), support=SIMPLEX, dims=[dim]
        )
        alike = all(is_symmetric(given, (k,), (0,)) for given in (weights, rate))
        observe(
            "counts",
            "events",
            observed,
            shares,
            rate_parameter("rate", rate, observed, (dim,), alike),
            0.0,
            bounds,
        )
    return model


@route
def binomial(
    successes: Any,
    trials: Any,
    *,
    prob: Parameter = FREE,
    column: str | None = None,
    frequencies: Any = None,
    name: str = "",
) -> pm.Model:
    """Successes in independent trials that share one probability.

    ``successes`` is one count, or several in any form that `poisson` takes; ``trials`` is one number, one
    for each count, or a column's name. ``prob`` is uniform by default, and any Beta prior has an exact
    posterior and evidence.
    """
    observed = read_observations(
        successes, "successes", discrete=True, column=column, frequencies=frequencies, trials=trials
    )
    with building(name) as model:
        observe_successes("successes", observed, probability("prob", prob))
    return model


@route
def beta_binomial(
    successes: Any,
    trials: Any,
    *,
    prob: Parameter = FREE,
    concentration: Parameter = FREE,
    column: str | None = None,
    frequencies: Any = None,
    name: str = "",
) -> pm.Model:
    """Binomial counts whose probabilities vary as Beta(concentration × prob, concentration × (1 − prob)).

    The model also reports ``overdispersion``, 1 / (1 + concentration), the correlation between two trials
    of one count; it is uniform by default. The other arguments are as for `binomial`.
    """
    observed = read_observations(
        successes, "successes", discrete=True, column=column, frequencies=frequencies, trials=trials
    )
    with building(name) as model:
        mean = probability("prob", prob)
        strength = parameter("concentration", concentration, default=UniformOdds.dist, support=POSITIVE)
        pm.Deterministic("overdispersion", 1 / (1 + strength))
        observe_successes("successes", observed, mean, 1 / strength)
    return model


def observe_successes(name: str, observed: Observed, prob: Variable, dispersion: Any = 0.0) -> None:
    observe(name, "trials", observed, np.ones(1), pt.atleast_1d(prob), dispersion, ALL_COUNTS)


def read_events(
    counts: Any, exposure: Any, truncate: Range, column: str | None, frequencies: Any
) -> tuple[Observed, Any]:
    if truncate is not None and (not isinstance(truncate, tuple | list) or len(truncate) != 2):
        raise InputError(f"truncate is {truncate!r}. Give the least and greatest count, such as (1, None).")
    low, high = truncate or (None, None)
    lower = 0 if low is None else whole_number(low, "truncate[0]", minimum=0, maximum=MAX_RANGE)
    upper = (
        UNBOUNDED
        if high is None
        else whole_number(high, "truncate[1]", minimum=lower + 1, maximum=lower + MAX_RANGE)
    )
    observed = read_observations(
        counts, "counts", discrete=True, column=column, frequencies=frequencies, exposure=exposure
    )
    bounds = np.array([lower, upper])
    return LAWS["events"].admit(observed, "counts", None, None, None, bounds), bounds


def rate_parameter(
    name: str, given: Parameter, observed: Observed, dims: tuple[str, ...] = (), ordered: bool = False
) -> Variable:
    scale = data_scale("counts", Rate(observed.sum(observed.values), observed.sum(observed.sizes)))

    def default() -> Variable:
        return pm.Exponential.dist(scale=scale.data(f"{name}_prior_mean", attrgetter("rate")))

    return parameter(name, given, default=default, support=NONNEGATIVE, dims=dims, ordered=ordered)


def _inflated(mean: Variable, zero_inflation: Parameter) -> tuple[Any, Variable]:
    """The weights and means of the components."""
    if isinstance(zero_inflation, int | float) and zero_inflation == 0:
        return np.ones(1), pt.atleast_1d(mean)
    zeros = probability("zero_inflation", zero_inflation)
    return pt.stack([zeros, 1 - zeros]), pt.stack([0.0, mean])
