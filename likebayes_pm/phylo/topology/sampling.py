"""`sample` for a model whose topology is unknown."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import Progress

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, ReliabilityWarning, listing
from likebayes_pm.core.parallel import usable_cores
from likebayes_pm.core.records import checksum
from likebayes_pm.core.shortcuts import Point
from likebayes_pm.inference.diagnostics import largest_rhat
from likebayes_pm.inference.discrete import compound_steps
from likebayes_pm.inference.sampling import posterior_tree
from likebayes_pm.io.text import FilePath, as_path
from likebayes_pm.phylo.search.settings import Settings
from likebayes_pm.phylo.topology.chains import Chain
from likebayes_pm.phylo.topology.groupings import LEADERS
from likebayes_pm.phylo.topology.priors import Priors
from likebayes_pm.phylo.topology.summaries import split_diagnostics

_POSITIONAL = ("topology", "branch_length", "group_rates", "rate_grouping")


class _StoppedError(Exception):
    """Another chain failed, or the user interrupted."""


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
    heated: int | None = None,
    checkpoint: FilePath | None = None,
) -> dict[str, NDArray]:
    """The rows of `Chain`, as (chain, draw, ...)."""
    tune, thin = 300 if tune is None else tune, whole_number(thin, "thin")
    usual = (
        2 if len(settings.alignment.taxa) < 20 else 5
    )  # a larger tree has deeper valleys between its peaks
    heated = usual if heated is None else whole_number(heated, "heated", least=0)
    seeds, stop = np.random.SeedSequence(random_seed).spawn(chains), threading.Event()
    folder = None if checkpoint is None else _folder(checkpoint)
    run = np.array([str((random_seed, draws, tune, thin, heated, settings.mixed, *settings.alignment.taxa))])
    patterns = vars(settings.patterns).values()
    key = checksum([run.view(np.uint32), *patterns, settings.values, settings.groups, *priors.tables[:2]])

    def one(number: int) -> dict[str, NDArray]:
        def on_draw() -> None:
            if stop.is_set():
                raise _StoppedError
            bar.update(tasks[number], completed=chain.done)

        chain = Chain(settings, priors.tables, seeds[number], heated, tune + draws)
        path = folder and folder / f"chain{number}.npz"
        if path and path.exists():
            chain.resume(path, key)
        return chain.run(tune, thin, on_draw, path, key)

    with (
        Progress(console=Console(stderr=True), disable=not progressbar, transient=True) as bar,
        ThreadPoolExecutor(usable_cores(cores)) as pool,
    ):
        tasks = [bar.add_task(f"chain {number}", total=tune + draws) for number in range(chains)]
        try:
            results = list(pool.map(one, range(chains)))
        finally:
            stop.set()
    return {name: np.stack([result[name] for result in results]) for name in results[0]}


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
    model: pm.Model, settings: Settings, priors: Priors, *, log_likelihood: bool = False, **options: Any
) -> xr.DataTree:
    known = {"random_seed", "draws", "tune", "chains", "cores", "progressbar", "thin", "heated", "checkpoint"}
    if unknown := set(options) - known:
        raise InputError(
            f"The tree sampler has no setting {listing(unknown)}. It has thin, heated and checkpoint."
        )
    rows = run_chains(settings, priors, **options)
    shape = rows["height"].shape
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
    statistics = {"diverging": np.zeros(shape, bool), "data_log_likelihood": rows["height"]}
    point = {rv.name: values[name] for name, rv in settings.variables.items()}
    tree = posterior_tree(
        model, point, shape, "tree moves", options["random_seed"], statistics, log_likelihood
    )
    cycles, moves, swaps = rows["counts"][:, -1].sum(axis=0)
    tree.attrs.update(topology_acceptance=moves / cycles / 3 / len(settings.alignment.taxa))
    tree.attrs.update(swap_acceptance=2 * swaps / cycles)
    return _checked(tree, settings.variables["topology"].name.rpartition("::")[0])


def sample_with_pymc(
    model: pm.Model, prefix: str, *, random_seed: int, log_likelihood: bool = False, **options: Any
) -> xr.DataTree:
    """For any priors: PyMC's NUTS for the continuous variables, beside `TreeStep`."""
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
    """Mark the variables whose entries change their meaning, and report chains that disagree."""
    posterior, problems = tree["posterior"], []
    for name in _POSITIONAL:
        if (full := f"{prefix}::{name}" if prefix else name) in posterior:
            posterior[full].attrs["positional"] = 1
    spread = split_diagnostics(tree, name=prefix)
    tree.attrs.update(mean_split_sd=spread["mean_split_sd"], max_split_sd=spread["max_split_sd"])
    if spread["mean_split_sd"] > 0.03 or spread["max_split_sd"] > 0.1:
        problems.append(
            "the chains disagree on the tree: the standard deviation of split frequencies is "
            f"{spread['mean_split_sd']:.3f} on average and {spread['max_split_sd']:.3f} at worst"
        )
        tree.attrs["problems"] = problems[0]
    plain = {str(n): v.values for n, v in posterior.data_vars.items() if "positional" not in v.attrs}
    name, rhat = largest_rhat(plain)
    problems += [f"the chains disagree: R-hat is {rhat:.2f} for {name}"] * bool(rhat > 1.05)
    for problem in problems:
        warnings.warn(f"T{problem[1:]}. Run more draws.", ReliabilityWarning, stacklevel=4)
    return tree
