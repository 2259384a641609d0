"""The evidence (marginal likelihood) summed over topologies, by bridge or stepping-stone sampling."""

import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, takewhile

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.draws import parameter_draws
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.parallel import usable_cores
from likebayes_pm.inference.evidence.bridge import Estimate, solve_bridge
from likebayes_pm.inference.evidence.marginal_likelihood import Evidence
from likebayes_pm.inference.model.provenance import provenance
from likebayes_pm.inference.sampling.diagnostics import effective_sample_size
from likebayes_pm.phylo.mcmc.bridge_proposal import Draws, TreeProposal
from likebayes_pm.phylo.mcmc.chain import Chain, Trace
from likebayes_pm.phylo.mcmc.posterior import TreePosterior
from likebayes_pm.phylo.mcmc.sampling import run_chains
from likebayes_pm.phylo.mcmc.tree_sample import TreeSample
from likebayes_pm.phylo.topology.tree_model import TreeModel

_RELIABLE_ERROR, _MIN_DRAWS = 0.25, 100
_MIN_OVERLAP = 0.1  # the share of posterior draws that the bridge's proposal must be able to draw
_STONE_RUNS, _STONE_CYCLES, _BURN_IN_CYCLES = 6, 60, 300
_FAILED_BRIDGE = Estimate(np.nan, np.inf, "bridge")


def tree_evidence(
    tree: TreeModel,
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
    limit, disagreement = max(_RELIABLE_ERROR, tolerance), ""
    density = TreePosterior(tree)
    if method == "bridge" and not density.moves_lengths:
        raise ModelError(
            "Bridge sampling over trees needs one free set of branch lengths, whose prior treats the internal "
            "branches alike. Use method='auto'."
        )
    if method != "stepping_stone" and density.moves_lengths:
        trace = None if posterior is None else _trace_of(density, posterior)
        if trace is None:
            trace, _ = run_chains(density, random_seed=random_seed, cores=cores)
        bridge = _bridge if density.continuous.all() else _bridge_over_integers
        tried.append(bridge(density, trace, np.random.default_rng(random_seed)))
        disagreement = TreeSample(tree.taxa, trace.parents, trace.lengths).disagreement
    if method != "bridge" and not (tried and tried[0].se <= limit):
        tried.append(_stepping_stones(density, random_seed, cores))
    best = min(tried, key=lambda estimate: np.nan_to_num(estimate.se, nan=np.inf))
    notes = []
    for estimate in tried:
        if not np.isfinite(estimate.se):
            notes.append(f"The {estimate.method} estimate failed, as the draws have too little in common.")
        elif estimate.se > limit:
            notes.append(f"The error of the {estimate.method} estimate is {estimate.se:.2g}.")
    reliable = bool(best.se <= limit)
    if not reliable and density.moves_lengths:
        notes.append("A longer posterior gives bridge sampling a smaller error.")
    if disagreement and best.method == "bridge":
        notes.append(f"In the posterior, {disagreement}.")
        reliable = False
    return Evidence(log=best.log, se=best.se, method=best.method, reliable=reliable, notes=tuple(notes))


def _trace_of(density: TreePosterior, posterior: xr.DataTree) -> Trace | None:
    """None if the draws are too few, or record the priors or the likelihood of another model."""
    model, tree = density.model, density.tree
    shape = tuple(posterior["posterior"].sizes[dim] for dim in ("chain", "draw"))
    recorded_priors = json.loads(posterior.attrs.get("priors", "null"))
    if math.prod(shape) < _MIN_DRAWS or recorded_priors not in (None, provenance(model, None).priors):
        return None
    draws = parameter_draws(model, posterior)
    [lengths_name] = density.moved_names
    states = draws[tree.topology.name], draws[lengths_name], density.values_of(draws)
    if "sample_stats" in posterior.children and "data_log_likelihood" in posterior["sample_stats"]:
        recorded = posterior["sample_stats"].dataset["data_log_likelihood"].values[0, 0]
        _, [found] = density.log_densities(tree.workspace(), *(array[:1] for array in states))
        if not np.isclose(found, recorded, rtol=1e-9):
            return None
    parents, lengths, values = (array.reshape(*shape, array.shape[-1]) for array in states)
    unknown = np.full(shape, np.nan)
    return Trace(parents, lengths, values, unknown, unknown)


def _bridge_over_integers(density: TreePosterior, trace: Trace, rng: np.random.Generator) -> Estimate:
    """The evidence jointly with the commonest values of the integers, over their posterior probability."""
    integers = trace.values[..., ~density.continuous]
    seen, counts = np.unique(np.concatenate(integers), axis=0, return_counts=True)
    if counts.max() < _MIN_DRAWS:
        return _FAILED_BRIDGE
    visits = (integers == seen[counts.argmax()]).all(axis=2)
    found = _bridge(density, Trace(*(array[visits][None] for array in trace)), rng)
    share, variance = visits.mean(), 0.0
    if share < 1:
        variance = (1 - share) / share / min(effective_sample_size(visits.astype(float)), visits.size)
    return Estimate(found.log - math.log(share), math.sqrt(found.se**2 + variance), "bridge")


def _bridge(density: TreePosterior, trace: Trace, rng: np.random.Generator) -> Estimate:
    """Each half of the draws fits the proposal for the other."""
    workspace = density.tree.workspace()

    def log_ratios(draws: Draws, proposal: TreeProposal) -> NDArray:
        """Of the unnormalised posterior to the proposal."""
        prior, likelihood = density.log_densities(
            workspace, draws.trees.parents, draws.trees.lengths, draws.values
        )
        ratios = prior + likelihood - proposal.log_density(draws)
        return np.where(np.isnan(ratios), -np.inf, ratios)

    axis = 1 if len(trace.parents) == 1 else 0  # halve the chains, or the draws of a single chain
    pieces = [np.array_split(array, 2, axis) for array in (trace.parents, trace.lengths, trace.values)]
    halves = [
        Draws(TreeSample(density.tree.taxa, parents, lengths), np.concatenate(values))
        for parents, lengths, values in zip(*pieces, strict=True)
    ]
    found = []
    for fitting, other in (halves, halves[::-1]):
        proposal = TreeProposal(fitting, density.continuous)
        with np.errstate(all="ignore"):
            sampled = log_ratios(other, proposal)
            proposed = log_ratios(proposal.draw(2 * len(other.values), rng), proposal)
        if np.isfinite(sampled).mean() < _MIN_OVERLAP:
            return _FAILED_BRIDGE
        # A tree that the proposal lacks has an infinite ratio, and any large one counts the same.
        sampled = np.minimum(sampled, sampled[np.isfinite(sampled)].max() + 10)
        found.append(solve_bridge(sampled.reshape(other.trees.shape), proposed))
    logs, proposal_errors, posterior_errors = np.transpose(found)
    se = np.sqrt((proposal_errors**2).sum() + posterior_errors.sum() ** 2) / 2
    return Estimate(float(logs.mean()), float(max(se, abs(logs[0] - logs[1]) / 2)), "bridge")


def _stepping_stones(density: TreePosterior, seed: int, cores: int | None) -> Estimate:
    """Independent runs from the posterior to the prior (Xie et al. 2011); their spread is the error."""
    stones = 40 + 4 * len(density.tree.taxa)
    heats, interrupted = np.linspace(1, 0, stones + 1) ** 5, threading.Event()

    def descend(own: np.random.SeedSequence) -> float:
        chain, workspace = Chain(density, own, heated=0, draws=0), density.tree.workspace()
        chain.advance(workspace, _BURN_IN_CYCLES, tuning=True)
        total = 0.0
        for above, heat in takewhile(lambda _: not interrupted.is_set(), pairwise(heats)):
            chain.ladder.heats[0] = heat
            chain.advance(workspace, _STONE_CYCLES // 4, tuning=True)
            log_likelihoods = np.array(
                [chain.advance(workspace, 1, tuning=False) for _ in range(_STONE_CYCLES)]
            )
            total += np.logaddexp.reduce((above - heat) * log_likelihoods) - math.log(_STONE_CYCLES)
        return total

    with ThreadPoolExecutor(usable_cores(cores)) as pool:
        try:
            logs = list(pool.map(descend, np.random.SeedSequence(seed).spawn(_STONE_RUNS)))
        finally:
            interrupted.set()
    se = float(np.std(logs, ddof=1) / math.sqrt(len(logs)))
    return Estimate(float(np.logaddexp.reduce(logs) - math.log(len(logs))), se, "stepping stone")
