"""The bootstrap: refits to resampled units, or to data simulated from the fit."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.sharedvar import TensorSharedVariable
from pytensor.tensor.variable import TensorConstant
from scipy.special import ndtr, ndtri

from likebayes_pm.core.checks import check_memory, interval_probability, whole_number
from likebayes_pm.core.draws import count_draws, evaluate_at, labelled
from likebayes_pm.core.errors import ModelError, ReliabilityWarning, choose, counted, listing, warn
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.options import route
from likebayes_pm.core.parallel import parallel_map
from likebayes_pm.core.protocols import Likelihood, Point, Resampling
from likebayes_pm.core.result import Result, live_field
from likebayes_pm.core.seeds import RandomSeed, resolve_seed
from likebayes_pm.inference.display import Displayed, Table
from likebayes_pm.inference.intervals.confidence import as_interval
from likebayes_pm.inference.model import closed_forms as exact
from likebayes_pm.inference.model.label_order import in_model_order
from likebayes_pm.inference.model.pointwise import (
    Units,
    ambiguous_units_note,
    group_by_unit,
    grouped_terms,
    units,
)
from likebayes_pm.inference.model.roles import is_censored, latent_variables, predictions
from likebayes_pm.inference.model.simulation import predictive_draws
from likebayes_pm.inference.optimise.boundaries import settle_bounds
from likebayes_pm.inference.optimise.curvature import jacobian
from likebayes_pm.inference.optimise.fit import Fit, warn_of
from likebayes_pm.inference.optimise.maximum_likelihood import fit_ml
from likebayes_pm.inference.optimise.optimiser import lbfgs
from likebayes_pm.inference.optimise.surface import rows
from likebayes_pm.inference.summaries import fit_table, with_intervals

_BATCH = 25  # replicates in one task; fixed, so that results do not depend on the number of workers
_MOST_AT_ONCE = 10**7
_TIED = 1e-5  # of the replicates' mean distance from the estimate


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
        tails = np.array([1 - interval_probability(prob), 1 + prob]) / 2
        estimate, values = self._values(name)
        levels = np.broadcast_to(tails, (values.shape[1], 2))
        if method == "bca":
            centre = estimate.values.ravel()
            with np.errstate(invalid="ignore"):
                typical = np.nan_to_num(abs(values - centre), posinf=0).mean(axis=0)
                tied = (values == centre) | (abs(values - centre) <= _TIED * typical)
            share = np.mean(np.where(tied, 0.5, values < centre), axis=0)
            bias = ndtri(np.clip(share, 0.5 / len(values), 1 - 0.5 / len(values)))[:, None]
            shifted = bias + ndtri(tails)
            levels = ndtr(bias + shifted / np.maximum(1 - self._acceleration(name)[:, None] * shifted, 1e-6))
        # Order statistics, since interpolating would turn an infinite estimate into NaN.
        bounds = [
            np.quantile(column, np.nan_to_num(level), method="inverted_cdf")
            for column, level in zip(values.T, levels, strict=True)
        ]
        return self.fit.with_doubts(as_interval(estimate, np.array(bounds), method, prob))

    def _values(self, name: str | Variable) -> tuple[xr.DataArray, NDArray]:
        if isinstance(name, str):
            array = self.replicates[choose("name", name, map(str, self.replicates))].values
            return self.fit.estimates[name], rows([array])
        with self.fit.summit() as summit:
            draws = self.replicates.rename(replicate="draw").map(lambda array: array.clip(-1e300, 1e300))
            return summit.quantity(name).estimate, rows(evaluate_at(summit.model, draws, [name]))

    def _acceleration(self, name: str | Variable) -> NDArray:
        if isinstance(name, str) and name in self.computed:
            return self.computed[name]
        with self.fit.summit() as summit:
            model, problem, root = summit.model, summit.problem, summit.curvature.root
            parts = units(model)
            _require_independent(model, parts, problem.latent)
            groups = group_by_unit(model, parts)
            counts = np.concatenate([group[0].counts.ravel() for group in groups])

            def terms(points: NDArray) -> NDArray:
                return grouped_terms(model, groups, problem.layout.constrain(points))

            slopes = jacobian(summit.quantity(name).function, summit.optimum)
            influence = jacobian(terms, summit.optimum) @ root @ (slopes @ root).T
        second, third = counts[counts > 0] @ influence**2, counts[counts > 0] @ influence**3
        acceleration = np.divide(third, 6 * second**1.5, out=np.zeros_like(third), where=second > 0)
        if isinstance(name, str):
            self.computed[name] = acceleration
        return acceleration

    @route
    def summary(
        self, var_names: Any = None, prob: float = 0.95, method: Literal["percentile", "bca"] = "percentile"
    ) -> Table:
        """Estimates, bootstrap standard errors and intervals, with a row for each entry."""
        names = [
            choose("var_names", name, map(str, self.replicates))
            for name in var_names or filter(self.fit.is_parameter, map(str, self.replicates))
        ]
        table = fit_table(self.fit.reported[names], self.std_errors[names])
        return with_intervals(table, [self.interval(name, method, prob) for name in names], method, prob)

    def _display(self) -> tuple[list[str], Table]:
        source = (
            f"resampling {counted(self.fit.n_units, self.fit.unit)}"
            if self.kind == "nonparametric"
            else "simulation"
        )
        failed = [f"{self.failed} more found no maximum and were left out."] * bool(self.failed)
        return [
            f"Bootstrap: {counted(self.replicates.sizes['replicate'], 'replicate')} by {source}",
            *failed,
            *(f"Note: {doubt}." for doubt in self.doubts),
        ], self.summary()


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
    kind
        ``"nonparametric"`` resamples the likelihood's units (individuals, sites, rows with their covariates),
        apart for observed variables that share no named dimension, and refuses units that depend on each
        other. ``"parametric"`` simulates from the fit, with new values of any latent variables. ``"auto"`` is
        parametric if the fit has latent variables, and otherwise nonparametric.
    cores, client
        Local cores, or a Dask client or scheduler address. The result does not depend on them.
    """
    count = whole_number(replicates, "replicates", minimum=2)
    seed = resolve_seed(random_seed)
    fit = fit if isinstance(fit, Fit) else fit_ml(fit)
    fit.seek_flat_directions()
    entries = sum(array.size for array in fit.estimates.values())
    check_memory(
        8 * count * entries, f"{count:,} replicates of {entries:,} values", "Ask for fewer replicates."
    )
    with fit.restored() as work:
        model = work.model
        if not model.free_RVs:
            raise ModelError("Every parameter is fixed, so there is nothing to bootstrap. Free one.")
        parts, latent = units(model), _latent(fit, model)
        if kind == "auto":
            kind = "parametric" if latent else "nonparametric"
        if kind == "nonparametric":
            _require_independent(model, parts, latent)
            if note := ambiguous_units_note(model, counted_by="The bootstrap counts"):
                warn(note, ReliabilityWarning)
        elif model.potentials:
            raise ModelError("A model with a Potential cannot simulate its data. Use a profile interval.")
        size = sum(part.counts.size for part in parts)
        batch = max(1, _MOST_AT_ONCE // size) if fit.method == "closed form" else _BATCH
        tasks = [(min(batch, count - first), [seed, first]) for first in range(0, count, batch)]
        refit = _Refit(copy(fit), kind, parts)  # a copy starts afresh, exactly as a worker's does
        batches = [refit(tasks[0])] if len(tasks) == 1 else parallel_map(refit, tasks, cores, client)
        draws = {name: np.concatenate([batch[name] for batch in batches]) for name in fit.point}
        kept = count_draws(draws)
        if kept < 2:
            raise ModelError("The refits found no maximum. Use a profile interval or the posterior instead.")
        draws, undetermined = work.with_deterministics(draws), fit.undetermined
        for name in draws:  # a refit leaves an undetermined entry where it started, which would look precise
            if np.any(arbitrary := undetermined.get(name, False) | (not fit.is_parameter(name))):
                draws[name] = np.where(arbitrary, np.nan, draws[name])
        values = labelled(model, draws, ["replicate"])
    warn_of(fit.doubts, "This bootstrap")
    if kept < 0.99 * count:
        warn(f"{count - kept} of {count} refits found no maximum.", ReliabilityWarning)
    return Bootstrap(
        replicates=values, fit=fit, kind=kind, failed=count - kept, random_seed=seed, model=model
    )


def _latent(fit: Fit, model: pm.Model) -> list[str]:
    """The latent variables that tie the data together. Missing responses do not."""
    idle = predictions(model)
    named = [rv for rv in model.free_RVs if rv.name in fit.integrated or rv in latent_variables(model)]
    return [rv.name for rv in named if rv not in idle]


def simulate_from(fit: Fit, model: pm.Model, rng: np.random.Generator, count: int) -> Point:
    """``count`` data sets at the estimates, each with its own draw of any latent variables."""
    latent = _latent(fit, model)
    if censored := [name for name in latent if is_censored(model, model[name])]:
        raise ModelError(
            f"This model cannot simulate which values are censored, as {listing(censored)} fixes that. Write it "
            "with pm.Censored, or use a profile interval."
        )
    point = {name: value[None] for name, value in fit.point.items() if name not in latent}
    try:
        return predictive_draws(model, point, rng, count)
    except NotImplementedError as error:
        raise ModelError(
            f"This model cannot simulate its data ({error}). Use a profile interval or a chi-square test."
        ) from error


def _is_lagged(likelihood: Likelihood) -> bool:
    """Whether a hand-written likelihood takes the series itself, shifted, as a covariate."""
    series = likelihood.value
    if series.ndim != 1 or len(series) < 20 or np.mean(series[1:] != series[:-1]) < 0.2:
        return False
    inputs = [
        v
        for v in graph_inputs(likelihood.rv.owner.inputs)
        if isinstance(v, TensorConstant | TensorSharedVariable)
    ]
    columns = [
        c for v in current_values(inputs) if v.ndim and len(v) >= len(series) for c in v.reshape(len(v), -1).T
    ]
    return any(np.array_equal(column[1 : len(series)], series[:-1]) for column in columns)


def _require_independent(model: pm.Model, parts: list[Units], latent: Sequence[str]) -> None:
    lagged = {likelihood.rv.name for likelihood in likelihoods(model) if _is_lagged(likelihood)}
    for part in parts:
        if not part.independent or part.name in lagged or latent:
            reason = f"the {part.unit}s of {part.name} depend on each other"
        elif part.counts.sum() < 2:
            reason = f"{part.name} is a single {part.unit}"
        else:
            continue
        raise ModelError(
            f'Resampling would be wrong here, because {reason}. Use kind="parametric" with percentile '
            "intervals, or a profile interval."
        )


@dataclass(frozen=True)
class _Refit:
    """One task: make some replicates and refit them."""

    fit: Fit
    kind: str
    parts: list[Units]

    def __call__(self, task: tuple[int, list[int]]) -> Point:
        count, rng = task[0], np.random.default_rng(task[1])
        with self.fit.restored() as work:
            data, weights = self._replicates(work.model, count, rng)
            closed = self.fit.method == "closed form" and not weights
            if closed and (estimates := exact.closed_form_ml(work.model, data)) is not None:
                return estimates
        with self.fit.summit() as summit, np.errstate(all="ignore"):
            chart, start = summit.optimum.chart, summit.optimum.u
            start = chart.off_bounds(np.where(summit.optimum.infinite, 0.1, start))
            points = []
            for i in range(count):
                problem = summit.problem.on(
                    {n: v[i] for n, v in data.items()}, {n: v[i] for n, v in weights.items()}
                )
                found = lbfgs(problem, chart, start, axes=summit.axes)
                if found.converged and (settled := settle_bounds(problem, found)) is not None:
                    points.append(problem.same_turn(settled.on_bounds, summit.optimum.x))
            layout = summit.problem.layout
            drawn = layout.constrain(np.array(points or [layout.centre]))
            return {name: values[: len(points)] for name, values in drawn.items()}

    def _replicates(self, model: pm.Model, count: int, rng: np.random.Generator) -> tuple[Point, Point]:
        """New observed values, and new weights for the units of the likelihoods that have none."""
        if self.kind == "parametric":
            return simulate_from(self.fit, model, rng, count), {}
        own: dict[str, Callable] = {s.rv.name: s.with_multiplicities for s in likelihoods(model, Resampling)}
        data, weights = {}, {}
        for group in group_by_unit(model, self.parts):
            counts = group[0].counts
            drawn = rng.multinomial(counts.sum(), counts.ravel() / counts.sum(), count).reshape(
                count, *counts.shape
            )
            for part in group:
                if part.name in own and (values := own[part.name](drawn)) is not None:
                    data[part.name] = values
                else:
                    weights[part.name] = drawn.astype(float)
        return data, weights
