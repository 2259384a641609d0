"""Posterior predictive checks: whether data simulated from the fitted model look like the real data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.errors import ModelError, listing
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import Likelihood
from likebayes_pm.core.result import Result
from likebayes_pm.core.seeds import RandomSeed
from likebayes_pm.inference.compare.prediction import predict
from likebayes_pm.inference.display import Displayed, Table
from likebayes_pm.inference.model.roles import likelihood_potentials

_SIMULATIONS, _MIN_SIMULATIONS, _MAX_SIMULATED_VALUES = 200, 40, 10**7
_FALSE_ALARMS = 0.05  # the chance, at most, that a true model misses any of its statistics


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PredictiveCheck(Displayed, Result):
    table: pd.DataFrame
    """By variable and statistic: its ``observed`` value, the central 95% of its simulated values (``lower``,
    ``upper``), and ``p_value``, the share of simulations above it, with ties counted as half."""
    replicates: xr.DataTree
    """The simulated data, for ArviZ's ``plot_ppc_*`` functions."""

    def _display(self) -> tuple[list[str], Table]:
        heading = "Posterior predictive check: a p-value near 0 or 1 marks a feature that the model misses."
        return [heading], Table(self.table)


@route
def predictive_check(
    model: pm.Model,
    result: Any = None,
    statistics: Mapping[str, Callable[[NDArray], float]] | None = None,
    *,
    draws: int = 200,
    random_seed: RandomSeed = None,
) -> PredictiveCheck:
    """Could the model have made these data? Compare their statistics with those of simulated data.

    Parameters
    ----------
    model
        The model that was fitted.
    result
        A posterior or a fit, to simulate under.
    statistics
        A mapping from names to functions of one data set, as the model stores it. By default each family
        chooses its own.
    draws
        How many data sets to simulate.
    random_seed
        A whole number or a Generator, to repeat the result.

    Returns
    -------
    PredictiveCheck
        It prints as a table of each statistic's observed value, simulated range and p-value.
        `plot_predictive_check` draws it.

    Examples
    --------
    These counts vary far more than a Poisson model allows:

    >>> import numpy as np
    >>> import likebayes_pm as lb
    >>> model = lb.poisson([0, 0, 1, 0, 14, 0, 2, 23])
    >>> check = lb.predictive_check(model, lb.fit_ml(model), {"variance": np.var}, random_seed=1)
    >>> check
    Posterior predictive check: a p-value near 0 or 1 marks a feature that the model misses.
    <BLANKLINE>
                       observed lower  upper p_value
    variable statistic
    counts   variance     66.25  1.25  10.94       0
    """
    replicates = predict(model, result, draws=draws, random_seed=random_seed)

    def measure(likelihood: Likelihood, data: NDArray) -> dict[str, float]:
        with np.errstate(all="ignore"):
            if statistics:
                return {name: statistic(data) for name, statistic in statistics.items()}
            return likelihood.statistics(data)

    rows = {}
    for likelihood in likelihoods(model):
        simulated = replicates["posterior_predictive"].dataset[likelihood.rv.name].values[0]
        spread = pd.DataFrame([measure(likelihood, data) for data in simulated], dtype=float)
        for name, seen in measure(likelihood, likelihood.value).items():
            values = spread[name].dropna().to_numpy()
            if np.isfinite(seen) and len(values) and not np.allclose(values, seen, rtol=1e-12, atol=0):
                above = np.mean(values > seen) + np.mean(values == seen) / 2
                rows[likelihood.rv.name, name] = [float(seen), *np.quantile(values, [0.025, 0.975]), above]
    index = pd.MultiIndex.from_tuples(list(rows), names=["variable", "statistic"])
    table = pd.DataFrame(list(rows.values()), index, ["observed", "lower", "upper", "p_value"])
    return PredictiveCheck(table=table, replicates=replicates)


def routine_check(model: pm.Model, posterior: xr.DataTree | None, random_seed: int) -> pd.DataFrame:
    """The table of a `predictive_check` with as many simulations as are quick to make."""
    if names := [term.name for term in likelihood_potentials(model)]:
        raise ModelError(
            f"The likelihood includes the Potential {listing(names)}, which cannot be simulated."
        )
    size = sum(likelihood.value.size for likelihood in likelihoods(model))
    if (draws := min(_SIMULATIONS, _MAX_SIMULATED_VALUES // max(size, 1))) < _MIN_SIMULATIONS:
        raise ModelError("The data are too large to simulate by default. Use predictive_check.")
    return predictive_check(model, posterior, draws=draws, random_seed=random_seed).table


def statistic_labels(table: pd.DataFrame) -> list[str]:
    several = len(table.index.unique(0)) > 1
    return [f"{variable}: {statistic}" if several else str(statistic) for variable, statistic in table.index]


def check_problems(table: pd.DataFrame | None) -> list[str]:
    """A phrase that names the statistics too far out to be chance, by Bonferroni's bound; or nothing."""
    if table is None or table.empty:
        return []
    far = 2 * np.minimum(table["p_value"], 1 - table["p_value"]) < _FALSE_ALARMS / len(table)
    names = [label for label, missed in zip(statistic_labels(table), far, strict=True) if missed]
    return [f"the predictive check misses {listing(names, 4)}"] if names else []
