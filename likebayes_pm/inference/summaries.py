"""One table of estimates for any result."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from likebayes_pm.core.checks import interval_probability
from likebayes_pm.core.errors import InputError, choose, listing
from likebayes_pm.core.options import route
from likebayes_pm.inference.display import Table
from likebayes_pm.inference.model.circular import angle_names, circular_mean, unwrapped
from likebayes_pm.inference.model.per_observation import is_per_observation
from likebayes_pm.inference.sampling.diagnostics import are_independent, require_fixed_meaning, summarisable


def summarised(dataset: xr.Dataset) -> list[str]:
    """The variables that a table of draws has by default: not Deterministics with an entry for each observation."""
    names = summarisable(dataset)
    return [name for name in names if not is_per_observation(dataset[name])] or names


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
    """A row for each entry, with its estimate and any standard error."""
    table = Table({"estimate": entries(estimates)})
    if errors is not None:
        table["std_error"] = entries(errors[list(estimates)])
    return table


def with_intervals(table: Table, intervals: Sequence[xr.DataArray], method: str, prob: float) -> Table:
    """Add the bounds of each variable's ``intervals`` to a `fit_table`, in columns that name their kind."""
    bounds = np.vstack([np.zeros((0, 2)), *(interval.values.reshape(-1, 2) for interval in intervals)])
    table[[f"{method}{100 * prob:g}_lb", f"{method}{100 * prob:g}_ub"]] = bounds
    return table


@route
def summary(
    result: Any, var_names: Sequence[str] | str | None = None, *, prob: float = 0.95, **options: Any
) -> pd.DataFrame:
    """A table with a row for each entry of each variable. It holds full precision; only printing rounds.

    Parameters
    ----------
    result
        A posterior gives ArviZ's summary, with equal-tailed credible intervals, ESS and R-hat; ``options`` go
        to ``az.summary``, for example ``ci_kind="hdi"``. A `Fit` gives estimates, standard errors and Wald
        intervals, or those of another ``method=``. An `Analysis` gives the ML estimates beside the posterior.
        A DataArray or Dataset with a ``draw`` dimension counts as a posterior. A circular variable gets its
        circular mean, and an interval around that, which may reach past ±π.
    var_names
        The variables wanted; by default all but the Deterministics that have an entry for each observation, and
        the random effects of a `Fit`.
    prob
        The level of the intervals, which the column names state.
    **options
        For ``az.summary``, or for the intervals of a `Fit`.

    Returns
    -------
    pandas.DataFrame

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.summary(lb.fit_ml(lb.binomial(7, 10)), method="profile")
         estimate std_error profile95_lb profile95_ub
    prob      0.7    0.1449       0.3935       0.9154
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


def brief_summary(
    tree: xr.DataTree, var_names: Sequence[str] | str | None, prob: float, options: dict
) -> Table:
    """The `summary` of a posterior without its tail ESS and Monte Carlo errors, which take most of the time."""
    prob = interval_probability(options.pop("ci_prob", prob))
    names = [var_names] if isinstance(var_names, str) else var_names
    table = _posterior_table(tree, names, prob, {"kind": "stats"} | options, mixing="kind" not in options)
    return Table(table.drop(columns=["ess_tail", "mcse_mean", "mcse_sd"], errors="ignore"))


def _mixing(draws: xr.Dataset, independent: bool) -> list[xr.Dataset]:
    """Each entry's bulk ESS and R-hat, as rows for ArviZ's summary."""
    if independent:
        varies = draws.max(["chain", "draw"]) > draws.min(["chain", "draw"])
        ess = xr.full_like(varies, draws.sizes["chain"] * draws.sizes["draw"], float)
        rhat = xr.ones_like(varies, float).where(varies)
    else:
        ess, rhat = draws.azstats.ess(method="bulk"), draws.azstats.rhat()
    return [ess.expand_dims(summary=["ess_bulk"]), rhat.expand_dims(summary=["r_hat"])]


def _posterior_table(
    tree: xr.DataTree, names: Sequence[str] | None, prob: float, options: dict, mixing: bool = False
) -> Table:
    from arviz_stats import summary as arviz_summary

    group = options.get("group", "posterior")
    if group not in tree.children:
        raise InputError(f"This result has no group {group!r}. Its groups are {listing(tree.children)}.")
    posterior = unwrapped(tree, group)
    for name in names or ():
        require_fixed_meaning(posterior[choose("var_names", name, map(str, posterior))])
    names = list(names or summarised(posterior))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a constant entry has no R-hat
        settings = {"ci_kind": "eti", "round_to": "none"} | options | {"fmt": "xarray"}
        found = arviz_summary(xr.DataTree.from_dict({group: posterior}), names, ci_prob=prob, **settings)
        if mixing:
            rows = _mixing(posterior[names].sel(options.get("coords")), are_independent(tree))
            found = xr.concat([found, *rows], "summary")
    angles = set(angle_names(tree, group)).intersection(names) if "mean" in found["summary"] else ()
    for name in angles:
        mean = circular_mean(posterior[name])
        found[name].loc[{"summary": "mean"}] = mean.sel({dim: found[name][dim] for dim in mean.indexes})
    # ArviZ's own table mislabels a matrix's entries if an earlier variable has its last dimension.
    arrays = [found[name].transpose(..., "summary") for name in names]
    table = Table(
        np.vstack([array.values.reshape(-1, array.shape[-1]) for array in arrays]),
        [row for array in arrays for row in entry_names(array.isel(summary=0, drop=True))],
        found["summary"].values,
    )
    # ArviZ truncates the level in its column names, so that 97.5% reads as 97.
    return table.rename(columns=lambda name: name.replace(f"i{int(prob * 100)}_", f"i{100 * prob:g}_"))
