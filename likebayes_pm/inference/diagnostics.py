"""How far a posterior sample can be trusted, in a few numbers from ArviZ."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.result import Result


def _varying(draws: NDArray) -> NDArray:
    """The columns of (chain, draw, ...) that are finite and not constant, as (column, chain, draw)."""
    columns = np.moveaxis(draws.reshape(*draws.shape[:2], -1), -1, 0).astype(float)
    with np.errstate(invalid="ignore"):
        spread = np.ptp(columns, axis=(1, 2))
        return columns[np.isfinite(spread) & (spread > 1e-12 * abs(columns).max(axis=(1, 2)))]


def largest_rhat(draws: Mapping[str, NDArray], method: str = "split") -> tuple[str, float]:
    """The worst R-hat and its variable; NaN if there are too few chains or draws to tell."""
    from arviz_stats.base import array_stats

    found = {}
    for name, values in draws.items():
        if len(columns := _varying(values)) and values.shape[0] > 1 and values.shape[1] >= 4:
            with np.errstate(all="ignore"):
                found[name] = float(np.nan_to_num(array_stats.rhat(columns, method=method), nan=1.0).max())
    return max(found.items(), key=lambda item: item[1], default=("", np.nan))


def effective_size(series: NDArray, method: str = "mean") -> NDArray:
    """The effective number of draws in arrays whose last two axes are chain and draw."""
    from arviz_stats.base import array_stats

    return np.asarray(array_stats.ess(series, method=method))


def require_fixed_meaning(array: xr.DataArray) -> xr.DataArray:
    if array.attrs.get("positional"):
        raise InputError(
            f"An entry of {array.name} means another thing in each draw. Use split_summary for branches, or "
            "substitution_probabilities for models."
        )
    return array


def summarisable(posterior: xr.Dataset) -> list[str]:
    """The numeric variables, without those marked ``positional``, whose entries change meaning between draws."""
    return [
        str(name)
        for name, array in posterior.items()
        if array.dtype.kind in "fiub" and array.size and not array.attrs.get("positional")
    ]


def numeric_draws(posterior: xr.Dataset) -> dict[str, NDArray]:
    return {name: posterior[name].transpose("chain", "draw", ...).values for name in summarisable(posterior)}


def relative_efficiency(posterior: xr.Dataset) -> float:
    """The mean effective share of the draws, as ArviZ passes it to Pareto smoothing."""
    sizes = [effective_size(c) for values in numeric_draws(posterior).values() if len(c := _varying(values))]
    if not sizes or posterior.sizes["chain"] == 1:
        return 1.0
    return float(
        np.nan_to_num(
            np.concatenate(sizes).mean() / posterior.sizes["chain"] / posterior.sizes["draw"], nan=1.0
        )
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class Diagnostics(Result):
    """The worst values over all of a posterior's variables."""

    max_r_hat: float
    min_ess: float
    divergences: int
    problems: tuple[str, ...]
    """A sentence for each failed check; empty if all is well."""


def diagnose(posterior: xr.DataTree) -> Diagnostics:
    """Check a posterior: rank-normalised R-hat at most 1.01, bulk ESS at least 400, and no divergences."""
    dataset = posterior["posterior"].dataset
    total = dataset.sizes["chain"] * dataset.sizes["draw"]
    if posterior.attrs.get("method") == "exact":
        return Diagnostics(max_r_hat=1.0, min_ess=float(total), divergences=0, problems=())
    draws = numeric_draws(dataset)
    name, rhat = largest_rhat(draws, "rank")
    sizes = {n: effective_size(c, "bulk").min() for n, v in draws.items() if len(c := _varying(v))}
    slowest, ess = min(sizes.items(), key=lambda item: item[1], default=("", np.nan))
    statistics = posterior["sample_stats"].dataset if "sample_stats" in posterior.children else {}
    divergences = int(statistics["diverging"].sum()) if "diverging" in statistics else 0
    problems = [
        *[f"R-hat is {rhat:.3f} for {name}"] * bool(rhat > 1.01),
        *[f"only {ess:.0f} effective draws of {slowest}"] * bool(ess < 400),
        *[f"{divergences} of {total} transitions diverged"] * bool(divergences),
        *filter(None, [posterior.attrs.get("problems")]),
    ]
    return Diagnostics(max_r_hat=rhat, min_ess=float(ess), divergences=divergences, problems=tuple(problems))
