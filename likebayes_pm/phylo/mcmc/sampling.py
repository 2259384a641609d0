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
from likebayes_pm.core.protocols import Point
from likebayes_pm.core.seeds import checksum
from likebayes_pm.inference.sampling.arviz_groups import posterior_tree
from likebayes_pm.inference.sampling.discrete import compound_steps
from likebayes_pm.io.text import FilePath, as_path
from likebayes_pm.phylo.mcmc.chain import Chain
from likebayes_pm.phylo.mcmc.conditional_clades import Clades, learn_clades
from likebayes_pm.phylo.mcmc.priors import Priors
from likebayes_pm.phylo.mcmc.tree_sample import Forest
from likebayes_pm.phylo.substitution.rate_groupings import LEADERS
from likebayes_pm.phylo.topology.packed_model import Settings

_POSITIONAL = ("topology", "branch_length", "group_rates", "rate_grouping")
CHECKPOINT_SECONDS = 20.0
_MOST_TREES, _TUNE = 10_000, 300
_TEAMS = 2
_MOST_THIN, _MOST_HEATED = 10**6, 100


def run_chains(
    settings: Settings,
    priors: Priors,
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
) -> dict[str, NDArray]:
    """The kept rows of each `Chain`, as (chain, draw, ...), and its tally.

    The chains form two teams that share nothing, so a peak that one team misses shows as a disagreement.
    Each team meets three times in tuning, to pool what it has seen of the clades.
    """
    tune, thin = _TUNE if tune is None else tune, whole_number(thin, "thin", maximum=_MOST_THIN)
    heated = whole_number(heated, "heated", minimum=0, maximum=_MOST_HEATED)
    seeds, interrupted = np.random.SeedSequence(random_seed).spawn(chains), threading.Event()
    folder = None if checkpoint is None else _folder(checkpoint)
    run = np.array([str((random_seed, draws, tune, thin, heated, settings.mixed, *settings.alignment.taxa))])
    patterns = vars(settings.patterns).values()
    key = checksum([run.view(np.uint32), *patterns, settings.values, settings.groups, *priors.tables[:2]])

    def begin(number: int) -> Chain:
        chain = Chain(settings, priors.tables, seeds[number], heated, tune + draws)
        if folder and (path := folder / f"chain{number}.npz").exists():
            chain.resume(path, key, chains)
        return chain

    def go_on(stop: int, maps: list[Clades | None], number: int) -> None:
        chain, saved = running[number], time.monotonic()
        for _ in chain.run(stop, tune, thin, maps[number % _TEAMS]):
            if folder and (chain.done == stop or time.monotonic() - saved > CHECKPOINT_SECONDS):
                chain.save(folder / f"chain{number}.npz", key, chains)
                saved = time.monotonic()
            if interrupted.is_set():
                return
            bar.update(tasks[number], completed=chain.done)

    with (
        progress_bars(progressbar) as bar,
        ThreadPoolExecutor(usable_cores(cores)) as pool,
    ):
        tasks = [bar.add_task(f"chain {number}", total=tune + draws) for number in range(chains)]
        try:
            running = list(pool.map(begin, range(chains)))
            teams = [running[first::_TEAMS] for first in range(min(chains, _TEAMS))]
            for start, stop in pairwise((0, tune // 2, 3 * tune // 4, tune, tune + draws)):
                maps = [_pooled_clades(team, start) for team in teams]
                list(pool.map(partial(go_on, stop, maps), range(chains)))
        finally:
            interrupted.set()
    rows = {name: np.stack([chain.rows[name][tune:] for chain in running]) for name in running[0].rows}
    return rows | {"tally": np.array([chain.ladder.tally for chain in running])}


def _pooled_clades(team: list[Chain], rows: int) -> Clades | None:
    kept = slice(0, rows, 1 + rows * len(team) // _MOST_TREES)
    trees = (np.concatenate([chain.rows[name][kept] for chain in team]) for name in ("parents", "edges"))
    return learn_clades(*trees) if rows else None


def _folder(checkpoint: FilePath) -> Path:
    folder = as_path(checkpoint)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"checkpoint={str(folder)!r} cannot be a folder: {error.strerror}. Choose another."
        ) from None
    return folder


def _refuse_method(method: str) -> None:
    if method != "auto":
        raise InputError(f"method={method!r} cannot move between topologies. Leave it out, or give a tree.")


def sample_trees(
    model: pm.Model,
    settings: Settings,
    priors: Priors,
    *,
    method: str = "auto",
    initvals: Any = None,
    log_likelihood: bool = False,
    **options: Any,
) -> xr.DataTree:
    _refuse_method(method)
    if initvals:
        raise InputError(
            "The tree sampler takes no initvals, as tuning starts each chain afresh many times. Leave them out."
        )
    known = {"random_seed", "draws", "tune", "chains", "cores", "progressbar", "thin", "heated", "checkpoint"}
    if unknown := set(options) - known:
        raise InputError(
            f"The tree sampler has no setting {listing(unknown)}. It has thin, heated and checkpoint."
        )
    rows = run_chains(settings, priors, **options)
    shape, (cycles, moved, swaps, tried, leaps) = rows["height"].shape, rows.pop("tally").sum(axis=0)
    flat = {name: array.reshape(shape[0] * shape[1], *array.shape[2:]) for name, array in rows.items()}
    values = settings.named(flat["parameters"]) | {
        "topology": flat["parents"],
        "branch_length": flat["edges"],
    }
    if settings.mixed:
        numbers = {tuple(row): number for number, row in enumerate(LEADERS.tolist())}
        values["rate_grouping"] = np.array([numbers[tuple(row)] for row in flat["model"][:, :6].tolist()])
        values["gamma_rates"] = flat["model"][:, 6]
        values["group_rates"] = values["group_rates"] / values["group_rates"].sum(axis=1, keepdims=True)
    statistics = {"data_log_likelihood": rows["height"]}
    point = {rv.name: values[name] for name, rv in settings.variables.items()}
    tree = posterior_tree(
        model, point, shape, "tree moves", options["random_seed"], statistics, log_likelihood
    )
    tree.attrs.update(
        tune=_TUNE if options.get("tune") is None else options["tune"],
        topology_acceptance=moved / max(tried, 1),
        swap_acceptance=2 * swaps / cycles,
        leaps_per_cycle=leaps / cycles,
    )
    return _checked(tree, settings.variables["topology"].name.rpartition("::")[0])


def sample_with_pymc(
    model: pm.Model,
    prefix: str,
    *,
    random_seed: int,
    method: str = "auto",
    log_likelihood: bool = False,
    **options: Any,
) -> xr.DataTree:
    """For any priors: PyMC's NUTS for the continuous variables, beside `TreeStep`."""
    _refuse_method(method)
    if own := {"thin", "heated", "checkpoint"} & set(options):
        raise InputError(
            f"With these priors PyMC does the sampling, which has no {listing(own)}. Leave that out."
        )
    point: Point
    point, statistics = compound_steps(model, random_seed, **options)
    shape = options["chains"], options["draws"]
    return _checked(
        posterior_tree(model, point, shape, "metropolis", random_seed, statistics, log_likelihood), prefix
    )


def _checked(tree: xr.DataTree, prefix: str) -> xr.DataTree:
    """Mark the variables whose entries change their meaning, and record whether the chains agree on the tree."""
    posterior = tree["posterior"]
    for name in _POSITIONAL:
        if (full := f"{prefix}::{name}" if prefix else name) in posterior:
            posterior[full].attrs["positional"] = 1
    forest = Forest.of(tree, prefix)
    tree.attrs.update(forest.spread)
    if forest.disagreement:
        tree.attrs["problems"] = forest.disagreement
    return tree
