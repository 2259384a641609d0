"""Estimates that are infinite on PyMC's unconstrained scale, as a hazard ratio of 0 or a separated coefficient is.

The likelihood is level there, as it is along a ridge. But a ridge is level both ways, and this falls on the way
back, so the data do speak: the estimate is on a boundary, and the parameter counts.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from likebayes_pm.inference.information import Curvature, jacobian
from likebayes_pm.inference.optimiser import Optimum
from likebayes_pm.inference.problem import Problem

_LEVEL = 1e-3  # a smaller fall of the log-likelihood is none
_STEP = 1e-3


@dataclass(frozen=True)
class Separation:
    signs: NDArray
    """For each unconstrained coordinate, the sign of its infinite estimate, or 0."""
    ridges: NDArray
    """The combinations of `Curvature.flat` that are level both ways."""


def find_separation(problem: Problem, optimum: Optimum, curvature: Curvature) -> Separation:
    """Split the flat directions at a maximum into those that lead to infinity and the true ridges."""
    x, units = optimum.x, problem.units
    none = Separation(np.zeros(len(x)), curvature.flat)
    if not curvature.flat.size:
        return none
    slopes = jacobian(lambda points: points / units, optimum)
    flat = slopes @ curvature.flat
    lengths = np.maximum(np.linalg.norm(flat, axis=0), 1e-300)
    basis = np.linalg.qr(flat / lengths)[0]
    outwards = units * (basis @ (basis.T @ ((x - problem.layout.centre) / units)))

    def falls(point: NDArray) -> bool:
        return not problem(point)[0] >= optimum.value - _LEVEL

    level_beyond = all(abs(problem(x + k * outwards)[0] - optimum.value) < _LEVEL for k in (1, 3))
    if not (level_beyond and falls(x - outwards)):
        return none
    # A curved ridge can also look level one way only, but refitting the determined directions regains it.
    back = _refitted(problem, x - outwards, units[:, None] * (slopes @ curvature.root))
    if not falls(back):
        return none
    axes = units * basis.T
    changes = np.array([problem(back - _STEP * axis)[1] - problem(back + _STEP * axis)[1] for axis in axes])
    if not np.isfinite(changes).all():
        return none
    _, sizes, turned = np.linalg.svd(changes @ axes.T)
    level = basis @ turned[sizes < 1e-6 * sizes[0]].T
    outwards -= units * (level @ (level.T @ (outwards / units)))
    signs = np.zeros(len(x))
    for i in np.flatnonzero(abs(outwards / units) > 1e-3 * abs(outwards / units).max()):
        signs[i] = np.sign(outwards[i]) * falls(x - outwards * (np.arange(len(x)) == i))
    if not signs.any():
        return none
    return Separation(signs, curvature.flat / lengths @ np.linalg.lstsq(flat / lengths, level)[0])


def _refitted(problem: Problem, x: NDArray, axes: NDArray) -> NDArray:
    """The best point that can be reached from ``x`` along the columns of ``axes``."""

    def loss(step: NDArray) -> tuple[float, NDArray]:
        value, gradient = problem(x + axes @ step)
        return -value, -gradient @ axes

    return (
        x + axes @ minimize(loss, np.zeros(axes.shape[1]), jac=True, method="L-BFGS-B").x if axes.size else x
    )
