"""Finishing a local optimisation: exact boundary estimates, infinite ones, and objectives with no maximum.

An optimiser only approaches a boundary. `refine` tries each way that a maximum can lie on one, and holds the
coordinates for which that is no worse.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.inference.optimise.objective import Objective
from likebayes_pm.inference.optimise.optimiser import (
    ON_BOUND,
    Optimum,
    ValueAndGradient,
    lbfgs,
    newton,
    one_hot,
    reparameterised,
)
from likebayes_pm.inference.optimise.reparameterise import Reparameterisation
from likebayes_pm.inference.optimise.reparameterise_kernels import FLOOR, HALF_LINE, REAL

type Start = tuple[Reparameterisation, NDArray]
"""Where an optimisation set out: its coordinates, and the point ``u`` in them."""

_NEAR_BOUND = 1e-2  # a coordinate this near to its bound is tried on it
_NEGLIGIBLE, _ABOVE_NOISE = 2e-5, 1e-2  # changes of the log-likelihood
_RUNAWAY = 9.0  # log units that a positive parameter drifts before it is suspected of having no limit
_MAX_EXPONENT = 750  # beyond this, an exponential has overflowed or underflowed
_MAX_RESTARTS = 4


def refine(objective: ValueAndGradient, optimum: Optimum, start: Start) -> Optimum:
    """Finish what `lbfgs` began: rescale, polish, find the boundaries and judge convergence.

    A parameter counts as having run away by how far it is from ``start``.
    """
    small = optimum.affords_hessian
    optimum = _back_from_plateau(objective, optimum, start)
    if small and np.isfinite(optimum.value):  # the usual case needs only a polish
        reparam, u = optimum.reparam.around(optimum.x)
        rescaled = replace(optimum, reparam=reparam, u=u, held=np.zeros(len(u), dtype=bool))
        bounded = snap_to_bounds(objective, rescaled)
        if bounded is not None and (polished := newton(objective, bounded, max_hessians=1)).regular:
            return polished
    optimum = _restart_until_steady(objective, optimum, start)
    if not np.isfinite(optimum.value):
        return optimum
    optimum = _on_starting_scale(objective, optimum, start)
    reparam, function = optimum.reparam, reparameterised(objective, optimum.reparam)
    drift = np.where(reparam.kinds == HALF_LINE, _log_sizes(reparam, optimum.u) - _log_sizes(*start), 0)

    optimum = _hold_nearby_bounds(function, optimum)
    if small and isinstance(objective, Objective) and objective.latent:
        optimum = _hold_vanishing_variances(function, optimum)
    optimum = _hold_distant_limits(function, optimum, candidates=small | (drift > _RUNAWAY / 2))
    if small:
        optimum = newton(objective, _hold_infinite_coefficients(function, optimum))
        if not optimum.converged:
            optimum = _hold_support_edges(objective, optimum)
    runaway = _runaway(function, optimum, start, drift)
    return replace(optimum, unbounded=runaway | _still_rising(function, optimum))


def refine_from(objective: Objective, start: Start) -> Optimum:
    """The finished optimum beside ``start``, a point that is known to be at or near one."""
    initial = objective.reparam.around(objective.layout.centre)
    return refine(objective, lbfgs(objective, *start), initial)


def snap_to_bounds(objective: ValueAndGradient, optimum: Optimum) -> Optimum | None:
    """The quick finish for a refit: exact bounds and no polish. None if the objective has no maximum."""
    function = reparameterised(objective, optimum.reparam)
    optimum = _hold_nearby_bounds(function, optimum)
    return None if optimum.held.any() and _still_rising(function, optimum).any() else optimum


def _restart_until_steady(objective: ValueAndGradient, optimum: Optimum, start: Start) -> Optimum:
    """Run L-BFGS again, in coordinates scaled to where it stopped, until that gains nothing."""
    for _ in range(_MAX_RESTARTS):
        before = optimum.value
        optimum = _back_from_plateau(objective, lbfgs(objective, *optimum.reparam.around(optimum.x)), start)
        if not np.isfinite(optimum.value) or optimum.value - before < 10 * optimum.rounding:
            return optimum
    return replace(optimum, converged=False)


def _back_from_plateau(objective: ValueAndGradient, optimum: Optimum, start: Start) -> Optimum:
    """Bring each positive parameter that ran towards infinity back to the first place that is no worse.

    One step can land so far out on the plateau that it looks flat both ways, and hides any finite maximum.
    """
    if not np.isfinite(optimum.value):
        return optimum
    reparam, x, value = optimum.reparam, optimum.x, optimum.value
    origin, positive = start[0].unconstrained(start[1]), reparam.positions[reparam.kinds == HALF_LINE]
    moved = False
    for i in positive[(x - origin)[positive] > _RUNAWAY]:
        for log_size in np.arange(origin[i] + _RUNAWAY / 2 + 1, min(x[i], origin[i] + 5 * _RUNAWAY), 2):
            trial = np.where(one_hot(i, len(x)), log_size, x)
            if (trial_value := objective(trial)[0]) >= value - optimum.rounding:
                x, value, moved = trial, trial_value, True
                break
    if not moved:
        return optimum
    reparam, u = reparam.around(x)
    return replace(optimum, reparam=reparam, u=u, value=value)


def _on_starting_scale(objective: ValueAndGradient, optimum: Optimum, start: Start) -> Optimum:
    """Measure each positive parameter that has shrunk against its start, so that it is near its bound."""
    scales, initial = optimum.reparam.scales, start[0].scales
    shrunk = (optimum.reparam.kinds == HALF_LINE) & (scales < 1e-4 * initial)
    reparam, u = optimum.reparam.around(optimum.x, np.where(shrunk, initial, scales))
    no_worse = objective(reparam.unconstrained(u))[0] >= optimum.value - optimum.rounding
    return replace(optimum, reparam=reparam, u=u) if no_worse else optimum


def _log_sizes(reparam: Reparameterisation, u: NDArray) -> NDArray:
    """The log of the value of each coordinate, taken as positive."""
    return np.log(reparam.scales) + 2 * np.log(np.sinh(np.clip(abs(u), 1e-150, 300)))


def _hold_nearby_bounds(function: ValueAndGradient, optimum: Optimum) -> Optimum:
    """Put on their bounds all the nearby coordinates whose gradient points outwards there (the KKT condition)."""
    gaps = optimum.gaps
    chosen = (gaps < _NEAR_BOUND) & ~optimum.held
    for _ in range(3):
        if not chosen.any():
            break
        trial = np.where(chosen, optimum.reparam.near_bound(optimum.u), optimum.u)
        value, gradient = function(trial)
        inwards = np.where(trial > 1, -1.0, 1.0)  # the only upper bound is π/2
        leaving = chosen & ~(gradient * inwards < 0)
        if leaving.any():
            chosen &= ~leaving
        elif value >= optimum.value - optimum.rounding:
            return replace(optimum, u=trial, value=value, held=optimum.held | chosen)
        else:  # try again without the furthest
            chosen &= gaps < gaps[chosen].max() / 10
    return optimum


def _hold_vanishing_variances(function: ValueAndGradient, optimum: Optimum) -> Optimum:
    """Hold the variances that tend to 0 beside a latent variable for each observation, whose mode grows sharp."""
    for i in np.flatnonzero((optimum.reparam.kinds == HALF_LINE) & ~optimum.held):
        own = one_hot(i, len(optimum.u))
        if (u := _vanishing_point(function, optimum, own)) is not None:
            held, vanishing = optimum.held | own, optimum.vanishing | own
            optimum = replace(optimum, u=u, value=function(u)[0], held=held, vanishing=vanishing)
    return optimum


def _vanishing_point(function: ValueAndGradient, optimum: Optimum, own: NDArray) -> NDArray | None:
    """Where the positive coordinate ``own`` is as good as 0, if it tends there but cannot be evaluated there.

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


def _hold_distant_limits(function: ValueAndGradient, optimum: Optimum, candidates: NDArray) -> Optimum:
    """Try each candidate at its bound and towards infinity. Keep what is no worse, unless all is level."""
    reparam = optimum.reparam
    bounded = (reparam.kinds != REAL) & ~reparam.redundant(optimum.u)
    for i in np.flatnonzero(candidates & bounded & ~optimum.held):
        u, own, rounding = optimum.u, one_hot(i, len(optimum.u)), optimum.rounding
        positive = reparam.kinds[i] == HALF_LINE
        trial = np.where(own, reparam.near_bound(u), u)
        value = at_bound = function(trial)[0]
        inside = (0.7, 4.0, 8.0) if positive else (reparam.near_bound(u, 0.7)[i],)
        accepted = at_bound >= optimum.value - rounding and any(
            function(np.where(own, other, u))[0] < at_bound - rounding for other in inside
        )
        if not accepted and positive and u[i] > 0.1:
            trial = np.where(own, u + 2, u)
            value = function(trial)[0]
            # Far out the density loses digits to cancellation, hence the wider margins.
            accepted = value >= optimum.value - 1e3 * rounding and at_bound < value - 1e4 * rounding
            if value < optimum.value:
                trial, value = u, optimum.value
        if accepted:
            optimum = replace(optimum, u=trial, value=value, held=optimum.held | own)
    return optimum


def _hold_infinite_coefficients(function: ValueAndGradient, optimum: Optimum) -> Optimum:
    """Hold the real coordinates whose best value is infinite, as a coefficient's is under separation."""
    real = (optimum.reparam.kinds == REAL) & (optimum.u != 0)
    singles = np.eye(len(real), dtype=bool)[real]

    def gain(mask: NDArray, factor: float) -> float:
        return function(np.where(mask, optimum.u * factor, optimum.u))[0] - optimum.value

    def never_falls(mask: NDArray) -> bool:
        if not (first := gain(mask, 1.5)) >= -optimum.rounding:
            return False
        # The exponential of a coordinate overflows out there, which is no fall if the objective was level.
        further = (gain(mask, factor) for factor in (3.0, 10.0, 1e3))
        return all(g >= -optimum.rounding or (g == -np.inf and first < _NEGLIGIBLE) for g in further)

    held = optimum.held
    for mask in filter(never_falls, (*singles, real)):
        for one in singles:
            if (one & mask).any() and gain(one, 0.0) < -1e4 * optimum.rounding:  # else it plays no part
                held = held | one
    return replace(optimum, held=held)


def _hold_support_edges(objective: ValueAndGradient, optimum: Optimum) -> Optimum:
    """Hold the coordinates that the gradient presses against a drop to zero density, and refit the rest."""
    function, u = reparameterised(objective, optimum.reparam), optimum.u.copy()
    at_edge, uphill = np.zeros(len(u), dtype=bool), np.sign(function(optimum.u)[1])
    for i in optimum.interior:
        step = np.where(one_hot(i, len(u)), uphill * 1e-3 * np.maximum(abs(u), 1e-3), 0.0)
        if function(u + step)[0] == -np.inf:
            at_edge[i] = True
            for _ in range(40):  # bisection
                step /= 2
                if function(u + step)[0] >= function(u)[0]:
                    u = u + step
    if not at_edge.any():
        return optimum
    refitted = lbfgs(objective, optimum.reparam, u, optimum.held | at_edge)
    return newton(objective, replace(refitted, at_support_edge=at_edge, vanishing=optimum.vanishing))


def _still_rising(function: ValueAndGradient, optimum: Optimum) -> NDArray:
    """The coordinates on a bound where the objective still rises on the log scale, and so has no maximum."""
    gaps = optimum.gaps
    log_scale_gradient = abs(function(optimum.u)[1]) * np.minimum(gaps, 1)
    return optimum.held & (gaps <= ON_BOUND) & (log_scale_gradient > 0.02)


def _runaway(function: ValueAndGradient, optimum: Optimum, start: Start, drift: NDArray) -> NDArray:
    """The coordinates that went far from ``start`` and found no limit. ``drift`` is on the log scale."""
    # Towards a finite limit the objective levels out on the log scale; with a collapsing variance it does not.
    log_scale_gradient = function(optimum.u)[1] * np.tanh(optimum.u) / 2
    runaway = abs(drift) > _RUNAWAY
    if optimum.converged:
        runaway &= log_scale_gradient * np.sign(drift) > 0.01
    elif not runaway.any():  # a scale may also be written as the exponential of a real coordinate
        here, first = optimum.u * optimum.reparam.scales, start[1] * start[0].scales
        runaway = (
            (optimum.reparam.kinds == REAL) & (abs(here - first) > _RUNAWAY) & (abs(here) < _MAX_EXPONENT)
        )
    return runaway & ~optimum.infinite
