"""`sample` for a model whose topology is unknown."""

import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.graphs import random_parents
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.parallel import usable_cores
from likebayes_pm.core.progress import progress_bars
from likebayes_pm.core.seeds import checksum
from likebayes_pm.inference.model.provenance import provenance
from likebayes_pm.inference.optimise.starts import given_values
from likebayes_pm.inference.sampling.arviz_groups import posterior_tree
from likebayes_pm.inference.sampling.discrete import compound_steps
from likebayes_pm.io.text import FilePath, as_path
from likebayes_pm.phylo.mcmc.chain import Chain, Trace
from likebayes_pm.phylo.mcmc.conditional_clades import ConditionalClades, learn_clades
from likebayes_pm.phylo.mcmc.coupling import acceptance_rates
from likebayes_pm.phylo.mcmc.posterior import TreePosterior
from likebayes_pm.phylo.mcmc.target import evaluate_graph
from likebayes_pm.phylo.mcmc.tree_sample import TreeSample
from likebayes_pm.phylo.topology.distribution import UnknownTree, log_topologies
from likebayes_pm.phylo.topology.tree_model import TreeModel

_POSITIONAL = ("group_rates", "rate_grouping")
CHECKPOINT_SECONDS = 20.0
_MAX_POOLED_TREES, _DEFAULT_TUNE = 10_000, 300
_TEAMS = 2
_MAX_THIN, _MAX_HEATED = 10**6, 100


def run_chains(
    posterior: TreePosterior,
    *,
    random_seed: int,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    progressbar: bool = False,
    thin: int = 2,
    heated: int = 0,
    checkpoint: FilePath | None = None,
) -> tuple[Trace, NDArray]:
    """The kept draws, as (chain, draw, ...), and the `Ladder`'s counters summed over the chains.

    The chains form two teams that share nothing, so a mode that one team misses shows in the ASDSF. Each team
    meets three times in tuning, to pool its trees into one conditional clade distribution.
    """
    tune, thin = _DEFAULT_TUNE if tune is None else tune, whole_number(thin, "thin", maximum=_MAX_THIN)
    heated = whole_number(heated, "heated", minimum=0, maximum=_MAX_HEATED)
    seeds, interrupted = np.random.SeedSequence(random_seed).spawn(chains), threading.Event()
    folder = None if checkpoint is None else _folder(checkpoint)
    key = _run_key(posterior, (random_seed, draws, tune, thin, heated)) if folder else ""

    def begin(number: int) -> Chain:
        chain = Chain(posterior, seeds[number], heated, tune + draws)
        if folder and (path := folder / f"chain{number}.npz").exists():
            chain.resume(path, key, chains)
        return chain

    def advance(stop: int, clades: list[ConditionalClades | None], number: int) -> None:
        chain, saved = running[number], time.monotonic()
        for _ in chain.run(stop, tune, thin, clades[number % _TEAMS]):
            if folder and (chain.done == stop or time.monotonic() - saved > CHECKPOINT_SECONDS):
                chain.save(folder / f"chain{number}.npz", key, chains)
                saved = time.monotonic()
            if interrupted.is_set():
                return
            bar.update(tasks[number], completed=chain.done)

    with progress_bars(progressbar) as bar, ThreadPoolExecutor(usable_cores(cores)) as pool:
        tasks = [bar.add_task(f"chain {number}", total=tune + draws) for number in range(chains)]
        try:
            running = list(pool.map(begin, range(chains)))
            teams = [running[first::_TEAMS] for first in range(min(chains, _TEAMS))]
            for start, stop in pairwise((0, tune // 2, 3 * tune // 4, tune, tune + draws)):
                clades = [_pooled_clades(team, start) for team in teams]
                list(pool.map(partial(advance, stop, clades), range(chains)))
        finally:
            interrupted.set()
    traces = zip(*(chain.trace for chain in running), strict=True)
    kept = Trace(*(np.stack([array[tune:] for array in arrays]) for arrays in traces))
    return kept, np.sum([chain.ladder.counters for chain in running], axis=0)


def _run_key(posterior: TreePosterior, settings: tuple) -> str:
    """A checksum of the settings, the data, the priors, and what the graph makes of the start."""
    record, target, tree = provenance(posterior.model, None), posterior.target(), posterior.tree
    lengths = posterior.typical_lengths() if posterior.moves_lengths else np.empty(0)
    target.point[:] = np.concatenate([lengths, posterior.start])
    evaluate_graph(target)
    text = np.array([str((settings, tree.taxa, record.priors, record.data_checksum, record.input_checksums))])
    return checksum(
        [text.view(np.uint32), target.point.astype(np.float32), target.outputs.astype(np.float32)]
    )


def _pooled_clades(team: list[Chain], draws: int) -> ConditionalClades | None:
    if not (draws and team[0].posterior.moves_lengths):
        return None
    kept = slice(0, draws, 1 + draws * len(team) // _MAX_POOLED_TREES)
    parents = np.concatenate([chain.trace.parents[kept] for chain in team])
    return learn_clades(parents, np.concatenate([chain.trace.lengths[kept] for chain in team]))


def _folder(checkpoint: FilePath) -> Path:
    folder = as_path(checkpoint)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"checkpoint={str(folder)!r} cannot be a folder: {error.strerror}. Choose another."
        ) from None
    return folder


def sample_trees(
    tree: TreeModel, *, initvals: Any = None, log_likelihood: bool = False, **options: Any
) -> xr.DataTree:
    known = {"random_seed", "draws", "tune", "chains", "cores", "progressbar", "thin", "heated", "checkpoint"}
    if unknown := set(options) - known:
        raise InputError(
            f"The tree sampler has no setting {listing(unknown)}. It has thin, heated and checkpoint."
        )
    posterior = TreePosterior(tree, _starting_values(tree, initvals))
    trace, counters = run_chains(posterior, **options)
    point = posterior.draws(
        *(np.concatenate(array) for array in (trace.parents, trace.lengths, trace.values))
    )
    statistics = {
        "data_log_likelihood": trace.log_likelihood,
        "log_prior": trace.log_prior - log_topologies(len(tree.taxa)),
    }
    shape, seed = trace.log_likelihood.shape, options["random_seed"]
    result = posterior_tree(tree.model, point, shape, "tree moves", seed, statistics, log_likelihood)
    tune = _DEFAULT_TUNE if options.get("tune") is None else options["tune"]
    result.attrs.update(acceptance_rates(counters), tune=tune)
    return _with_diagnostics(result, tree.model)


def _starting_values(tree: TreeModel, initvals: Any) -> dict[str, NDArray]:
    if not initvals:
        return {}
    if not isinstance(initvals, Mapping):
        raise InputError("The tree sampler takes one dict of initvals for all its chains. Give just one.")
    values = given_values(tree.model, initvals, "initvals")
    if own := [rv.name for rv in (tree.topology, tree.lengths) if rv is not None and rv.name in values]:
        raise InputError(
            f"initvals has {listing(own)}, but tuning starts each chain's tree afresh many times. Leave that out."
        )
    return values


def sample_with_pymc(
    model: pm.Model, *, random_seed: int, log_likelihood: bool = False, **options: Any
) -> xr.DataTree:
    """For several unknown trees: a `TreeStep` for each, and PyMC's NUTS for the continuous variables."""
    if own := {"thin", "heated", "checkpoint"} & set(options):
        raise InputError(
            f"With several unknown trees PyMC does the sampling, which has no {listing(own)}. Leave that out."
        )
    point, statistics = compound_steps(model, random_seed, **options)
    shape = options["chains"], options["draws"]
    posterior = posterior_tree(model, point, shape, "metropolis", random_seed, statistics, log_likelihood)
    return _with_diagnostics(posterior, model)


def _with_diagnostics(result: xr.DataTree, model: pm.Model) -> xr.DataTree:
    """Mark the variables whose entries change their meaning, and record whether the chains agree on each tree."""
    posterior, samples = result["posterior"], {}
    for each in likelihoods(model, UnknownTree):
        if each.topology is None:
            continue
        branches = posterior[each.topology.name]
        by_branch = [
            str(name) for name, draws in posterior.data_vars.items() if branches.dims[-1] in draws.dims
        ]
        behind = [rv.name for rv in random_parents(model, [each.process.lengths]) if rv in model.free_RVs]
        by_branch += [name for name in behind if branches.shape[-1] in posterior[name].shape[2:]]
        for name in (*by_branch, *map(each.named, _POSITIONAL)):
            if name in posterior:
                posterior[name].attrs["positional"] = 1
        if each.tree_name not in samples:
            samples[each.tree_name] = TreeSample.of(result, each.tree_name)
    worst = max(
        samples.values(), key=lambda trees: (bool(trees.disagreement), trees.split_sd["max_split_sd"])
    )
    result.attrs.update(worst.split_sd)
    if worst.disagreement:
        result.attrs["problems"] = worst.disagreement
    return result
