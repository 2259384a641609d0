"""One table of estimates for any result."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from likebayes_pm.core.checks import interval_probability
from likebayes_pm.core.errors import InputError, choose, listing
from likebayes_pm.inference import mixing
from likebayes_pm.inference.diagnostics import summarisable
from likebayes_pm.inference.display import Table


def entry_names(array: xr.DataArray) -> list[str]:
    """``kappa``, or ``transition[low, high]`` and so on, as ArviZ names the rows of a summary."""
    labels = [array[dim].values for dim in array.dims]
    if not labels:
        return [str(array.name)]
    return [
        f"{array.name}[{', '.join(str(axis[i]) for axis, i in zip(labels, index, strict=True))}]"
        for index in np.ndindex(array.shape)
    ]


def entries(dataset: xr.Dataset) -> pd.Series:
    """Every entry of every numeric variable, by `entry_names`."""
    arrays = [array for array in dataset.data_vars.values() if array.dtype.kind in "fiub"]
    values = np.concatenate([np.zeros(0), *(array.values.ravel() for array in arrays)])
    return pd.Series(values, [name for array in arrays for name in entry_names(array)])


def fit_table(estimates: xr.Dataset, errors: xr.Dataset | None) -> Table:
    table = Table({"estimate": entries(estimates)})
    if errors is not None:
        table["std_error"] = entries(errors)
    return table


def with_intervals(table: Table, intervals: Sequence[xr.DataArray], method: str, prob: float) -> Table:
    """Add the bounds of each variable's ``intervals`` to a `fit_table`, in columns that name their kind."""
    bounds = np.vstack([np.zeros((0, 2)), *(interval.values.reshape(-1, 2) for interval in intervals)])
    table[[f"{method}{100 * prob:g}_lb", f"{method}{100 * prob:g}_ub"]] = bounds
    return table


def summary(
    result: Any, var_names: Sequence[str] | str | None = None, *, prob: float = 0.95, **options: Any
) -> pd.DataFrame:
    """A table with a row for each entry of each variable. It holds full precision; only printing rounds.

    Parameters
    ----------
    result
        A posterior gives the statistics of ``az.summary``, with equal-tailed credible intervals; any ``options``
        go to that function, for example ``ci_kind="hdi"``. A `Fit` gives estimates, standard errors and Wald
        intervals, or those of another ``method=``. An `Analysis` gives the ML estimates beside the posterior.
        A DataArray or Dataset with a ``draw`` dimension counts as a posterior.
    var_names
        The variables wanted; by default all.
    prob
        The level of the intervals, which the column names state.
    """
    prob = interval_probability(options.pop("ci_prob", prob))
    names = [var_names] if isinstance(var_names, str) else var_names
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name=result.name or "value")
    if isinstance(result, xr.Dataset):
        if "draw" not in result.dims:
            return Table({"value": entries(result if names is None else result[list(names)])})
        result = xr.DataTree.from_dict(
            {"posterior": result if "chain" in result.dims else result.expand_dims("chain")}
        )
    if isinstance(result, xr.DataTree):
        return _posterior_table(result, names, prob, options)
    if not hasattr(result, "summary"):
        raise InputError(
            f"Cannot summarise a {type(result).__name__}. Give a fit, a posterior or an analysis."
        )
    return result.summary(names, prob, **options)


def _posterior_table(tree: xr.DataTree, names: Sequence[str] | None, prob: float, options: dict) -> Table:
    group = options.get("group", "posterior")
    if group not in tree.children:
        raise InputError(f"This result has no group {group!r}. Its groups are {listing(tree.children)}.")
    posterior = tree[group].dataset
    for name in names or ():
        choose("var_names", name, map(str, posterior))
    arrays = [posterior[name] for name in names or summarisable(posterior)]
    if options or not arrays or not all(map(_is_plain, arrays)):
        return _arviz_table(tree, [str(array.name) for array in arrays], prob, options)
    arrays = [array.transpose(..., "chain", "draw") for array in arrays]
    statistics = partial(mixing.summary_statistics, prob=prob)
    interval = [f"eti{100 * prob:g}_{end}" for end in ("lb", "ub")]
    return Table(
        np.vstack([mixing.in_blocks(statistics, a.values.reshape(-1, *a.shape[-2:])) for a in arrays]),
        [row for array in arrays for row in entry_names(array.isel(chain=0, draw=0, drop=True))],
        ["mean", "sd", *interval, "ess_bulk", "ess_tail", "r_hat", "mcse_mean", "mcse_sd"],
    )


def _is_plain(array: xr.DataArray) -> bool:
    """Whether `mixing` can take these draws."""
    shaped = "chain" in array.dims and array.sizes.get("draw", 0) >= 4 and array.size
    return bool(shaped and array.dtype.kind in "fiub" and np.isfinite(array.values).all())


def _arviz_table(tree: xr.DataTree, names: list[str], prob: float, options: dict) -> Table:
    from arviz_stats import summary as arviz_summary

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a constant entry has no R-hat
        settings = {"ci_kind": "eti", "round_to": "none"} | options | {"fmt": "xarray"}
        found = arviz_summary(tree, names, ci_prob=prob, **settings)
    # ArviZ's own table mislabels a matrix's entries if an earlier variable has its last dimension.
    arrays = [found[name].transpose(..., "summary") for name in names]
    table = Table(
        np.vstack([array.values.reshape(-1, array.shape[-1]) for array in arrays]),
        [row for array in arrays for row in entry_names(array.isel(summary=0, drop=True))],
        found["summary"].values,
    )
    # ArviZ truncates the level in its column names, so that 97.5% reads as 97.
    return table.rename(columns=lambda name: name.replace(f"i{int(prob * 100)}_", f"i{100 * prob:g}_"))
