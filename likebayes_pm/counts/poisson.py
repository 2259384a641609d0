"""The Poisson model of counts of events, and its negative binomial, zero-inflated and mixture forms."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable
from scipy.special import gammaln, xlogy

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.conjugate import Conjugate, combine, gamma_posterior
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import building, dimension
from likebayes_pm.core.factory.ordering import SortedRV, is_symmetric
from likebayes_pm.core.factory.parameters import FREE, Parameter, flat_dirichlet, parameter
from likebayes_pm.core.factory.priors import UniformOdds, probability
from likebayes_pm.core.factory.scales import Rate, data_scale
from likebayes_pm.core.factory.supports import NONNEGATIVE, POSITIVE, SIMPLEX, prior_bounds
from likebayes_pm.core.graphs import shape_of
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import Likelihood, Point
from likebayes_pm.counts.closed_forms import free_simplex
from likebayes_pm.counts.univariate.count_family import MAX_RANGE, CountFamily, within_bounds
from likebayes_pm.counts.univariate.distributions import observe, row_dims
from likebayes_pm.counts.univariate.family import free_number
from likebayes_pm.counts.univariate.kernels import UNBOUNDED
from likebayes_pm.counts.univariate.reading import Observed, read_observations

type Range = tuple[int | None, int | None] | None

MAX_COMPONENTS = 50
_MAX_MEAN = 1e18  # NumPy draws no Poisson count with a mean much beyond this


class PoissonFamily(CountFamily):
    """Mixtures of negative binomials, whose means are rates and whose dispersion is 1 / alpha."""

    name = "events"
    titles = ("Poisson", "NegativeBinomial")
    size_name = "exposure"
    has_trials = 0

    def draw_component(
        self, rng: np.random.Generator, sizes: NDArray, means: NDArray, dispersion: Any
    ) -> NDArray:
        spread = rng.gamma(1 / dispersion, dispersion, sizes.shape) if np.all(dispersion > 0) else 1.0
        return rng.poisson(np.minimum(means * sizes * spread, _MAX_MEAN))

    def _log_constant(self, data: Observed) -> float:
        return float(data.sum(xlogy(data.values, data.sizes) - gammaln(data.values + 1.0)))

    def conjugate(self, likelihood: Likelihood, data: Observed) -> Conjugate | None:
        rate = free_number(likelihood, likelihood.parameters.means)
        if rate is None or not self.is_single(likelihood):
            return None
        posterior = gamma_posterior(likelihood.model, rate, data.sum(data.values), data.sum(data.sizes))
        return combine([posterior], self._log_constant(data))

    def components(self, likelihood: Likelihood) -> Variable | None:
        rates = likelihood.parameters.means
        return rates if rates.name is not None and shape_of(rates)[0] > 1 else None

    def starts(
        self, likelihood: Likelihood, data: Observed, rng: np.random.Generator, count: int | None
    ) -> list[Point]:
        """The overall rate; for a mixture, rates at even quantiles of the data and then at random ones."""
        rates = likelihood.free(likelihood.parameters.means)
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
        # The factors separate tied rates, which EM never would.
        return [{rates.name: point * (1 + 0.1 * np.arange(k))} for point in found]

    def em_step(
        self, likelihood: Likelihood, data: Observed
    ) -> Callable[[Point], tuple[float, Point]] | None:
        weights = free_simplex(likelihood, likelihood.parameters.weights)
        rates = likelihood.free(likelihood.parameters.means)
        if weights is None or rates is None or not self.is_plain(likelihood) or not _takes_any_rates(rates):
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
            following = {weights.name: data.mean(share)[order], rates.name: fitted[order]}
            return constant + float(data.sum(total)), following

        return step


def _takes_any_rates(rates: Variable) -> bool:
    """Whether the prior allows all positive rates, in increasing order if it sorts them."""
    unsorted = rates.owner.inputs[0] if isinstance(rates.owner.op, SortedRV) else rates
    return prior_bounds(unsorted) == (0, np.inf)


POISSON = PoissonFamily()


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
        prior has an exact posterior and evidence. For a regression, give an expression with a value for each
        row of ``counts``; so may any parameter of these factories.
    zero_inflation
        The probability of a zero that the Poisson process has no part in; ``"free"`` makes it uniform.
    truncate
        The least and greatest count that could be recorded, such as ``(1, None)``. Counts outside are left
        out, and the probabilities are renormalised.
    column, frequencies
        For a table: the column of counts, and the frequency of each (a column's name, or the numbers).
    name
        A prefix for the variables, to use the factory twice in one model.

    Returns
    -------
    pymc.Model

    Examples
    --------
    Deaths by horse kick in 200 corps-years, as a frequency table:

    >>> import likebayes_pm as lb
    >>> fit = lb.fit_ml(lb.poisson({0: 109, 1: 65, 2: 22, 3: 3, 4: 1}))
    >>> print(fit.point["rate"].round(2), fit.interval("rate").values.round(2))
    0.61 [0.51 0.72]
    """
    observed, bounds = read_events(counts, exposure, truncate, column, frequencies)
    with building(name) as model:
        mean = rate_parameter("rate", rate, observed, row_dims("rate", rate, observed))
        observe("counts", POISSON, observed, *_zero_inflated(mean, zero_inflation, observed), 0.0, bounds)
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
    r"""Counts that vary more than Poisson counts, because their rates follow a gamma distribution.

    .. math:: \mathrm{E}(y) = \mu t, \qquad \mathrm{Var}(y) = \mu t + (\mu t)^2 / \alpha

    Parameters
    ----------
    counts, exposure
        :math:`y` and :math:`t`, as for `poisson`.
    mean
        :math:`\mu`, for a unit of exposure. By default exponential, with the data's overall rate as its mean.
    alpha
        :math:`\alpha`; the larger, the closer to a Poisson. By default :math:`\alpha / (1 + \alpha)` is
        uniform.
    zero_inflation, truncate, column, frequencies, name
        As for `poisson`.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> fit = lb.fit_ml(lb.negative_binomial([0, 3, 0, 1, 9, 2, 0, 14, 5, 6]))
    >>> print(fit.point["mean"].round(1), fit.point["alpha"].round(2))
    4.0 0.7
    """
    observed, bounds = read_events(counts, exposure, truncate, column, frequencies)
    with building(name) as model:
        centre = rate_parameter("mean", mean, observed, row_dims("mean", mean, observed))
        rows = row_dims("alpha", alpha, observed)
        shape = parameter("alpha", alpha, default=UniformOdds.dist, support=POSITIVE, dims=rows)
        mixture = _zero_inflated(centre, zero_inflation, observed)
        observe("counts", POISSON, observed, *mixture, 1 / shape, bounds)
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
    r"""Counts that each come from one of several Poisson components.

    .. math:: P(y) = \sum_k w_k \, \mathrm{Poisson}(y \mid \lambda_k t)

    `state_probabilities` gives each count's component.

    Parameters
    ----------
    counts, exposure
        :math:`y` and :math:`t`, as for `poisson`.
    components
        Their number, at least 2. If the priors treat them alike, they are numbered by increasing rate.
    weights
        :math:`w`, the shares of the components. Uniform by default.
    rate
        :math:`\lambda`. By default each is exponential, with the data's overall rate as its mean.
    truncate
        As for `poisson`. The mixture is renormalised as a whole, so ``weights`` are the shares before
        truncation.
    column, frequencies, name
        As for `poisson`.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> fit = lb.fit_ml(lb.poisson_mixture([0, 1, 2, 1, 0, 2, 19, 21]))
    >>> print(fit.point["weights"].round(2), fit.point["rate"].round(1))
    [0.75 0.25] [ 1. 20.]
    """
    k = whole_number(components, "components", minimum=2, maximum=MAX_COMPONENTS)
    observed, bounds = read_events(counts, exposure, truncate, column, frequencies)
    with building(name) as model:
        dim = dimension("component", k)
        weight_rows, rate_rows = (
            row_dims("weights", weights, observed, 1),
            row_dims("rate", rate, observed, 1),
        )
        shares = parameter(
            "weights", weights, default=lambda: flat_dirichlet(dim), support=SIMPLEX, dims=[*weight_rows, dim]
        )
        by_row = bool(weight_rows or rate_rows)
        exchangeable = not by_row and all(is_symmetric(given, (k,), (0,)) for given in (weights, rate))
        rates = rate_parameter("rate", rate, observed, (*rate_rows, dim), ordered=exchangeable)
        observe("counts", POISSON, observed, shares, rates, 0.0, bounds)
    return model


def read_events(
    counts: Any, exposure: Any, truncate: Range, column: str | None, frequencies: Any
) -> tuple[Observed, NDArray]:
    """The counts that ``truncate`` keeps, and its two bounds."""
    if truncate is not None and (not isinstance(truncate, tuple | list) or len(truncate) != 2):
        raise InputError(f"truncate is {truncate!r}. Give the least and greatest count, such as (1, None).")
    low, high = truncate or (None, None)
    lower = 0 if low is None else whole_number(low, "truncate[0]", minimum=0, maximum=MAX_RANGE)
    upper = UNBOUNDED
    if high is not None:
        upper = whole_number(high, "truncate[1]", minimum=lower + 1, maximum=lower + MAX_RANGE)
    observed = read_observations(
        counts, "counts", discrete=True, column=column, frequencies=frequencies, exposure=exposure
    )
    bounds = np.array([lower, upper])
    return within_bounds(observed, "counts", bounds), bounds


def rate_parameter(
    name: str, given: Parameter, observed: Observed, dims: tuple[str, ...] = (), ordered: bool = False
) -> Variable:
    """A rate whose default prior is exponential, with the data's overall rate as its mean."""
    scale = data_scale("counts", Rate(observed.sum(observed.values), observed.sum(observed.sizes)))

    def default() -> Variable:
        return pm.Exponential.dist(scale=scale.data(f"{name}_prior_mean", attrgetter("rate")))

    return parameter(name, given, default=default, support=NONNEGATIVE, dims=dims, ordered=ordered)


def _zero_inflated(mean: Variable, zero_inflation: Parameter, observed: Observed) -> tuple[Any, Variable]:
    """Zero inflation as a mixture: the weights and means of its components."""
    if isinstance(zero_inflation, int | float) and zero_inflation == 0:
        return np.ones(1), pt.expand_dims(mean, -1)
    zeros = probability(
        "zero_inflation", zero_inflation, row_dims("zero_inflation", zero_inflation, observed)
    )
    return pt.stack([zeros, 1 - zeros], axis=-1), pt.stack([pt.zeros_like(mean), mean], axis=-1)
