"""Maximum likelihood and MAP for any model, from several starts."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.draws import labelled
from likebayes_pm.core.errors import ModelError, ReliabilityWarning, choose, listing
from likebayes_pm.core.records import RandomSeed, resolve_seed
from likebayes_pm.core.shortcuts import Maximum, Point, shortcuts
from likebayes_pm.inference import exact
from likebayes_pm.inference.em import Step, run_em
from likebayes_pm.inference.finishing import refine
from likebayes_pm.inference.fit import Fit
from likebayes_pm.inference.optimiser import SMALL, Optimum, ascend
from likebayes_pm.inference.pointwise import impossible, sample_size, total_log_likelihood
from likebayes_pm.inference.problem import Problem
from likebayes_pm.inference.provenance import provenance
from likebayes_pm.inference.roles import (
    latent_variables,
    likelihood_parameters,
    require_fixed_effects,
    require_split,
    role,
)
from likebayes_pm.inference.starts import Starts, blind_starts, given_values, starting_points
from likebayes_pm.inference.summit import Summit
from likebayes_pm.inference.symmetry import declared_symmetries, relabel
from likebayes_pm.inference.workspace import Workspace, workspace

_MORE_STARTS = 32


def fit_ml(
    model: pm.Model, *, method: str = "auto", starts: Starts = None, random_seed: RandomSeed = 0
) -> Fit:
    """Maximise the likelihood, with no prior and no Jacobian.

    The priors only mark out each parameter's range. An estimate on the edge of that range is exact and is
    named in ``at_boundary``. A start from which the likelihood grows without limit, as when a mixture
    component's variance collapses onto one point, is discarded.

    Parameters
    ----------
    method
        ``"auto"`` takes a closed form where the family has one. ``"gradient"`` is L-BFGS with a Newton
        finish. ``"em"`` climbs by the family's EM step, accelerated, and keeps its ``trace``.
    starts
        How many starts to make, or the starting values themselves, by name. By default a family picks its
        own; any other model gets 8, and 32 more if those reach different maxima.
    random_seed
        For the starts. The default makes the fit repeatable.
    """
    choose("method", method, ("auto", "gradient", "em"))
    work, seed = workspace(model), resolve_seed(random_seed)
    if (route := exact.own_route(model, "fit_ml")) is not None:
        return route(random_seed=seed, method=method, starts=starts)
    require_split(model)
    require_fixed_effects(model)
    if method == "auto" and (estimates := exact.closed_form_ml(model)) is not None:
        return _from_closed_form(work, estimates, seed)
    if method != "gradient" and not isinstance(starts, Mapping | Sequence):
        count = None if starts is None else whole_number(starts, "starts")
        if (found := exact.em_maximum(model, np.random.default_rng(seed), count)) is not None:
            return _from_maximum(work, found, seed)
    step = _em_step(model, method)
    if step is not None and (starts is None or isinstance(starts, Mapping)):
        reached = _by_em_alone(model, starts, seed)
        if isinstance(reached, Maximum):
            return _from_maximum(work, reached, seed)
        starts = reached
    return _optimise(work, "ml", step, starts, seed)


def fit_map(model: pm.Model, *, starts: Starts = None, random_seed: RandomSeed = 0) -> Fit:
    """Maximise the posterior density of the parameters on their own scale, with no Jacobian.

    The arguments are those of `fit_ml`. Standard errors come from the curvature of the log posterior.
    """
    return _optimise(workspace(model), "map", None, starts, resolve_seed(random_seed))


def _em_step(model: pm.Model, method: str) -> Step | None:
    found = shortcuts(model)
    alone = len(found) == 1 and not model.potentials
    step = (
        found[0].em_step()
        if alone and (method == "em" or (method == "auto" and found[0].prefers_em))
        else None
    )
    if method == "em" and step is None:
        raise ModelError(
            "This model offers no EM step. Only a family's own model does, with one observed variable, no "
            'Potential and no hierarchy. Use method="gradient".'
        )
    return step


def _by_em_alone(model: pm.Model, start: Mapping[str, Any] | None, seed: int) -> Maximum | Starts:
    """The family's own fit, if it has one start for every parameter; or else the starts to go on from."""
    [family] = shortcuts(model)
    if latent_variables(model) or exact.restricted(model) or (finish := family.em_finish()) is None:
        return start
    rng = np.random.default_rng(seed)
    points = family.starts(rng, None) if start is None else [given_values(model, start, "starts")]
    if len(points) != 1 or set(points[0]) != {rv.name for rv in model.free_RVs}:
        return points or start
    return finish({name: np.asarray(values, float) for name, values in points[0].items()})


def _from_maximum(work: Workspace, found: Maximum, seed: int) -> Fit:
    draws = {rv.name: found.point[rv.name][None] for rv in work.model.free_RVs}
    fields = {name: value for name, value in vars(found).items() if name != "point"}
    return _assemble(work, seed, draws, draws, kind="ml", method="em", **fields)


def _from_closed_form(work: Workspace, draws: Point, seed: int) -> Fit:
    layout = work.space().layout()
    parts = layout.split(layout.unconstrain(draws)) if draws else []
    boundary = [name for name, part in zip(layout.names, parts, strict=True) if not np.isfinite(part).all()]
    [height] = total_log_likelihood(work.model, draws)
    if height == -np.inf:
        raise impossible(work.model, {name: values[0] for name, values in draws.items()})
    fields = {"log_likelihood": float(height), "n_parameters": layout.size, "at_boundary": tuple(boundary)}
    return _assemble(work, seed, draws, draws, kind="ml", method="closed form", converged=True, **fields)


def _assemble(work: Workspace, seed: int, point: Point, estimates: Point, **fields: Any) -> Fit:
    model = work.model
    n_units, unit = sample_size(model)
    fields["n_parameters"] += sum(found.counted_parameters() for found in shortcuts(model))
    return Fit(
        estimates=labelled(model, {name: v[0] for name, v in work.with_deterministics(estimates).items()}),
        point={name: np.asarray(values[0]) for name, values in point.items()},
        n_units=n_units,
        unit=unit,
        provenance=provenance(model, seed),
        model=model,
        snapshot=work.snapshot(),
        **fields,
    )


type _Climb = tuple[Optimum, tuple, list[float]]


def _climb(problem: Problem, step: Step | None, x: NDArray) -> _Climb:
    """A rough ascent from ``x``: where it ended, where it began, and any EM trace."""
    chart, u = problem.chart.around(x)
    start = chart, chart.off_bounds(u)
    if step is None or not np.isfinite(first := problem(x)[0]):
        return ascend(problem, *start, tolerance=1e-6), start, []
    point, trace, converged = run_em(step, problem.layout.point(x), tolerance=max(1e-6, 1e-8 * abs(first)))
    chart, u = chart.around(problem.layout.vector(point))
    nothing = np.zeros(len(u), dtype=bool)
    height = trace[-1] if np.isfinite(trace[-1]) and np.isfinite(u).all() else -np.inf
    return Optimum(chart, u, height, converged, nothing, nothing), start, trace


def best_optimum(problem: Problem, climbs: list[_Climb]) -> tuple[Optimum | None, list[float], set[str]]:
    """Refine the climbs, best first, until one has a limit. Also name the variables that had none."""
    runaway: set[str] = set()
    for rough, start, trace in sorted(climbs, key=lambda climb: -climb[0].value):
        if rough.value > -np.inf:
            optimum = refine(problem, rough, start)
            if optimum.unbounded.any() and problem.is_probability():  # it is creeping towards a finite limit
                optimum = replace(optimum, unbounded=np.zeros_like(optimum.unbounded), converged=False)
            if not optimum.unbounded.any() and np.isfinite(optimum.value):
                return optimum, trace, runaway
            runaway |= {problem.layout.names[owner] for owner in optimum.chart.owners[optimum.unbounded]}
    return None, [], runaway


def maximise(problem: Problem, points: Sequence[NDArray], step: Step | None = None) -> Optimum | None:
    """The highest finite maximum reached from ``points``."""
    with np.errstate(all="ignore"):
        return best_optimum(problem, [_climb(problem, step, x) for x in points])[0]


def _optimise(work: Workspace, kind: str, step: Step | None, starts: Starts, seed: int) -> Fit:
    model, rng = work.model, np.random.default_rng(seed)
    if not model.free_RVs:
        return replace(_from_closed_form(work, {}, seed), kind=kind)
    problem = Problem(work, kind)
    points, blind = starting_points(model, problem.target, starts, rng)
    with np.errstate(all="ignore"):
        climbs = [_climb(problem, step, x) for x in points]
        if blind and not np.ptp([climb[0].value for climb in climbs]) < 1e-2:
            climbs += [
                _climb(problem, step, x)
                for x in blind_starts(model, problem.target, _MORE_STARTS, rng, points[0])
            ]
        if not isinstance(starts, Mapping | Sequence):
            climbs += [_climb(problem, step, x) for x in _restarts(problem, climbs)]
        optimum, trace, runaway = best_optimum(problem, climbs)
    if optimum is None and runaway:
        raise ModelError(
            f"The {'likelihood' if kind == 'ml' else 'posterior density'} has no maximum: from every start it "
            f"grows without limit as {listing(sorted(runaway))} runs to the edge of its range. Use fewer "
            "components, share or bound that parameter, or draw from the posterior with sample."
        )
    if optimum is None:
        problem.target.raise_errors(points[0])
        raise impossible(model, problem.layout.point(points[0]))
    summit = Summit(problem, _one_labelling(problem, optimum))
    heights = np.sort([c[0].value for c in climbs if c[0].value < optimum.value + 1e-3])[::-1]
    trace = [*trace, optimum.value] if trace and optimum.value > trace[-1] else trace
    method = "gradient" if step is None else "em"
    fit = _from_summit(summit, seed, method=method, trace=np.array(trace), maxima=heights)
    if not fit.converged:
        warnings.warn("The optimiser did not converge. Try more starts.", ReliabilityWarning, stacklevel=3)
    return fit


def _restarts(problem: Problem, climbs: list[_Climb]) -> list[NDArray]:
    best = max((climb[0] for climb in climbs), key=lambda optimum: optimum.value)
    if not np.isfinite(best.value):
        return []
    point = problem.layout.point(best.x)
    starts = [start for found in shortcuts(problem.work.model) for start in found.restarts(point)]
    return [problem.layout.vector(point | start) for start in starts]


def _one_labelling(problem: Problem, optimum: Optimum) -> Optimum:
    if not (symmetries := declared_symmetries(problem.work.model, problem.target)):
        return optimum
    draws = problem.layout.constrain(optimum.x[None])
    moved = relabel(symmetries, draws)[0]
    if all(np.array_equal(moved[name], draws[name]) for name in draws):
        return optimum
    start = optimum.chart.around(problem.layout.vector({name: values[0] for name, values in moved.items()}))
    with np.errstate(all="ignore"):
        return refine(problem, ascend(problem, *start), problem.chart.around(problem.layout.centre))


def _from_summit(summit: Summit, seed: int, **fields: Any) -> Fit:
    problem, optimum = summit.problem, summit.optimum
    layout, chart, model = problem.layout, optimum.chart, summit.model
    x = problem.complete(optimum.x[None])[0]
    exact_x = np.where(optimum.on_bounds == optimum.x, x, optimum.on_bounds)
    point = layout.constrain(exact_x[None])
    if not np.isfinite(
        height := problem.log_likelihood(exact_x)
    ):  # the limit exists but the density is undefined
        height, point = problem.log_likelihood(x), layout.constrain(x[None])
    if any(role(model, term) is None for term in model.potentials):
        height = np.nan  # the mode needs no split into prior and likelihood, but this does
    estimates = layout.constrain(exact_x[None])
    if optimum.infinite.any():
        with np.errstate(all="ignore"):
            far = layout.constrain(
                chart.unconstrained(np.where(optimum.infinite, np.inf * optimum.u, optimum.u))[None]
            )
        estimates = {name: np.where(np.isinf(far[name]), far[name], v) for name, v in estimates.items()}

    n_parameters, computed = int((~chart.redundant(optimum.u)).sum()), dict[str, Any]()
    if optimum.regular:
        computed["flat"] = ()
    elif len(optimum.u) <= SMALL:
        computed["flat"] = summit.flat_directions()
        # At a boundary, such as an empty class, flatness is an accident of this data and not of the model.
        n_parameters -= 0 if optimum.held.any() else summit.curvature.flat.shape[1]
    if problem.kind == "ml":
        used = {rv.name for rv in likelihood_parameters(model)}
        estimates = {name: v if name in used else np.full_like(v, np.nan) for name, v in estimates.items()}
        absent = [index for index, name in enumerate(layout.names) if name not in used]
        n_parameters = min(
            n_parameters, int((~chart.redundant(optimum.u) & ~np.isin(chart.owners, absent)).sum())
        )
    fit = _assemble(
        problem.work,
        seed,
        point,
        estimates,
        kind=problem.kind,
        log_likelihood=height,
        n_parameters=n_parameters,
        converged=optimum.converged,
        at_boundary=tuple(layout.names[owner] for owner in np.unique(chart.owners[optimum.held])),
        computed=computed,
        **fields,
    )
    vars(fit)["_summit"] = summit
    return fit
