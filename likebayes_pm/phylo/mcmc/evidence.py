"""The evidence summed over topologies."""

import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise, takewhile

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.draws import parameter_draws
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.parallel import usable_cores
from likebayes_pm.inference.evidence.bridge import Estimate, solve_bridge
from likebayes_pm.inference.evidence.marginal_likelihood import Evidence
from likebayes_pm.inference.model.provenance import provenance
from likebayes_pm.inference.sampling.diagnostics import effective_sample_size
from likebayes_pm.phylo.mcmc.bridge_proposal import Sample, TreeProposal
from likebayes_pm.phylo.mcmc.chain import Chain
from likebayes_pm.phylo.mcmc.coupling import log_priors
from likebayes_pm.phylo.mcmc.priors import Priors, given_grouping
from likebayes_pm.phylo.mcmc.sampling import run_chains
from likebayes_pm.phylo.mcmc.tree_moves import log_likelihood
from likebayes_pm.phylo.mcmc.tree_sample import Forest
from likebayes_pm.phylo.substitution.rate_groupings import LEADERS
from likebayes_pm.phylo.topology.half_edges import set_process
from likebayes_pm.phylo.topology.packed_model import JUMPS, Settings
from likebayes_pm.phylo.topology.workspace import Bench

_RELIABLE_ERROR, _FEWEST_DRAWS = 0.25, 100
_STONE_RUNS, _STONE_CYCLES = 6, 60

type Rows = dict[str, NDArray]
"""As `run_chains` returns them."""


def tree_evidence(
    model: pm.Model,
    settings: Settings,
    priors: Priors,
    *,
    posterior: xr.DataTree | None,
    method: str,
    tolerance: float,
    random_seed: int,
    cores: int | None,
) -> Evidence:
    """Bridge sampling against a distribution of trees fitted to the draws, or else stepping stones."""
    if method not in ("auto", "bridge", "stepping_stone"):
        raise ModelError(f"method={method!r} cannot sum over this model's topologies. Use method='auto'.")
    tried: list[Estimate] = []
    limit, disagree = max(_RELIABLE_ERROR, tolerance), ""
    if method != "stepping_stone":
        given = None if posterior is None else _given_rows(model, settings, posterior)
        rows = given or run_chains(settings, priors, random_seed=random_seed, cores=cores)
        bridge = _bridge_over_models if settings.mixed else _bridge
        tried.append(bridge(settings, priors, rows, np.random.default_rng(random_seed)))
        disagree = Forest(settings.alignment.taxa, rows["parents"], rows["edges"]).disagreement
    if method != "bridge" and not (tried and tried[0].se <= limit):
        tried.append(_stepping_stones(settings, priors, random_seed, cores))
    best = min(tried, key=lambda estimate: np.nan_to_num(estimate.se, nan=np.inf))
    notes = [
        f"The error of the {e.method} estimate is {e.se:.2g}."
        if np.isfinite(e.se)
        else f"The {e.method} estimate failed, as the draws have too little in common."
        for e in tried
        if not e.se <= limit
    ]
    notes += ["A longer posterior gives bridge sampling a smaller error."] * (not best.se <= limit)
    disagree *= best.method == "bridge"
    notes += [f"In the posterior, {disagree}."] * bool(disagree)
    reliable = bool(best.se <= limit and not disagree)
    return Evidence(log=best.log, se=best.se, method=best.method, reliable=reliable, notes=tuple(notes))


def _given_rows(model: pm.Model, settings: Settings, posterior: xr.DataTree) -> Rows | None:
    """None if the draws are too few, or record the priors or the likelihood of another model."""
    chains, draws = (posterior["posterior"].sizes[dim] for dim in ("chain", "draw"))
    own_priors = provenance(model, None).priors
    if chains * draws < _FEWEST_DRAWS or json.loads(posterior.attrs.get("priors", "null")) not in (
        None,
        own_priors,
    ):
        return None
    found = parameter_draws(model, posterior)
    point = {name: found[rv.name].reshape(chains, draws, -1) for name, rv in settings.variables.items()}
    values = np.tile(settings.values, (chains, draws, 1))
    for name, where in settings.free.items():
        values[..., where] = point[name]
    rows, groups = (
        {"parents": point["topology"], "edges": point["branch_length"], "parameters": values},
        settings.groups,
    )
    if settings.mixed:
        grouping, gamma = (point[name] for name in JUMPS)
        rows["model"] = np.concatenate([LEADERS[grouping[..., 0]], gamma], axis=2)
        groups = _groups_of(settings, rows["model"][0, 0])
    if "sample_stats" in posterior.children and "data_log_likelihood" in posterior["sample_stats"]:
        recorded = posterior["sample_stats"].dataset["data_log_likelihood"].values[0, 0]
        height = _height(settings.bench(), rows["parents"][0, 0], rows["edges"][0, 0], values[0, 0], groups)
        if not np.isclose(height, recorded, rtol=1e-9):
            return None
    return rows


def _groups_of(settings: Settings, model: NDArray) -> NDArray:
    return np.concatenate([model[:6], settings.groups[6:-1], model[6:]])


def _height(bench: Bench, parents: NDArray, lengths: NDArray, values: NDArray, groups: NDArray) -> float:
    bench.place(parents, lengths)
    set_process(bench.messages, values, groups)
    return log_likelihood(bench.messages)


def _bridge_over_models(settings: Settings, priors: Priors, rows: Rows, rng: np.random.Generator) -> Estimate:
    """The evidence of the commonest substitution model, times its prior over its posterior probability."""
    models, counts = np.unique(rows["model"].reshape(-1, 7), axis=0, return_counts=True)
    if counts.max() < _FEWEST_DRAWS:
        return Estimate(np.nan, np.inf, "bridge")
    model = models[counts.argmax()]
    visits, leaders = (rows["model"] == model).all(axis=2), np.unique(model[:6])
    own = {name: rows[name][visits][None] for name in ("parents", "edges", "parameters")}
    own["parameters"][..., leaders] /= own["parameters"][..., leaders].sum(axis=2, keepdims=True)
    found = _bridge(
        replace(settings, groups=_groups_of(settings, model)), given_grouping(priors, leaders), own, rng
    )
    share = visits.mean()
    variance = (
        (1 - share) / share / min(effective_sample_size(visits.astype(float)), visits.size)
        if share < 1
        else 0.0
    )
    return Estimate(
        found.log - math.log(2 * len(LEADERS) * share), math.sqrt(found.se**2 + variance), "bridge"
    )


def _bridge(settings: Settings, priors: Priors, rows: Rows, rng: np.random.Generator) -> Estimate:
    """Each half of the draws fits the proposal for the other."""
    bench, (a, b, c) = settings.bench(), priors.tables.lengths

    def log_ratio(sample: Sample, proposal: TreeProposal) -> NDArray:
        forest, total = sample.forest, sample.forest.lengths.sum(axis=1)
        density = log_priors(priors.tables.values, sample.values) + priors.constant
        density += a * np.log(total) - b * total + c * np.log(forest.lengths).sum(axis=1)
        for draw in np.flatnonzero(np.isfinite(density)):
            parents = forest.topologies[forest.which[draw]]
            density[draw] += _height(
                bench, parents, forest.lengths[draw], sample.values[draw], settings.groups
            )
        return np.nan_to_num(
            density - proposal.log_density(sample), nan=-np.inf, posinf=np.inf, neginf=-np.inf
        )

    axis = int(len(rows["parents"]) == 1)
    pieces = [np.array_split(rows[name], 2, axis) for name in ("parents", "edges", "parameters")]
    halves = [
        Sample(Forest(settings.alignment.taxa, parents, lengths), values.reshape(-1, values.shape[-1]))
        for parents, lengths, values in zip(*pieces, strict=True)
    ]
    found = []
    for fitting, other in (halves, halves[::-1]):
        proposal = TreeProposal(fitting, priors.tables.values)
        with np.errstate(all="ignore"):
            old, new = (
                log_ratio(other, proposal),
                log_ratio(proposal.draw(2 * len(other.values), rng), proposal),
            )
        if np.isfinite(old).mean() < 0.1:
            return Estimate(np.nan, np.inf, "bridge")
        # A tree that the proposal lacks has an infinite ratio, and any large one counts the same.
        old = np.minimum(old, old[np.isfinite(old)].max() + 10)
        found.append(solve_bridge(old.reshape(other.forest.shape), new))
    logs, proposal_errors, posterior_errors = np.transpose(found)
    se = np.sqrt((proposal_errors**2).sum() + posterior_errors.sum() ** 2) / 2
    return Estimate(float(logs.mean()), float(max(se, abs(logs[0] - logs[1]) / 2)), "bridge")


def _stepping_stones(settings: Settings, priors: Priors, seed: int, cores: int | None) -> Estimate:
    """Independent runs from the posterior to the prior (Xie et al. 2011); their spread is the error."""
    stones = 40 + 4 * len(settings.alignment.taxa)
    heats, interrupted = np.linspace(1, 0, stones + 1) ** 5, threading.Event()

    def descend(own: np.random.SeedSequence) -> float:
        chain, bench, total = Chain(settings, priors.tables, own, 0, 0), settings.bench(), 0.0
        chain.advance(bench, 300, True)
        for above, heat in takewhile(lambda _: not interrupted.is_set(), pairwise(heats)):
            chain.ladder.heats[0] = heat
            chain.advance(bench, _STONE_CYCLES // 4, True)
            tops = np.array([chain.advance(bench, 1, False) for _ in range(_STONE_CYCLES)])
            total += np.logaddexp.reduce((above - heat) * tops) - math.log(len(tops))
        return total

    with ThreadPoolExecutor(usable_cores(cores)) as pool:
        try:
            logs = list(pool.map(descend, np.random.SeedSequence(seed).spawn(_STONE_RUNS)))
        finally:
            interrupted.set()
    se = float(np.std(logs, ddof=1) / math.sqrt(len(logs)))
    return Estimate(float(np.logaddexp.reduce(logs) - math.log(len(logs))), se, "stepping stone")
