"""The bootstrap of a fit, and its result. `resampling` makes the replicates."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable

from likebayes_pm.core.errors import choose, counted
from likebayes_pm.core.options import route
from likebayes_pm.core.result import Result, live_field
from likebayes_pm.core.seeds import RandomSeed
from likebayes_pm.inference.display import Displayed, Table
from likebayes_pm.inference.intervals.resampling import bootstrap_interval, resample
from likebayes_pm.inference.model.provenance import in_model_order
from likebayes_pm.inference.optimise.fit import Fit
from likebayes_pm.inference.optimise.maximum_likelihood import fit_ml
from likebayes_pm.inference.summaries import fit_table, with_intervals


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Bootstrap(Displayed, Result):
    """The estimates from each replicate of the data."""

    replicates: xr.Dataset
    """Every variable, along the dimension ``replicate``."""
    fit: Fit
    kind: str
    failed: int
    """How many refits found no maximum and were left out."""
    random_seed: int
    computed: dict[str, Any] = field(default_factory=dict)
    model: pm.Model | None = live_field()

    def __post_init__(self) -> None:
        replicates = self.replicates if self.model is None else in_model_order(self.model, self.replicates)
        if replicates is not self.replicates:
            object.__setattr__(self, "replicates", replicates)
            self.computed.clear()  # plain arrays in the other order

    @property
    def doubts(self) -> tuple[str, ...]:
        """Those of the fit, from which every refit sets out."""
        return self.fit.doubts

    @property
    def std_errors(self) -> xr.Dataset:
        with np.errstate(invalid="ignore"):
            return self.replicates.std("replicate", ddof=1)

    @route
    def interval(
        self, name: str | Variable, method: Literal["percentile", "bca"] = "percentile", prob: float = 0.95
    ) -> xr.DataArray:
        """An interval for each entry of a variable or expression, with the bounds on the last axis.

        ``"bca"`` corrects the ``"percentile"`` interval for bias and skew (Efron 1987). It takes the skew from
        each unit's influence on the estimate, so it needs no jackknife refits.
        """
        return self.fit.with_doubts(
            bootstrap_interval(self.fit, self.replicates, name, method, prob, self.computed)
        )

    @route
    def summary(
        self, var_names: Any = None, prob: float = 0.95, method: Literal["percentile", "bca"] = "percentile"
    ) -> Table:
        """Estimates, bootstrap standard errors and intervals, with a row for each entry."""
        names = [
            choose("var_names", name, map(str, self.replicates)) for name in var_names or self.fit.top_level
        ]
        table = fit_table(self.fit.reported[names], self.std_errors[names])
        return with_intervals(table, [self.interval(name, method, prob) for name in names], method, prob)

    def _display(self) -> tuple[list[str], Table]:
        source = "simulation"
        if self.kind == "nonparametric":
            source = f"resampling {counted(self.fit.n_units, self.fit.unit)}"
        lines = [f"Bootstrap: {counted(self.replicates.sizes['replicate'], 'replicate')} by {source}"]
        if self.failed:
            lines.append(f"{self.failed} more found no maximum and were left out.")
        lines += [f"Note: {doubt}." for doubt in self.doubts]
        return lines, self.summary()


@route
def bootstrap(
    fit: Fit | pm.Model,
    replicates: int = 1000,
    *,
    kind: Literal["auto", "nonparametric", "parametric"] = "auto",
    random_seed: RandomSeed = None,
    cores: int | None = None,
    client: Any = None,
) -> Bootstrap:
    """Refit a model to many replicates of its data, with no new compilation.

    Parameters
    ----------
    fit
        A fit, or a model to fit by maximum likelihood first.
    replicates
        How many data sets to make and fit.
    kind
        ``"nonparametric"`` resamples the likelihood's units (individuals, sites, rows with their covariates),
        apart for observed variables that share no named dimension, and refuses units that depend on each
        other. ``"parametric"`` simulates from the fit, with new values of any latent variables. ``"auto"`` is
        parametric if the fit has latent variables, and otherwise nonparametric.
    random_seed
        A whole number or a Generator, to repeat the result.
    cores, client
        Local cores, or a Dask client or scheduler address. The result does not depend on them.

    Returns
    -------
    Bootstrap
        The estimates of every replicate, with the methods ``interval`` and ``summary``.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> replicates = lb.bootstrap(lb.binomial([7, 4, 6, 8, 5, 6], 10), 1000, random_seed=1)
    >>> print(replicates.interval("prob").values.round(1))
    [0.5 0.7]
    """
    fit = fit if isinstance(fit, Fit) else fit_ml(fit)
    found = resample(fit, replicates, kind=kind, random_seed=random_seed, cores=cores, client=client)
    return Bootstrap(fit=fit, model=fit.model, **found._asdict())
