"""The binomial and beta-binomial models of successes in trials."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable
from scipy.special import gammaln

from likebayes_pm.core.conjugate import Conjugate, beta_posterior, combine
from likebayes_pm.core.factory.building import building
from likebayes_pm.core.factory.parameters import FREE, Parameter, parameter
from likebayes_pm.core.factory.priors import UniformOdds, probability
from likebayes_pm.core.factory.supports import POSITIVE
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import Likelihood
from likebayes_pm.counts.univariate.count_family import ALL_COUNTS, CountFamily
from likebayes_pm.counts.univariate.distributions import observe, row_dims
from likebayes_pm.counts.univariate.family import free_number
from likebayes_pm.counts.univariate.reading import Observed, read_observations


class BinomialFamily(CountFamily):
    """Mixtures of beta-binomials, whose means are probabilities and whose dispersion is 1 / concentration."""

    name = "trials"
    size_name = "trials"
    has_trials = 1

    def draw_component(
        self, rng: np.random.Generator, sizes: NDArray, means: NDArray, dispersion: Any
    ) -> NDArray:
        if np.all(dispersion > 0):
            shapes = np.maximum(np.array([means, 1 - means]) / dispersion, 1e-300)
            means = rng.beta(shapes[0], shapes[1], sizes.shape)
        return rng.binomial(sizes.astype(np.int64), means)

    def conjugate(self, likelihood: Likelihood, data: Observed) -> Conjugate | None:
        prob = free_number(likelihood, likelihood.parameters.means)
        if prob is None or not self.is_single(likelihood):
            return None
        successes, failures = data.values, data.sizes - data.values
        constant = data.sum(gammaln(data.sizes + 1) - gammaln(successes + 1.0) - gammaln(failures + 1))
        posterior = beta_posterior(likelihood.model, prob, data.sum(successes), data.sum(failures))
        return combine([posterior], float(constant))


BINOMIAL = BinomialFamily()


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
        observe_successes("successes", observed, probability("prob", prob, row_dims("prob", prob, observed)))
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
        mean = probability("prob", prob, row_dims("prob", prob, observed))
        rows = row_dims("concentration", concentration, observed)
        strength = parameter(
            "concentration", concentration, default=UniformOdds.dist, support=POSITIVE, dims=rows
        )
        pm.Deterministic("overdispersion", 1 / (1 + strength), dims=rows or None)
        observe_successes("successes", observed, mean, 1 / strength)
    return model


def observe_successes(name: str, observed: Observed, prob: Variable, dispersion: Any = 0.0) -> None:
    observe(name, BINOMIAL, observed, np.ones(1), pt.expand_dims(prob, -1), dispersion, ALL_COUNTS)
