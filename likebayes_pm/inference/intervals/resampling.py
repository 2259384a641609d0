"""Bootstrap replicates, from refits to resampled units or to simulated data, and the intervals that they give."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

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
from likebayes_pm.core.errors import ModelError, ReliabilityWarning, choose, listing, plural, warn
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.options import route
from likebayes_pm.core.parallel import parallel_map
from likebayes_pm.core.protocols import Likelihood, Point, Resampling
from likebayes_pm.core.seeds import RandomSeed, resolve_seed
from likebayes_pm.inference.intervals.confidence import as_interval, warn_of
from likebayes_pm.inference.model import closed_forms
from likebayes_pm.inference.model.pointwise import grouped_terms
from likebayes_pm.inference.model.roles import is_censored, latent_variables, predictions
from likebayes_pm.inference.model.simulation import predictive_draws
from likebayes_pm.inference.model.units import Units, ambiguous_units_note, group_by_unit, units
from likebayes_pm.inference.model.workspace import Workspace
from likebayes_pm.inference.optimise.boundaries import snap_to_bounds
from likebayes_pm.inference.optimise.curvature import jacobian
from likebayes_pm.inference.optimise.optimiser import lbfgs
from likebayes_pm.inference.optimise.surface import LikelihoodSurface, as_rows

_BATCH = 25  # replicates in one task; fixed, so that results do not depend on the number of workers
_MAX_BATCH_ENTRIES = 10**7  # of the data in one task, where a closed form fits all its replicates at once
_TIED = 1e-5  # of the replicates' mean distance from the estimate
_MIN_SERIES, _MIN_CHANGES = 20, 0.2  # a shorter series, or one that changes at fewer steps, matches by chance

type Task = tuple[int, list[int]]
"""A number of replicates, and their seed."""


class Fitted(Protocol):
    """What resampling needs of a `Fit`, whose own intervals rest on this module."""

    @property
    def estimates(self) -> xr.Dataset: ...
    @property
    def point(self) -> Point: ...
    @property
    def method(self) -> str: ...
    @property
    def integrated(self) -> tuple[str, ...]: ...
    @property
    def undetermined(self) -> dict[str, NDArray]: ...
    @property
    def doubts(self) -> tuple[str, ...]: ...
    def is_parameter(self, name: str) -> bool: ...
    def seek_flat_directions(self) -> None: ...
    def restored(self) -> AbstractContextManager[Workspace]: ...
    def summit(self) -> AbstractContextManager[LikelihoodSurface]: ...


class Resampled(NamedTuple):
    """The fields of the same names in `Bootstrap`."""

    replicates: xr.Dataset
    kind: str
    failed: int
    random_seed: int


def batches(count: int, size: int, seed: int) -> list[Task]:
    """``count`` replicates, divided into tasks of at most ``size``."""
    return [(min(size, count - first), [seed, first]) for first in range(0, count, size)]


@route
def resample(
    fit: Fitted,
    replicates: int = 1000,
    *,
    kind: Literal["auto", "nonparametric", "parametric"] = "auto",
    random_seed: RandomSeed = None,
    cores: int | None = None,
    client: Any = None,
) -> Resampled:
    """Refit to replicates of the data. The arguments are those of `bootstrap`."""
    count = whole_number(replicates, "replicates", minimum=2)
    seed = resolve_seed(random_seed)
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
        batch = max(1, _MAX_BATCH_ENTRIES // size) if fit.method == "closed form" else _BATCH
        tasks = batches(count, batch, seed)
        refit = _Refit(copy(fit), kind, parts)  # a copy starts afresh, exactly as a worker's does
        results = [refit(tasks[0])] if len(tasks) == 1 else parallel_map(refit, tasks, cores, client)
        draws = {name: np.concatenate([result[name] for result in results]) for name in fit.point}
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
    return Resampled(values, kind, count - kept, seed)


def bootstrap_interval(
    fit: Fitted, replicates: xr.Dataset, name: str | Variable, method: str, prob: float, kept: dict[str, Any]
) -> xr.DataArray:
    """The ``"percentile"`` or ``"bca"`` interval. A named variable's BCa acceleration is cached in ``kept``."""
    tails = np.array([1 - interval_probability(prob), 1 + prob]) / 2
    if isinstance(name, str):
        values = as_rows([replicates[choose("name", name, map(str, replicates))].values])
        estimate = fit.estimates[name]
    else:
        with fit.summit() as surface:
            draws = replicates.rename(replicate="draw").map(lambda array: array.clip(-1e300, 1e300))
            estimate, values = (
                surface.quantity(name).estimate,
                as_rows(evaluate_at(surface.model, draws, [name])),
            )
    levels = np.broadcast_to(tails, (values.shape[1], 2))
    if method == "bca":
        if isinstance(name, str) and name not in kept:
            kept[name] = _acceleration(fit, name)
        acceleration = kept[name] if isinstance(name, str) else _acceleration(fit, name)
        bias = _bias_correction(estimate.values.ravel(), values)[:, None]
        shifted = bias + ndtri(tails)
        levels = ndtr(bias + shifted / np.maximum(1 - acceleration[:, None] * shifted, 1e-6))
    # Order statistics, since interpolating would turn an infinite estimate into NaN.
    bounds = [
        np.quantile(column, np.nan_to_num(level), method="inverted_cdf")
        for column, level in zip(values.T, levels, strict=True)
    ]
    return as_interval(estimate, np.array(bounds), method, prob)


def _bias_correction(estimate: NDArray, values: NDArray) -> NDArray:
    """Efron's z0: the normal quantile of the share of replicates below the estimate, with a tie as a half."""
    with np.errstate(invalid="ignore"):
        distances = abs(values - estimate)
        tied = (values == estimate) | (distances <= _TIED * np.nan_to_num(distances, posinf=0).mean(axis=0))
    share = np.mean(np.where(tied, 0.5, values < estimate), axis=0)
    return ndtri(np.clip(share, 0.5 / len(values), 1 - 0.5 / len(values)))


def _acceleration(fit: Fitted, name: str | Variable) -> NDArray:
    """Efron's a: a sixth of the skewness of the units' influence on the estimate (the infinitesimal jackknife)."""
    with fit.summit() as surface:
        model, objective, root = surface.model, surface.objective, surface.curvature.root
        parts = units(model)
        _require_independent(model, parts, objective.latent)
        groups = group_by_unit(model, parts)
        counts = np.concatenate([group[0].counts.ravel() for group in groups])

        def terms(points: NDArray) -> NDArray:
            return grouped_terms(model, groups, objective.layout.constrain(points))

        derivatives = jacobian(surface.quantity(name).function, surface.optimum)
        influence = jacobian(terms, surface.optimum) @ root @ (derivatives @ root).T
    second, third = counts[counts > 0] @ influence**2, counts[counts > 0] @ influence**3
    return np.divide(third, 6 * second**1.5, out=np.zeros_like(third), where=second > 0)


def _latent(fit: Fitted, model: pm.Model) -> list[str]:
    """The latent variables that tie the data together. Missing responses do not."""
    predicted = predictions(model)
    named = [rv for rv in model.free_RVs if rv.name in fit.integrated or rv in latent_variables(model)]
    return [rv.name for rv in named if rv not in predicted]


def simulate_from(fit: Fitted, model: pm.Model, rng: np.random.Generator, count: int) -> Point:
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
    if series.ndim != 1 or len(series) < _MIN_SERIES or np.mean(series[1:] != series[:-1]) < _MIN_CHANGES:
        return False
    inputs = graph_inputs(likelihood.rv.owner.inputs)
    arrays = current_values([v for v in inputs if isinstance(v, TensorConstant | TensorSharedVariable)])
    tables = [array.reshape(len(array), -1) for array in arrays if array.ndim and len(array) >= len(series)]
    return any(np.array_equal(column[1 : len(series)], series[:-1]) for table in tables for column in table.T)


def _require_independent(model: pm.Model, parts: list[Units], latent: Sequence[str]) -> None:
    lagged = {likelihood.rv.name for likelihood in likelihoods(model) if _is_lagged(likelihood)}
    for part in parts:
        if not part.independent or part.name in lagged or latent:
            reason = f"the {plural(part.unit)} of {part.name} depend on each other"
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

    fit: Fitted
    kind: str
    parts: list[Units]

    def __call__(self, task: Task) -> Point:
        count, rng = task[0], np.random.default_rng(task[1])
        with self.fit.restored() as work:
            data, weights = self._replicates(work.model, count, rng)
            closed = self.fit.method == "closed form" and not weights
            if closed and (estimates := closed_forms.closed_form_ml(work.model, data)) is not None:
                return estimates
        with self.fit.summit() as surface, np.errstate(all="ignore"):
            reparam, start = surface.optimum.reparam, surface.optimum.u
            start = reparam.off_bounds(np.where(surface.optimum.infinite, 0.1, start))
            points = []
            for i in range(count):
                objective = surface.objective.with_data(
                    {n: v[i] for n, v in data.items()}, {n: v[i] for n, v in weights.items()}
                )
                found = lbfgs(objective, reparam, start, axes=surface.axes)
                if found.converged and (bounded := snap_to_bounds(objective, found)) is not None:
                    points.append(objective.wrap_angles(bounded.on_bounds, surface.optimum.x))
            layout = surface.objective.layout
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
            drawn = rng.multinomial(counts.sum(), counts.ravel() / counts.sum(), count)
            drawn = drawn.reshape(count, *counts.shape)
            for part in group:
                if part.name in own and (values := own[part.name](drawn)) is not None:
                    data[part.name] = values
                else:
                    weights[part.name] = drawn.astype(float)
        return data, weights
