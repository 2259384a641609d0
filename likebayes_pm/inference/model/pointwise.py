"""The log-likelihood at given values, whole or one term a unit.

Models that leave open what one unit of their data is. LOO, BIC and the bootstrap depend on that.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray

from likebayes_pm.core.checks import place
from likebayes_pm.core.draws import parameter_draws
from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.factory.supports import is_random
from likebayes_pm.core.graphs import current_values, unwrap
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import Point
from likebayes_pm.inference.model.roles import latent_variables, likelihood_parameters, require_split
from likebayes_pm.inference.model.terms import total
from likebayes_pm.inference.model.workspace import workspace


@route
def log_likelihood(model: pm.Model, /, **values: Any) -> float:
    """The log probability of the data at the given values of the free parameters, constants included.

    Priors play no part, so a value need not lie within its prior. Labelled values are matched by label, and
    a scalar is repeated to a parameter's shape. For a prefixed name, unpack a mapping:
    ``log_likelihood(model, **{"gene1::kappa": 2})``. Impossible data gives ``-inf``.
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
        draws[rv.name] = _shaped(
            rv.name, draws[rv.name][0], work.shape(rv.name), model.rvs_to_transforms[rv]
        )[None]
    return float(total_log_likelihood(model, draws)[0])


def _shaped(name: str, value: NDArray, shape: tuple[int, ...], transform: Any) -> NDArray:
    simplex = getattr(transform, "name", "") == "simplex"
    if simplex and value.ndim == 0 and shape[-1] == 2:
        value = np.array([value, 1 - value])
    try:
        value = np.broadcast_to(value, shape)
    except ValueError:
        raise InputError(f"{name} has shape {value.shape}. Give shape {shape}.") from None
    return value


def total_log_likelihood(model: pm.Model, draws: Point) -> NDArray:
    """The log-likelihood at each draw, without compiling anything."""
    work = workspace(model)
    [values] = work.evaluate(
        "total", lambda: [total(list(work.terms.likelihood.values()))], draws, stable=True
    )
    return np.where(np.isnan(values), -np.inf, values)


@dataclass(frozen=True)
class Units:
    """The pointwise terms of one likelihood."""

    name: str
    unit: str
    dims: tuple[str, ...]
    counts: NDArray
    """How many units each term stands for."""
    independent: bool


def units(model: pm.Model) -> list[Units]:
    work = workspace(model)
    found = {likelihood.rv.name: likelihood for likelihood in likelihoods(model)}
    result = []
    for name in work.likelihood_names:
        likelihood = found.get(name)
        counts = None if likelihood is None else likelihood.multiplicities()
        counts = np.ones(work.unit_shape(name), dtype=np.int64) if counts is None else np.asarray(counts)
        if likelihood is None:
            dims = model.named_vars_to_dims.get(name) or [f"{name}_dim_{axis}" for axis in range(counts.ndim)]
            result.append(Units(name, "term", tuple(dims), counts, counts.size > 1))
        else:
            dims = likelihood.pointwise_dims(counts.ndim)
            dims += tuple(f"{name}_dim_{axis}" for axis in range(len(dims), counts.ndim))
            result.append(Units(name, likelihood.unit, dims, counts, likelihood.independent))
    return result


def group_by_unit(model: pm.Model, parts: list[Units]) -> list[list[Units]]:
    """Group the likelihoods of the same units: observed variables along the same named dimensions."""
    groups: dict[Any, list[Units]] = {}
    for part in parts:
        shared = part.dims and all(dim in model.coords for dim in part.dims) and np.all(part.counts == 1)
        groups.setdefault(part.dims if shared else part.name, []).append(part)
    return list(groups.values())


def count_units(model: pm.Model, parts: list[Units]) -> tuple[int, str]:
    """How many units there are, and what they are called."""
    kinds = {part.unit for part in parts}
    total = sum(group[0].counts.sum() for group in group_by_unit(model, parts))
    return int(total), kinds.pop() if len(kinds) == 1 else "observation"


def sample_size(model: pm.Model) -> tuple[int, str]:
    """What BIC counts: the units, or the entries of a series or vector that is one unit. 0 if unknown."""
    parts, sizes = (
        units(model),
        {likelihood.rv.name: likelihood.value.size for likelihood in likelihoods(model)},
    )
    count, unit = count_units(model, parts)
    for part in parts:
        if part.counts.sum() == 1 and sizes.get(part.name) != 1:
            if part.name not in sizes:
                return 0, "observation"
            count, unit = count + sizes[part.name] - 1, "observation"
    return count, unit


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
            labels = [model.coords.get(dim) for dim in part.dims]
            labels = [
                x if x is not None and len(x) == n else None
                for x, n in zip(labels, part.counts.shape, strict=True)
            ]
            more = f" and {len(bad) - 1} more" if len(bad) > 1 else ""
            return ModelError(
                f"The data are impossible under this model: the {part.unit} {place(part.name, bad[0], labels)}"
                f"{more} has probability zero at every start. Check that entry, or free the fixed values that "
                "rule it out."
            )
    return ModelError(
        "The log density or its gradient is not finite at any start. model.debug() shows which term is to "
        "blame; check the priors and fixed values, or give starting values."
    )


def ambiguous_units_note(model: pm.Model, counted_by: str = "LOO and BIC count") -> str:
    """What was taken as a unit, and how to say otherwise; empty if the model leaves no doubt."""
    groups = [group[0] for group in group_by_unit(model, units(model))]
    pairs = [pair for pair in combinations(groups, 2) if _may_share_rows(model, *pair)]
    if names := dict.fromkeys(part.name for pair in pairs for part in pair):
        return (
            f"{counted_by} the entries of {listing(names)} as separate units. That is wrong if they are "
            "of the same rows: then give each one entry a row, under the same dims. If they are not, give "
            "them different dims."
        )
    if weighted := [part.name for part in groups if _is_weighted(model, part)]:
        return (
            f"{counted_by} each entry of {listing(weighted)} as one unit. That is wrong if its weights "
            "count observations: then repeat the entries instead of weighting them."
        )
    return ""


def _is_potential(model: pm.Model, part: Units) -> bool:
    return model[part.name] in model.potentials


def _may_share_rows(model: pm.Model, first: Units, second: Units) -> bool:
    pair = first, second
    if all(part.dims and set(part.dims) <= set(model.coords) for part in pair):
        return not set(first.dims).isdisjoint(second.dims)
    if any(_is_potential(model, part) for part in pair):  # it may cover some of the rows, or sum them
        return True
    listed = all(np.all(part.counts == 1) for part in pair)  # a table of counts has no rows to share
    return listed and any(length > 1 and length in second.counts.shape for length in first.counts.shape)


def _is_weighted(model: pm.Model, part: Units) -> bool:
    """Whether a Potential is a product with whole numbers, as in ``counts * logp``."""
    term = unwrap(model[part.name])
    if not _is_potential(model, part) or term.owner_op != pt.mul:
        return False
    factors = current_values([factor for factor in term.owner.inputs if not is_random(factor)])
    return any(f.size > 1 and f.max() > 1 and np.all(f == np.round(np.abs(f))) for f in factors)
