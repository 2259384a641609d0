"""The posterior of any model, as an ArviZ `DataTree`."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.draws import labelled
from likebayes_pm.core.errors import ModelError, ReliabilityWarning, choose
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.records import RandomSeed, resolve_seed
from likebayes_pm.core.shortcuts import Point, shortcuts
from likebayes_pm.inference import exact
from likebayes_pm.inference.cross_validation import stored_terms
from likebayes_pm.inference.density import Target
from likebayes_pm.inference.diagnostics import largest_rhat
from likebayes_pm.inference.discrete import compound_steps
from likebayes_pm.inference.nuts import Chains, run_nuts
from likebayes_pm.inference.priors import require_proper
from likebayes_pm.inference.provenance import provenance
from likebayes_pm.inference.starts import chain_start
from likebayes_pm.inference.symmetry import best_draw, declared_symmetries, relabel
from likebayes_pm.inference.tempering import smc
from likebayes_pm.inference.workspace import workspace

_LARGEST_STORED_DATA = 10**7


def sample(
    model: pm.Model,
    draws: int = 1000,
    *,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    initvals: Mapping[str, Any] | None = None,
    method: str = "auto",
    log_likelihood: bool = True,
    **settings: Any,
) -> xr.DataTree:
    """Draw from the posterior.

    A conjugate model gets exact, independent draws. A model with discrete parameters gets PyMC's Metropolis
    and Gibbs steps beside NUTS. Any other gets nutpie's NUTS. The same seed gives the same draws on any
    number of cores.

    Parameters
    ----------
    draws, tune, chains, cores, random_seed, progressbar, initvals
        As in ``pm.sample``.
    method
        ``"nuts"`` skips any closed form. ``"smc"`` tempers particles from the prior, each chain a run of its
        own; it weighs separate modes, and records ``log_evidence`` and ``log_evidence_se`` in ``attrs``.
    log_likelihood
        Store the leave-one-out terms that ``az.loo`` reads, if they number at most 20 million.
    **settings
        For the sampler, such as ``target_accept=0.95``.

    Returns
    -------
    xarray.DataTree
        Its ``attrs`` record the method, seed, priors and data checksum. A `ReliabilityWarning` is raised if
        the chains disagree or many transitions diverge.
    """
    choose("method", method, ("auto", "nuts", "smc"))
    work, seed = workspace(model), resolve_seed(random_seed)
    shape = whole_number(chains, "chains"), whole_number(draws, "draws")
    if tune is not None:
        whole_number(tune, "tune", least=0)
    common: dict[str, Any] = {
        "draws": draws,
        "tune": tune,
        "chains": chains,
        "cores": cores,
        "progressbar": progressbar,
    }
    if (route := exact.own_route(model, "sample")) is not None:
        common |= {"method": method, "initvals": initvals, "log_likelihood": log_likelihood}
        return route(**common, random_seed=seed, **settings)
    if not model.free_RVs:
        raise ModelError(
            "Every parameter is fixed, so there is no posterior. Use log_likelihood, or free one."
        )
    statistics: dict[str, NDArray] = {}
    attrs: dict[str, float] = {}
    if method == "auto" and (conjugate := exact.conjugate(model)) is not None:
        method, drawn = "exact", conjugate.draw(np.random.default_rng(seed), chains * draws)
        values = {rv.name: drawn[rv.name] for rv in model.free_RVs}
    elif method == "auto" and work.discrete:
        method = "metropolis"
        values, statistics = compound_steps(model, seed, initvals=initvals, **common, **settings)
    else:
        target = work.target()
        if method == "smc":
            require_proper(model)
            chain_start(model, target, seed, 1)  # refuses impossible data, naming it
            with np.errstate(all="ignore"):
                particles = smc(model, target, np.random.default_rng(seed), draws, chains)
            points = (
                np.random.default_rng(seed).permutation(particles.points, axis=1).reshape(chains * draws, -1)
            )
            attrs = {"log_evidence": particles.estimate.log, "log_evidence_se": particles.estimate.se}
        else:
            run = posterior_chains(model, target, seed=seed, initvals=initvals, **common, **settings)
            method, points, statistics = "nuts", run.flat, run.statistics
            attrs = {"tune": run.tune}
        values = target.layout.constrain(points)
        if symmetries := declared_symmetries(model, target):
            values = relabel(symmetries, values, best_draw(target, points))[0]
    tree = posterior_tree(model, values, shape, method, seed, statistics, log_likelihood)
    tree.attrs.update(attrs)
    if method != "exact":
        _warn(values, shape, statistics)
    return tree


def sampler_settings(model: pm.Model) -> dict[str, Any]:
    """The settings for NUTS that the model's families ask for."""
    return {name: value for s in shortcuts(model) for name, value in s.sampler_settings().items()}


def posterior_chains(
    model: pm.Model,
    target: Target,
    *,
    seed: int,
    chains: int = 4,
    initvals: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Chains:
    """NUTS, with the families' starts and settings wherever the caller gives none."""
    chosen = sampler_settings(model) | {name: value for name, value in settings.items() if value is not None}
    return run_nuts(
        target, chain_start(model, target, seed, chains, initvals), seed=seed, chains=chains, **chosen
    )


def posterior_tree(
    model: pm.Model,
    values: Point,
    shape: tuple[int, int],
    method: str,
    seed: int,
    statistics: Mapping[str, NDArray] | None = None,
    log_likelihood: bool = True,
) -> xr.DataTree:
    """Package draws of the free variables, chain after chain, as ArviZ expects. ``shape`` is (chains, draws)."""
    leading = ("chain", "draw")
    everything = workspace(model).with_deterministics(values)
    posterior = labelled(
        model, {name: v.reshape(*shape, *v.shape[1:]) for name, v in everything.items()}, leading
    )
    groups = {"posterior": posterior}
    # ArviZ's diagnostics and plots expect this statistic, and exact draws never diverge.
    statistics = statistics or {"diverging": np.zeros(shape, dtype=bool)}
    coords = {dim: posterior[dim] for dim in leading}
    groups["sample_stats"] = xr.Dataset(
        {name: (leading, array) for name, array in statistics.items()}, coords
    )
    data = current_values([model.rvs_to_values[rv] for rv in model.observed_RVs])
    observed = {
        rv.name: v.copy()
        for rv, v in zip(model.observed_RVs, data, strict=True)
        if v.size <= _LARGEST_STORED_DATA
    }
    if observed:
        groups["observed_data"] = labelled(model, observed)
    if log_likelihood and (terms := stored_terms(model, values, shape)) is not None:
        groups["log_likelihood"] = terms
    tree = xr.DataTree.from_dict(groups)
    record = {
        name: json.dumps(v) if isinstance(v, dict) else v
        for name, v in asdict(provenance(model, seed)).items()
    }
    tree.attrs.update(record, method=method, inference_library="likebayes_pm")
    return tree


def _warn(values: Point, shape: tuple[int, int], statistics: Mapping[str, NDArray]) -> None:
    name, rhat = largest_rhat({name: v.reshape(*shape, -1) for name, v in values.items()})
    if rhat > 1.05:
        message = (
            f"The chains disagree: R-hat is {rhat:.2f} for {name}. Run more draws, or look for several modes."
        )
        warnings.warn(message, ReliabilityWarning, stacklevel=3)
    if (share := np.mean(statistics.get("diverging", 0.0))) > 0.01:
        message = f"{share:.1%} of the transitions diverged. Try target_accept=0.95, or a non-centred form."
        warnings.warn(message, ReliabilityWarning, stacklevel=3)
