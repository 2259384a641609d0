"""Finishing an ascent: to an exact boundary if the maximum lies there, or to the verdict that there is none."""

from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.inference.optimise.objective import Problem
from likebayes_pm.inference.optimise.optimiser import Objective, Optimum, lbfgs, newton, reparameterised
from likebayes_pm.inference.optimise.reparameterise import Reparameterisation
from likebayes_pm.inference.optimise.reparameterise_kernels import FLOOR, HALF_LINE, REAL

_NEGLIGIBLE, _ABOVE_NOISE = 2e-5, 1e-2  # changes of the log-likelihood
_RUNAWAY = 9.0  # log units that a positive parameter drifts before it is suspected of having no limit


def _snap_together(function: Objective, optimum: Optimum) -> Optimum:
    """Put on their bounds all the nearby coordinates whose gradient points outwards there."""
    chart, u = optimum.chart, optimum.u
    chosen = (chart.gap(u) < 1e-2) & ~optimum.held
    for _ in range(3):
        if not chosen.any():
            break
        trial = np.where(chosen, chart.near_bound(u), u)
        value, gradient = function(trial)
        inwards = np.where(trial > 1, -1.0, 1.0)
        leaving = chosen & ~(gradient * inwards < 0)
        if not leaving.any() and value >= optimum.value - optimum.rounding:
            return replace(optimum, u=trial, value=value, held=optimum.held | chosen)
        chosen &= ~leaving if leaving.any() else chart.gap(u) < chart.gap(u)[chosen].max() / 10
    return optimum


def _vanishing_point(function: Objective, optimum: Optimum, own: NDArray) -> NDArray | None:
    """Where one positive coordinate is as good as 0, if it tends there but cannot be evaluated there.

    Its present value may be deep in rounding noise, so it is first moved out, then in until nothing is gained.
    """

    def at(quadruplings: int) -> NDArray:
        return np.where(own, np.arcsinh(np.sinh(optimum.u * own) * 2.0**quadruplings), optimum.u)

    @cache
    def loss(quadruplings: int) -> float:
        return optimum.value - function(at(quadruplings))[0]

    at_zero = function(np.where(own, FLOOR, optimum.u))[0]
    if abs(at_zero - optimum.value) < optimum.rounding or _ABOVE_NOISE < loss(-1) < np.inf:
        return None
    outside = next((k for k in range(1, 30) if _ABOVE_NOISE < loss(k) < np.inf), -2)
    for k in range(outside, -2, -1):
        if abs(loss(k) - loss(k - 1)) < _NEGLIGIBLE and abs(loss(k - 2) - loss(k - 1)) < _NEGLIGIBLE:
            return at(k) if loss(k) < _ABOVE_NOISE else None
    return None


def _snap_vanishing(function: Objective, optimum: Optimum) -> Optimum:
    """Hold the variances that tend to 0 beside a latent variable for each observation, whose mode grows sharp."""
    for i in np.flatnonzero((optimum.chart.kinds == HALF_LINE) & ~optimum.held):
        own = np.arange(len(optimum.u)) == i
        if (u := _vanishing_point(function, optimum, own)) is not None:
            held, vanishing = optimum.held | own, optimum.vanishing | own
            optimum = replace(optimum, u=u, value=function(u)[0], held=held, vanishing=vanishing)
    return optimum


def _snap_singly(function: Objective, optimum: Optimum, candidates: NDArray) -> Optimum:
    """Try each candidate's limits, keeping one that is no worse unless the objective is simply flat."""
    chart = optimum.chart
    for i in np.flatnonzero(candidates & ~optimum.held & ~chart.redundant(optimum.u) & (chart.kinds != REAL)):
        u = optimum.u

        def at(coordinate: float, i: np.integer = i, u: NDArray = u) -> tuple[NDArray, float]:
            trial = u.copy()
            trial[i] = coordinate
            return trial, function(trial)[0]

        half_line = chart.kinds[i] == HALF_LINE
        trial, value = at(chart.near_bound(u)[i])
        at_bound, inside = value, (0.7, 4.0, 8.0) if half_line else (chart.near_bound(u, 0.7)[i],)
        settled = value >= optimum.value - optimum.rounding and any(
            at(other)[1] < value - optimum.rounding for other in inside
        )
        if not settled and half_line and u[i] > 0.1:
            # Far out the density loses digits to cancellation, hence the wider margin.
            trial, value = at(u[i] + 2)
            settled = (
                value >= optimum.value - 1e3 * optimum.rounding and at_bound < value - 1e4 * optimum.rounding
            )
            if value < optimum.value:
                trial, value = u, optimum.value
        if settled:
            optimum = replace(optimum, u=trial, value=value, held=optimum.held | (np.arange(len(u)) == i))
    return optimum


def _snap_plateau(function: Objective, optimum: Optimum) -> Optimum:
    """Hold the real coordinates whose best value is infinite, as a coefficient's is under separation."""
    real = (optimum.chart.kinds == REAL) & (optimum.u != 0)
    each = np.eye(len(real), dtype=bool)[real]

    def height(mask: NDArray, factor: float) -> float:
        return function(np.where(mask, optimum.u * factor, optimum.u))[0] - optimum.value

    def never_falls(mask: NDArray) -> bool:
        if not (first := height(mask, 1.5)) >= -optimum.rounding:
            return False
        # The exponential of a coordinate overflows out there, which is no fall if the objective was level.
        further = (height(mask, factor) for factor in (3.0, 10.0, 1e3))
        return all(h >= -optimum.rounding or (h == -np.inf and first < _NEGLIGIBLE) for h in further)

    for mask in (*each, real):
        if never_falls(mask):
            needed = [
                one for one in each if (one & mask).any() and height(one, 0.0) < -1e4 * optimum.rounding
            ]
            optimum = replace(optimum, held=np.any([optimum.held, *needed], axis=0))
    return optimum


def _snap_walls(objective: Objective, optimum: Optimum) -> Optimum:
    """Hold the coordinates that the gradient presses against a drop to zero density, and refit the rest."""
    function, u = reparameterised(objective, optimum.chart), optimum.u.copy()
    walled, slope = np.zeros(len(u), dtype=bool), function(optimum.u)[1]
    for i in optimum.interior:
        step = np.where(np.arange(len(u)) == i, np.sign(slope) * 1e-3 * np.maximum(abs(u), 1e-3), 0.0)
        if function(u + step)[0] == -np.inf:
            walled[i] = True
            for _ in range(40):
                step /= 2
                u = u + step if function(u + step)[0] >= function(u)[0] else u
    if not walled.any():
        return optimum
    refitted = lbfgs(objective, optimum.chart, u, optimum.held | walled)
    return newton(objective, replace(refitted, walled=walled, vanishing=optimum.vanishing))


def _steep(function: Objective, optimum: Optimum) -> NDArray:
    """The coordinates on a bound where the objective still climbs on the log scale, and so has no limit."""
    gaps = optimum.chart.gap(optimum.u)
    return optimum.held & (gaps <= 1e-3) & (abs(function(optimum.u)[1]) * np.minimum(gaps, 1) > 0.02)


def settle_bounds(objective: Objective, optimum: Optimum) -> Optimum | None:
    """The quick finish for a refit: exact bounds and no polish. None if the objective has no limit."""
    function = reparameterised(objective, optimum.chart)
    optimum = _snap_together(function, optimum)
    return None if optimum.held.any() and _steep(function, optimum).any() else optimum


def _log_sizes(chart: Reparameterisation, u: NDArray) -> NDArray:
    return np.log(chart.scales) + 2 * np.log(np.sinh(np.clip(abs(u), 1e-150, 300)))


def _back_from_plateau(
    objective: Objective, optimum: Optimum, start: tuple[Reparameterisation, NDArray]
) -> Optimum:
    """Bring each positive parameter that ran towards infinity back to the first place that is no worse.

    One step can land so far out on the plateau that it looks flat both ways, and hides any finite maximum.
    """
    chart, x, value = optimum.chart, optimum.x, optimum.value
    origin, positive = start[0].unconstrained(start[1]), chart.positions[chart.kinds == HALF_LINE]
    moved = False
    for i in positive[(x - origin)[positive] > _RUNAWAY] if np.isfinite(value) else ():
        for log_size in np.arange(origin[i] + _RUNAWAY / 2 + 1, min(x[i], origin[i] + 5 * _RUNAWAY), 2):
            trial = np.where(np.arange(len(x)) == i, log_size, x)
            if (height := objective(trial)[0]) >= value - optimum.rounding:
                x, value, moved = trial, height, True
                break
    if not moved:
        return optimum
    chart, u = chart.around(x)
    return replace(optimum, chart=chart, u=u, value=value)


def refine(objective: Objective, optimum: Optimum, start: tuple[Reparameterisation, NDArray]) -> Optimum:
    """Finish what `lbfgs` began: rescale, polish, settle the boundaries and judge convergence.

    ``start`` is where the ascent set out, against which a parameter is seen to have run away.
    """
    small = optimum.affords_hessian
    optimum = _back_from_plateau(objective, optimum, start)
    if small and np.isfinite(optimum.value):  # the usual case needs only a polish
        chart, u = optimum.chart.around(optimum.x)
        settled = settle_bounds(
            objective, replace(optimum, chart=chart, u=u, held=np.zeros(len(u), dtype=bool))
        )
        if settled is not None and (polished := newton(objective, settled, most=1)).regular:
            return polished
    for _ in range(4):
        chart, u = optimum.chart.around(optimum.x)
        before = optimum.value
        optimum = _back_from_plateau(objective, lbfgs(objective, chart, u), start)
        if not np.isfinite(optimum.value) or optimum.value - before < 10 * optimum.rounding:
            break
    else:
        optimum = replace(optimum, converged=False)
    if not np.isfinite(optimum.value):
        return optimum
    # Back on the scale of the start, so that "near the bound" means small beside the starting value.
    shrunk = (optimum.chart.kinds == HALF_LINE) & (optimum.chart.scales < 1e-4 * start[0].scales)
    chart, u = optimum.chart.around(optimum.x, np.where(shrunk, start[0].scales, optimum.chart.scales))
    function = reparameterised(objective, chart)
    if function(u)[0] >= optimum.value - optimum.rounding:
        optimum = replace(optimum, chart=chart, u=u)
    chart = optimum.chart
    function = reparameterised(objective, chart)
    drift = np.where(chart.kinds == HALF_LINE, _log_sizes(chart, optimum.u) - _log_sizes(*start), 0)
    optimum = _snap_together(function, optimum)
    if small and isinstance(objective, Problem) and objective.latent:
        optimum = _snap_vanishing(function, optimum)
    optimum = _snap_singly(function, optimum, small | (drift > _RUNAWAY / 2))
    if small:
        optimum = newton(objective, _snap_plateau(function, optimum))
        optimum = optimum if optimum.converged else _snap_walls(objective, optimum)
    # A finite limit flattens out on the log scale; a collapsing variance keeps its slope.
    slopes = function(optimum.u)[1] * np.tanh(optimum.u) / 2
    runaway = (abs(drift) > _RUNAWAY) & ((slopes * np.sign(drift) > 0.01) | (not optimum.converged))
    if (
        not optimum.converged and not runaway.any()
    ):  # a scale may also be written as the exponential of a real coordinate
        here, first = optimum.u * chart.scales, start[1] * start[0].scales
        runaway |= (chart.kinds == REAL) & (abs(here - first) > _RUNAWAY) & (abs(here) < 750)
    return replace(optimum, unbounded=(runaway & ~optimum.infinite) | _steep(function, optimum))
