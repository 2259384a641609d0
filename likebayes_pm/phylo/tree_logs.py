"""Each chain of a posterior as a log of parameters and a file of trees, in the way of BEAST and MrBayes."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from likebayes_pm.core.options import route
from likebayes_pm.inference.sampling.diagnostics import summarisable
from likebayes_pm.inference.summaries import entry_names
from likebayes_pm.io.text import FilePath, as_path, check_output, text_output
from likebayes_pm.phylo.mcmc.summaries import write_sampled_trees
from likebayes_pm.phylo.mcmc.tree_sample import as_sampled, prefixes_of


@route
def write_chains(
    posterior: Any, prefix: FilePath, *, name: str | None = None, overwrite: bool = False
) -> list[Path]:
    """Write each chain as a log that Tracer opens and, if the topology was sampled, a NEXUS file of its trees.

    The log is tab-separated, with a row for each draw: its ``state`` from 1, the log ``posterior``,
    ``likelihood`` and ``prior`` where the sampler recorded them, and every parameter that `summary` shows.
    Tree ``STATE_n`` belongs to row n. Tuning is not written, so the files need no burn-in.

    Parameters
    ----------
    posterior
        The result of `sample` or `analyse`, for any model.
    prefix
        The start of the files' names: ``"run"`` gives run.chain1.log, run.chain1.trees, run.chain2.log and so on.
    name
        Picks one of several unknown trees.

    Returns
    -------
    list of Path
        The files, chain after chain.

    Examples
    --------
    >>> import likebayes_pm as lb, pathlib, tempfile
    >>> posterior = lb.sample(lb.poisson([2, 0, 3]), chains=2, random_seed=1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     [path.name for path in lb.write_chains(posterior, pathlib.Path(folder, "run"))]
    ['run.chain1.log', 'run.chain2.log']
    """
    draws, prefix = as_sampled(posterior), as_path(prefix)
    has_trees = name is not None or prefixes_of(draws["posterior"].dataset, "topology")
    ends = ("trees", "log") if has_trees else ("log",)
    files = {
        Path(f"{prefix}.chain{chain + 1}.{end}"): chain
        for chain in range(draws["posterior"].sizes["chain"])
        for end in ends
    }
    for path in files:
        check_output(path, overwrite)
    for path, chain in files.items():
        if path.suffix == ".log":
            write_trace_log(draws.isel(chain=[chain]), path, overwrite)
        else:
            write_sampled_trees(draws.isel(chain=[chain]), path, name=name, overwrite=overwrite)
    return list(files)


def write_trace_log(chain: Any, path: Path, overwrite: bool = True) -> None:
    """The log of a posterior that has one chain."""
    draws = as_sampled(chain)
    parameters = draws["posterior"].to_dataset().isel(chain=0)
    arrays = [parameters[name].transpose("draw", ...) for name in summarisable(parameters)]
    densities = _log_densities(draws)
    labels = [*densities, *(label for array in arrays for label in entry_names(array.isel(draw=0)))]
    columns = [*densities.values(), *(array.values.reshape(len(array), -1) for array in arrays)]
    # Tracer splits a line at tabs, and reads no quotes.
    labels = ["_".join(label.replace('"', "'").replace(", ", ",").split()) for label in labels]
    table = pd.DataFrame(np.column_stack(columns).astype(float), columns=labels)
    table.index = pd.RangeIndex(1, len(table) + 1, name="state")
    with text_output(path, overwrite) as file:
        # Java's spellings of what is not finite.
        text = (
            table.replace({np.inf: "Infinity", -np.inf: "-Infinity"})
            if np.isinf(table.values).any()
            else table
        )
        text.to_csv(file, sep="\t", na_rep="NaN", lineterminator="\n")


def _log_densities(draws: xr.DataTree) -> dict[str, np.ndarray]:
    recorded = draws["sample_stats"].dataset if "sample_stats" in draws.children else xr.Dataset()
    names = {"likelihood": "data_log_likelihood", "prior": "log_prior"}
    found = {column: recorded[key].values.ravel() for column, key in names.items() if key in recorded}
    if len(found) == len(names):
        return {"posterior": found["likelihood"] + found["prior"], **found}
    # NUTS records the density that it samples, which is of the unconstrained parameters.
    return {key: recorded[key].values.ravel() for key in ("logp", "lp") if key in recorded} | found
