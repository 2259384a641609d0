"""The log-likelihood at given values: its total, or one term for each unit of the data."""

from functools import reduce
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from likebayes_pm.core.checks import place
from likebayes_pm.core.draws import parameter_draws
from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import Point
from likebayes_pm.inference.model.roles import latent_variables, likelihood_parameters, require_split
from likebayes_pm.inference.model.terms import total
from likebayes_pm.inference.model.units import Units, units
from likebayes_pm.inference.model.workspace import workspace


@route
def log_likelihood(model: pm.Model, /, **values: Any) -> float:
    """The log probability of the data at given values of the free parameters.

    Parameters
    ----------
    model
        Any PyMC model with observed data, a factory's or your own.
    **values
        A value for each free parameter. Priors play no part, so it need not lie within its prior. Labelled
        values are matched by label, and a scalar is repeated to a parameter's shape. For a prefixed name,
        unpack a mapping: ``**{"gene1::kappa": 2}``.

    Returns
    -------
    float
        In nats, constants included. Impossible data gives ``-inf``.

    Examples
    --------
    The probability of 3 colonies on a dish, where 5 are expected:

    >>> import numpy as np
    >>> import likebayes_pm as lb
    >>> print(np.exp(lb.log_likelihood(lb.poisson([3]), rate=5)).round(4))
    0.1404
    """
    work = workspace(model)
    require_split(model)
    free = [rv.name for rv in model.free_RVs]
    if unknown := [name for name in values if name not in free]:
        raise InputError(f"{listing(unknown)} is not a free parameter. This model has {listing(free, 20)}.")
    needed = likelihood_parameters(model)
    if latent := latent_variables(model):
        raise ModelError(
            f"The likelihood integrates out {listing(rv.name for rv in latent)}, which log_likelihood does "
            "not do. Fix the other parameters with pm.do and read fit_ml(model).log_likelihood."
        )
    draws = parameter_draws(model, values, needed)
    for rv in needed:
        value = _broadcast(rv.name, draws[rv.name][0], work.shape(rv.name), model.rvs_to_transforms[rv])
        draws[rv.name] = value[None]
    return float(total_log_likelihood(model, draws)[0])


def _broadcast(name: str, value: NDArray, shape: tuple[int, ...], transform: Any) -> NDArray:
    """``value`` in its parameter's shape. One number for a simplex of two is the first probability."""
    simplex = getattr(transform, "name", "") == "simplex"
    if simplex and value.ndim == 0 and shape[-1] == 2:
        value = np.array([value, 1 - value])
    try:
        return np.broadcast_to(value, shape)
    except ValueError:
        raise InputError(f"{name} has shape {value.shape}. Give shape {shape}.") from None


def total_log_likelihood(model: pm.Model, draws: Point) -> NDArray:
    """The log-likelihood at each draw, without compiling anything."""
    work = workspace(model)
    [values] = work.evaluate(
        "total", lambda: [total(list(work.terms.likelihood.values()))], draws, stable=True
    )
    return np.where(np.isnan(values), -np.inf, values)


def pointwise_terms(model: pm.Model, draws: Point) -> dict[str, NDArray]:
    """Each likelihood's terms at each draw."""
    work = workspace(model)
    values = work.evaluate("pointwise", lambda: list(work.unit_terms.values()), draws, stable=True)
    return dict(zip(work.unit_terms, values, strict=True))


def log_prior_terms(model: pm.Model, draws: Point) -> dict[str, NDArray]:
    """Each term of the prior at each draw, on its variable's own scale."""
    work = workspace(model)
    values = work.evaluate("log prior", lambda: list(work.terms.prior.values()), draws, stable=True)
    return dict(zip(work.terms.prior, values, strict=True))


def grouped_terms(model: pm.Model, groups: list[list[Units]], draws: Point) -> NDArray:
    """A row for each draw, with one term for each unit of ``groups`` that occurs in the data."""
    found = pointwise_terms(model, draws)
    summed = [reduce(np.add, (found[part.name] for part in group)) for group in groups]
    present = np.flatnonzero(np.concatenate([group[0].counts.ravel() for group in groups]))
    return np.hstack([array.reshape(len(array), -1) for array in summed]).take(present, axis=1)


def impossible_data_error(model: pm.Model, point: Point) -> ModelError:
    """The error for a model whose density is nowhere finite, naming the observations to blame."""
    terms = pointwise_terms(model, {name: value[None] for name, value in point.items()})
    for part in units(model):
        bad = np.argwhere(~np.isfinite(terms[part.name][0]) & (part.counts > 0))
        if len(bad):
            labels = [part.labels(model).get(dim) for dim in part.dims]
            more = f", like {len(bad) - 1} more," if len(bad) > 1 else ""
            return ModelError(
                f"The data are impossible under this model: the {part.unit} {place(part.name, bad[0], labels)}"
                f"{more} has probability zero at every start. Check that entry, or free the fixed values that "
                "rule it out."
            )
    return ModelError(
        "The log density or its gradient is not finite at any start. model.debug() shows which term is to "
        "blame; check the priors and fixed values, or give starting values."
    )
