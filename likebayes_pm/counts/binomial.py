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
    titles = ("Binomial", "BetaBinomial")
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
    r"""Successes in independent trials that share one probability.

    .. math:: P(k) = \binom{n}{k} p^k (1 - p)^{n - k}

    Parameters
    ----------
    successes
        :math:`k`: one count, or several in any form that `poisson` takes.
    trials
        :math:`n`: one number, one for each count, or a column's name.
    prob
        :math:`p`. Uniform by default; any Beta prior has an exact posterior and evidence.
    column, frequencies, name
        As for `poisson`.

    Returns
    -------
    pymc.Model

    Examples
    --------
    Seven successes in ten trials, with a 95% profile-likelihood interval:

    >>> import likebayes_pm as lb
    >>> fit = lb.fit_ml(lb.binomial(7, 10))
    >>> print(fit.point["prob"].round(2), fit.interval("prob").values.round(2))
    0.7 [0.39 0.92]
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
    r"""Binomial counts whose probability varies from count to count.

    .. math:: k_i \sim \mathrm{Binomial}(n_i, p_i), \qquad p_i \sim \mathrm{Beta}\big(c\,p,\ c\,(1 - p)\big)

    Parameters
    ----------
    successes, trials
        :math:`k` and :math:`n`, as for `binomial`.
    prob
        :math:`p`, the mean probability. Uniform by default.
    concentration
        :math:`c`; the larger, the closer to a binomial. By default ``overdispersion`` is uniform.
    column, frequencies, name
        As for `poisson`.

    Returns
    -------
    pymc.Model
        It also reports ``overdispersion``, :math:`1 / (1 + c)`, the correlation between two trials of one
        count.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> fit = lb.fit_ml(lb.beta_binomial([0, 1, 9, 2, 7, 10], trials=10))
    >>> print(fit.point["prob"].round(2), fit.estimates["overdispersion"].values.round(2))
    0.49 0.53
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
