"""`sample` for a model whose topology is unknown."""

import threading
import time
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
from likebayes_pm.core.parallel import usable_cores
from likebayes_pm.core.progress import progress_bars
from likebayes_pm.core.seeds import checksum
from likebayes_pm.inference.sampling.arviz_groups import posterior_tree
from likebayes_pm.inference.sampling.discrete import compound_steps
from likebayes_pm.io.text import FilePath, as_path
from likebayes_pm.phylo.mcmc.chain import Chain, Trace
from likebayes_pm.phylo.mcmc.conditional_clades import ConditionalClades, learn_clades
from likebayes_pm.phylo.mcmc.coupling import (
    acceptance_rates,
)
from likebayes_pm.phylo.mcmc.parameter_moves import PriorTables
from likebayes_pm.phylo.mcmc.tree_sample import TreeSample
from likebayes_pm.phylo.substitution.rate_groupings import LEADERS
from likebayes_pm.phylo.topology.half_edges import GAMMA_ON
from likebayes_pm.phylo.topology.packed_model import PackedModel

_POSITIONAL = ("topology", "branch_length", "group_rates", "rate_grouping")
CHECKPOINT_SECONDS = 20.0
_MAX_POOLED_TREES, _DEFAULT_TUNE = 10_000, 300
_TEAMS = 2
_MAX_THIN, _MAX_HEATED = 10**6, 100


def run_chains(
    packed: PackedModel,
    priors: PriorTables,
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
    run = np.array([str((random_seed, draws, tune, thin, heated, packed.mixed, *packed.alignment.taxa))])
    patterns = vars(packed.patterns).values()
    key = checksum(
        [run.view(np.uint32), *patterns, packed.values, packed.groups, priors.lengths, priors.values]
    )

    def begin(number: int) -> Chain:
        chain = Chain(packed, priors, seeds[number], heated, tune + draws)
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


def _pooled_clades(team: list[Chain], draws: int) -> ConditionalClades | None:
    if not draws:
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
    model: pm.Model,
    packed: PackedModel,
    priors: PriorTables,
    *,
    initvals: Any = None,
    log_likelihood: bool = False,
    **options: Any,
) -> xr.DataTree:
    if initvals:
        raise InputError(
            "The tree sampler takes no initvals, as tuning starts each chain afresh many times. Leave them out."
        )
    known = {"random_seed", "draws", "tune", "chains", "cores", "progressbar", "thin", "heated", "checkpoint"}
    if unknown := set(options) - known:
        raise InputError(
            f"The tree sampler has no setting {listing(unknown)}. It has thin, heated and checkpoint."
        )
    trace, counters = run_chains(packed, priors, **options)
    shape = trace.log_likelihood.shape
    flat = Trace(*(np.concatenate(array) for array in trace))
    values = packed.named(flat.values) | {"topology": flat.parents, "branch_length": flat.lengths}
    if packed.mixed:
        numbers = {tuple(row): number for number, row in enumerate(LEADERS.tolist())}
        values["rate_grouping"] = np.array([numbers[tuple(row)] for row in flat.groups[:, :-1].tolist()])
        values["gamma_rates"] = flat.groups[:, GAMMA_ON]
        values["group_rates"] = values["group_rates"] / values["group_rates"].sum(axis=1, keepdims=True)
    statistics = {"data_log_likelihood": trace.log_likelihood}
    point = {rv.name: values[name] for name, rv in packed.variables.items()}
    posterior = posterior_tree(
        model, point, shape, "tree moves", options["random_seed"], statistics, log_likelihood
    )
    tune = _DEFAULT_TUNE if options.get("tune") is None else options["tune"]
    posterior.attrs.update(acceptance_rates(counters), tune=tune)
    return _with_diagnostics(posterior, packed.prefix)


def sample_with_pymc(
    model: pm.Model, prefix: str, *, random_seed: int, log_likelihood: bool = False, **options: Any
) -> xr.DataTree:
    """For any priors: PyMC's NUTS for the continuous variables, beside `TreeStep`."""
    if own := {"thin", "heated", "checkpoint"} & set(options):
        raise InputError(
            f"With these priors PyMC does the sampling, which has no {listing(own)}. Leave that out."
        )
    point, statistics = compound_steps(model, random_seed, **options)
    shape = options["chains"], options["draws"]
    posterior = posterior_tree(model, point, shape, "metropolis", random_seed, statistics, log_likelihood)
    return _with_diagnostics(posterior, prefix)


def _with_diagnostics(tree: xr.DataTree, prefix: str) -> xr.DataTree:
    """Mark the variables whose entries change their meaning, and record whether the chains agree on the tree."""
    posterior = tree["posterior"]
    for name in _POSITIONAL:
        if (full := f"{prefix}::{name}" if prefix else name) in posterior:
            posterior[full].attrs["positional"] = 1
    trees = TreeSample.of(tree, prefix)
    tree.attrs.update(trees.split_sd)
    if trees.disagreement:
        tree.attrs["problems"] = trees.disagreement
    return tree
