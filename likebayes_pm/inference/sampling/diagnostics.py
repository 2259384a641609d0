"""Convergence diagnostics of a posterior: R-hat, effective sample size (ESS), divergences and E-BFMI."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, counted
from likebayes_pm.core.options import route
from likebayes_pm.core.result import Result
from likebayes_pm.inference.display import Displayed
from likebayes_pm.inference.model.circular import unwrapped

GOOD_RHAT, ALARMING_RHAT = 1.01, 1.05
GOOD_ESS = 400
_GOOD_BFMI, _MIN_DRAWS_FOR_BFMI = 0.3, 100
_ALARMING_SHARE = 0.01  # of the transitions
_MIN_DRAWS = 4  # in a chain, for R-hat or ESS to exist


def varying_columns(draws: NDArray) -> NDArray:
    """The columns of (chain, draw, ...) that are finite and not constant, as (column, chain, draw)."""
    columns = np.moveaxis(draws.reshape(*draws.shape[:2], -1), -1, 0).astype(float)
    with np.errstate(invalid="ignore"):
        spread = np.ptp(columns, axis=(1, 2))
        return columns[np.isfinite(spread) & (spread > 1e-12 * abs(columns).max(axis=(1, 2)))]


def max_rhat(draws: Mapping[str, NDArray], method: str = "split") -> tuple[str, float]:
    """The worst R-hat and its variable; NaN if there are too few chains or draws to tell."""
    from arviz_stats.base import array_stats

    found = {}
    for name, values in draws.items():
        if len(columns := varying_columns(values)) and values.shape[0] > 1 and values.shape[1] >= _MIN_DRAWS:
            with np.errstate(all="ignore"):
                found[name] = float(np.nan_to_num(array_stats.rhat(columns, method=method), nan=1.0).max())
    return max(found.items(), key=lambda item: item[1], default=("", np.nan))


def effective_sample_size(series: NDArray, method: str = "mean") -> NDArray:
    """The effective number of draws in arrays whose last two axes are chain and draw."""
    from arviz_stats.base import array_stats

    return np.asarray(array_stats.ess(series, method=method))


def are_independent(tree: xr.DataTree) -> bool:
    """Whether the draws are exact ones, whose R-hat is 1 and whose ESS is their number."""
    return tree.attrs.get("method") == "exact"


def require_fixed_meaning(array: xr.DataArray) -> xr.DataArray:
    """Refuse a ``positional`` variable, such as the branch lengths of a tree whose topology varies."""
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
    """The mean ESS over the number of draws: the ``r_eff`` of Pareto-smoothed importance sampling."""
    varying = [varying_columns(values) for values in numeric_draws(posterior).values()]
    sizes = [effective_sample_size(columns) for columns in varying if len(columns)]
    if not sizes or posterior.sizes["chain"] == 1:
        return 1.0
    efficiency = np.concatenate(sizes).mean() / posterior.sizes["chain"] / posterior.sizes["draw"]
    return float(np.nan_to_num(efficiency, nan=1.0))


def require_posterior(result: Any) -> xr.DataTree:
    """``result`` if it is a posterior, or the posterior of an analysis."""
    tree = result if isinstance(result, xr.DataTree) else getattr(result, "posterior", None)
    if not isinstance(tree, xr.DataTree) or "posterior" not in tree.children:
        raise InputError(
            f"This {type(result).__name__} has no posterior. Give the result of sample or analyse."
        )
    return tree


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Diagnostics(Displayed, Result):
    """The worst values over all of a posterior's variables."""

    max_r_hat: float
    min_ess: float
    divergences: int
    problems: tuple[str, ...]
    """A sentence for each failed check; empty if all is well."""

    def _display(self) -> tuple[list[str], None]:
        worst = f"R-hat at most {self.max_r_hat:.3f}, ESS at least {self.min_ess:.0f}"
        warnings = [f"Warning: {problem}." for problem in self.problems]
        return [
            f"{worst}, {counted(self.divergences, 'divergence')}",
            *(warnings or ["Every check passed."]),
        ], None


@route
def diagnose(posterior: xr.DataTree) -> Diagnostics:
    """Check a posterior, or that of an analysis.

    Rank-normalised R-hat should be at most 1.01 and the bulk ESS at least 400. No transition should diverge,
    and at most 1% should reach the maximum tree depth. E-BFMI should be at least 0.3. A circular variable is
    judged on its circle.

    Parameters
    ----------
    posterior
        Draws from `sample` or ``pm.sample``, or an `Analysis`.

    Returns
    -------
    Diagnostics
        The worst R-hat and ESS, the number of divergences, and a sentence in ``problems`` for each failed
        check.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> posterior = lb.sample(lb.binomial(7, 10), random_seed=1)
    >>> lb.diagnose(posterior)
    R-hat at most 1.000, ESS at least 4000, 0 divergences
    Every check passed.
    """
    tree = require_posterior(posterior)
    dataset = unwrapped(tree)
    total = dataset.sizes["chain"] * dataset.sizes["draw"]
    if are_independent(tree):
        return Diagnostics(max_r_hat=1.0, min_ess=float(total), divergences=0, problems=())
    draws = numeric_draws(dataset)
    name, rhat = max_rhat(draws, "rank")
    sizes = {
        variable: effective_sample_size(columns, "bulk").min()
        for variable, values in draws.items()
        if len(columns := varying_columns(values))
    }
    slowest, ess = min(sizes.items(), key=lambda item: item[1], default=("", np.nan))
    divergences, too_deep = _failed_transitions(tree)
    problems = []
    if dataset.sizes["draw"] < _MIN_DRAWS:
        problems.append("the chains are too short to be checked")
    elif _never_moved(draws):
        problems.append("the chains never moved")
    if rhat > GOOD_RHAT:
        problems.append(f"R-hat is {rhat:.3f} for {name}")
    if ess < GOOD_ESS:
        problems.append(f"only {ess:.0f} effective draws of {slowest}")
    if divergences:
        problems.append(f"{divergences} of {total} transitions diverged")
    if too_deep > _ALARMING_SHARE * total:
        problems.append(f"{too_deep} of {total} transitions reached the maximum tree depth")
    if (bfmi := _lowest_bfmi(tree)) < _GOOD_BFMI:
        problems.append(f"E-BFMI is {bfmi:.2f}, so the tails may be missed")
    if own := tree.attrs.get("problems"):
        problems.append(own)
    return Diagnostics(max_r_hat=rhat, min_ess=float(ess), divergences=divergences, problems=tuple(problems))


def alarms(tree: xr.DataTree, names: Sequence[str] | None = None) -> list[str]:
    """The gross failures of a sampler, each with advice. R-hat is taken of ``names``, or of every variable."""
    if are_independent(tree):
        return []
    dataset = unwrapped(tree)
    total = dataset.sizes["chain"] * dataset.sizes["draw"]
    name, rhat = max_rhat(numeric_draws(dataset if names is None else dataset[list(names)]))
    divergent, too_deep = (count / total for count in _failed_transitions(tree))
    found = []
    if own := tree.attrs.get("problems"):
        found.append(f"{own[0].upper()}{own[1:]}. {tree.attrs.get('advice', 'Run more draws.')}")
    if rhat > ALARMING_RHAT:
        found.append(
            f"The chains disagree: R-hat is {rhat:.2f} for {name}. Run more draws, or look for several modes."
        )
    if divergent > _ALARMING_SHARE:
        found.append(
            f"{divergent:.1%} of the transitions diverged. Try target_accept=0.95, or a non-centred form."
        )
    if too_deep > _ALARMING_SHARE:
        found.append(
            f"{too_deep:.1%} of the transitions reached the maximum tree depth. Raise max_treedepth, or centre "
            "and scale the covariates."
        )
    return found


def _lowest_bfmi(tree: xr.DataTree) -> float:
    """How well fresh momenta explore the energy (Betancourt 2016); NaN unless NUTS alone made long chains."""
    from arviz_stats.base import array_stats

    energy = tree["sample_stats"].data_vars.get("energy") if "sample_stats" in tree.children else None
    if (
        energy is None
        or tree.attrs.get("method") == "metropolis"
        or energy.sizes["draw"] < _MIN_DRAWS_FOR_BFMI
    ):
        return np.nan
    with np.errstate(all="ignore"):
        return float(np.min(array_stats.bfmi(energy.transpose("chain", ..., "draw").values)))


def _never_moved(draws: Mapping[str, NDArray]) -> bool:
    continuous = [values for values in draws.values() if values.dtype.kind == "f"]
    return bool(continuous) and all((values == values[:, :1]).all() for values in continuous)


def _failed_transitions(tree: xr.DataTree) -> tuple[int, int]:
    """How many diverged, and how many reached the maximum tree depth, under PyMC's name or nutpie's."""
    statistics = tree["sample_stats"].dataset if "sample_stats" in tree.children else xr.Dataset()

    def count(*names: str) -> int:
        return next((int(statistics[name].sum()) for name in names if name in statistics), 0)

    return count("diverging"), count("reached_max_treedepth", "maxdepth_reached")
