"""Draws packaged as the groups that ArviZ expects."""

import json
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pymc.distributions.censored import CensoredRV

from likebayes_pm.core.draws import labelled
from likebayes_pm.core.graphs import current_values, random_parents
from likebayes_pm.core.protocols import Point
from likebayes_pm.inference.model.circular import mark_angles
from likebayes_pm.inference.model.per_observation import mark_per_observation
from likebayes_pm.inference.model.pointwise import log_prior_terms, pointwise_terms
from likebayes_pm.inference.model.provenance import other_data, provenance
from likebayes_pm.inference.model.roles import imputed_jointly, role
from likebayes_pm.inference.model.units import Units, units
from likebayes_pm.inference.model.workspace import workspace

_MAX_STORED_DATA = 10**7  # values in one array
_MAX_STORED_TERMS = 2 * 10**7  # pointwise log-likelihoods, over all draws
_LEADING = ("chain", "draw")
_ARVIZ_NAMES = {
    "logp": "lp",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "mean_tree_accept": "acceptance_rate",
}
"""For the statistics that nutpie names otherwise."""


def posterior_tree(
    model: pm.Model,
    values: Point,
    shape: tuple[int, int],
    method: str,
    seed: int,
    statistics: Mapping[str, NDArray] | None = None,
    log_likelihood: bool = True,
) -> xr.DataTree:
    """Package draws of the free variables, chain after chain. ``shape`` is (chains, draws)."""
    posterior = _by_chain(model, workspace(model).with_deterministics(values), shape)
    mark_angles(model, posterior)
    mark_per_observation(model, posterior)
    # ArviZ's diagnostics and plots expect this statistic, and only NUTS can diverge.
    statistics = {"diverging": np.zeros(shape, dtype=bool), **(statistics or {})}
    groups = {
        "posterior": posterior,
        "sample_stats": xr.Dataset(
            {_ARVIZ_NAMES.get(name, name): (_LEADING, array) for name, array in statistics.items()},
            {dim: posterior[dim] for dim in _LEADING},
        ),
        **_data_groups(model),
    }
    if log_likelihood and (terms := _log_likelihood_group(model, values, shape)) is not None:
        groups["log_likelihood"] = terms
        if _terms_add_up(model) and (priors := _log_priors(model, values)):
            groups["log_prior"] = _by_chain(model, priors, shape)
    tree = xr.DataTree.from_dict(groups)
    record = {
        name: json.dumps(v) if isinstance(v, dict) else v
        for name, v in asdict(provenance(model, seed)).items()
    }
    tree.attrs.update(record, method=method, inference_library="likebayes_pm")
    return tree


def _by_chain(model: pm.Model, arrays: Mapping[str, NDArray], shape: tuple[int, int]) -> xr.Dataset:
    return labelled(model, {name: v.reshape(*shape, *v.shape[1:]) for name, v in arrays.items()}, _LEADING)


def _data_groups(model: pm.Model) -> dict[str, xr.Dataset]:
    values = current_values([model.rvs_to_values[rv] for rv in model.observed_RVs])
    observed = {rv.name: value for rv, value in zip(model.observed_RVs, values, strict=True)}
    constant = other_data(model)
    for rv in model.observed_RVs:
        # ArviZ's survival curves look here, under the variable's name, for which times are not censored.
        if isinstance(rv.owner.op, CensoredRV) and not random_parents(model, [upper := rv.owner.inputs[2]]):
            constant[rv.name] = (observed[rv.name] < current_values([upper])[0]).astype(int)
    groups = {}
    for group, arrays in (("observed_data", observed), ("constant_data", constant)):
        if kept := {name: v.copy() for name, v in arrays.items() if v.size <= _MAX_STORED_DATA}:
            groups[group] = labelled(model, kept)
    return groups


def _log_likelihood_group(model: pm.Model, draws: Point, shape: tuple[int, int]) -> xr.Dataset | None:
    """One term for each unit; None if the model has no such terms, or they would be too many."""
    if any(role(model, term) is None for term in model.potentials) or imputed_jointly(model):
        return None
    parts = units(model)
    in_each_draw = sum(max(part.counts.size, part.counts.sum()) for part in parts)
    if not parts or in_each_draw * shape[0] * shape[1] > _MAX_STORED_TERMS:
        return None
    terms = pointwise_terms(model, draws)
    arrays = {part.name: _by_unit(model, part, terms[part.name], shape) for part in parts}
    return xr.Dataset(arrays, {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])})


def _by_unit(model: pm.Model, part: Units, terms: NDArray, shape: tuple[int, int]) -> xr.DataArray:
    """Each of ``terms`` repeated for as many units as it stands for."""
    # A unit without data, such as a column of gaps, has probability 1 in every draw, and az.loo rejects that.
    counts = np.where((terms == 0).all(axis=0), 0, part.counts)
    labels, attrs = part.labels(model), {"unit": part.unit}
    if (counts == 1).all():
        return xr.DataArray(
            terms.reshape(*shape, *counts.shape), labels, (*_LEADING, *part.dims), attrs=attrs
        )
    which = np.repeat(np.arange(counts.size), counts.ravel())
    dim = f"{part.name}_{part.unit.replace(' ', '_')}"
    keeps_labels = counts.ndim == 1 and labels and counts.max() == 1
    index = np.array(labels[part.dims[0]])[which] if keeps_labels else np.arange(len(which))
    return xr.DataArray(terms.reshape(*shape, -1)[..., which], {dim: index}, (*_LEADING, dim), attrs=attrs)


def _terms_add_up(model: pm.Model) -> bool:
    """Whether the leave-one-out terms sum to the log-likelihood, up to a constant. A chain's do not.

    ArviZ's power scaling takes their sum for the likelihood, and refuses to run without a ``log_prior``.
    """
    work = workspace(model)
    return all(
        part.independent or work.unit_terms[part.name] is work.terms.likelihood[part.name]
        for part in units(model)
    )


def _log_priors(model: pm.Model, draws: Point) -> dict[str, NDArray]:
    """Each term of the prior, on its variable's own scale; none if a draw has rounded onto an edge."""
    terms = log_prior_terms(model, draws)
    if not all(np.isfinite(term).all() for term in terms.values()):
        return {}
    for name, term in terms.items():
        # A term keeps its axes only if they are the first of its variable's, whose labels it then takes.
        if name not in draws or term.shape != draws[name].shape[: term.ndim]:
            terms[name] = term.reshape(len(term), -1).sum(axis=1)
    return terms
