"""New data under a fit or a posterior: scoring it and predicting it."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from scipy.special import logsumexp

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.draws import count_draws, labelled, parameter_draws, require_room
from likebayes_pm.core.errors import ModelError, ReliabilityWarning, counted, listing, warn
from likebayes_pm.core.graphs import require_model, shape_of
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import Likelihood, Point
from likebayes_pm.core.result import Result
from likebayes_pm.core.seeds import RandomSeed, resolve_seed
from likebayes_pm.inference.display import Displayed
from likebayes_pm.inference.model.new_data import with_data
from likebayes_pm.inference.model.pointwise import pointwise_terms, total_log_likelihood
from likebayes_pm.inference.model.roles import likelihood_potentials, require_split
from likebayes_pm.inference.model.simulation import predictive_draws
from likebayes_pm.inference.model.units import count_units, units
from likebayes_pm.inference.model.workspace import workspace

_MAX_SCORED_DRAWS = 4000
_MAX_SCORED_TERMS = 5 * 10**7  # over all draws
_OVERHEAD = 50  # what each simulation costs in memory beyond its values, in numbers


def _check_sizes(model: pm.Model, draws: Point) -> None:
    for name, values in draws.items():
        if (shape := workspace(model).shape(name)) != values.shape[1:]:
            raise ModelError(
                f"With this data {name} would have shape {shape}, and the result has {values.shape[1:]}. Each new "
                "group would need a parameter of its own; give data for the groups that were fitted."
            )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Score(Displayed, Result):
    """How well a fit or a posterior predicts some data."""

    log_density: float
    """The log probability of all the data together, averaged over the posterior."""
    elpd: float
    """The sum of the units' own log predictive densities, on the scale of `loo`."""
    pointwise: xr.Dataset
    """Those densities; for a table of counts, that of one unit of each kind."""
    n_units: int
    unit: str

    def _display(self) -> tuple[list[str], None]:
        return [
            f"Log predictive density {self.log_density:.4f}",
            f"elpd {self.elpd:.4f} over {counted(self.n_units, self.unit)}",
        ], None


@route
def score(
    model: pm.Model, result: Any, data: Any = None, *, observed: str | None = None, **more: Any
) -> Score:
    """How well a fitted model predicts new data, of any size: their log predictive density.

    Parameters
    ----------
    model
        The model that was fitted. It is left as it was.
    result
        A fit, or a posterior to average over.
    data, observed, **more
        The new data, as for `set_data`.

    Returns
    -------
    Score
        Its ``elpd`` is the sum of the new observations' log predictive densities.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.poisson([3, 5, 2, 4, 6])
    >>> round(lb.score(model, lb.fit_ml(model), [4, 9]).elpd, 2)
    -5.96
    """
    require_split(model)
    draws = parameter_draws(model, result, max_draws=_MAX_SCORED_DRAWS)
    with with_data(model, data, observed, more):
        _check_sizes(model, draws)
        parts = units(model)
        stride = max(1, count_draws(draws) * sum(part.counts.size for part in parts) // _MAX_SCORED_TERMS)
        terms = pointwise_terms(model, {name: values[::stride] for name, values in draws.items()})
        densities = {part.name: _log_mean(terms[part.name]) for part in parts}
        coords = {dim: labels for part in parts for dim, labels in part.labels(model).items()}
        elpd = sum(part.counts[part.counts > 0] @ densities[part.name][part.counts > 0] for part in parts)
        n_units, unit = count_units(model, parts)
        return Score(
            log_density=float(_log_mean(total_log_likelihood(model, draws))),
            elpd=float(elpd),
            pointwise=xr.Dataset({part.name: (part.dims, densities[part.name]) for part in parts}, coords),
            n_units=n_units,
            unit=unit,
        )


def _log_mean(logs: NDArray) -> NDArray:
    return np.asarray(logsumexp(logs, axis=0) - np.log(len(logs)))


def _numbers_in_a_simulation(model: pm.Model, draws: Point) -> int:
    simulated = sum(prod(shape_of(rv)) for rv in model.observed_RVs)
    return simulated + sum(values[0].size for values in draws.values()) + _OVERHEAD


def _with_gaps(likelihood: Likelihood) -> NDArray:
    """The data with NaN for a missing value, which our own distributions store as -1 among whole numbers."""
    value = likelihood.value
    coded = isinstance(likelihood.rv.owner.op, SimulatedRV) and value.dtype.kind == "i"
    return np.where(value == -1, np.nan, value) if coded and (value == -1).any() else value


@route
def predict(
    model: pm.Model,
    result: Any = None,
    data: Any = None,
    *,
    draws: int = 1000,
    random_seed: RandomSeed = None,
    observed: str | None = None,
    **more: Any,
) -> xr.DataTree:
    """Simulate data under a fit or a posterior.

    Parameters
    ----------
    model
        The model that was fitted. It is left as it was.
    result
        A fit, or a posterior to average over. Not needed if every parameter is fixed.
    data, observed, **more
        Other data, as for `set_data`, whose size, totals and covariates the simulations take. By default they
        are shaped like the model's own data.
    draws
        How many data sets to simulate.
    random_seed
        A whole number or a Generator, to repeat the result.

    Returns
    -------
    xarray.DataTree
        ArviZ's groups ``posterior_predictive`` and ``observed_data``; the latter holds ``data`` if that is
        given.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.poisson([3, 5, 2, 4, 6])
    >>> simulated = lb.predict(model, lb.fit_ml(model), random_seed=1).posterior_predictive["counts"]
    >>> simulated.shape[1:], round(float(simulated.mean()))
    ((1000, 5), 4)
    """
    require_model(model)
    if not model.observed_RVs:
        raise ModelError("The model has no observed variable to simulate; a Potential cannot be simulated.")
    if names := [term.name for term in likelihood_potentials(model)]:
        warn(
            f"The simulations leave out {listing(names)}, a Potential in the likelihood, and so any censoring, "
            "truncation or dependence that it stands for. Write it as a distribution, such as pm.Censored.",
            ReliabilityWarning,
        )
    rng = np.random.default_rng(resolve_seed(random_seed))
    values = parameter_draws(model, result)
    with with_data(model, data, observed, more):
        _check_sizes(model, values)
        require_room(whole_number(draws, "draws"), _numbers_in_a_simulation(model, values))
        # With one simulation for each draw the order is kept, since ArviZ's LOO-PIT pairs them by position.
        if (available := count_draws(values)) not in (1, draws):
            chosen = rng.choice(available, draws, replace=draws > available)
            values = {name: array[chosen] for name, array in values.items()}
        simulated = predictive_draws(model, values, rng, draws)
        one_chain = {name: array[None] for name, array in simulated.items()}
        groups = {"posterior_predictive": labelled(model, one_chain, ("chain", "draw"))}
        seen = {
            likelihood.rv.name: _with_gaps(likelihood)
            for likelihood in likelihoods(model)
            if likelihood.value.shape == simulated[likelihood.rv.name].shape[1:]
        }
        if seen:
            groups["observed_data"] = labelled(model, seen)
        return xr.DataTree.from_dict(groups)
