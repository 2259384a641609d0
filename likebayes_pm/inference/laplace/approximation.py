r"""Laplace's approximation to a density with its latent variables integrated out, and its gradient.

.. math:: \log \int e^{f(\theta, z)} dz \approx f(\theta, \hat z) + \frac{q}{2} \log 2\pi - \frac12 \log |H|

Here :math:`\hat z` is the mode of the :math:`q` latent coordinates given the parameters :math:`\theta`, and
:math:`H` is minus the Hessian there. It is exact if the latent variables are normal given the data.

The gradient is taken in reverse mode, as in TMB (Kristensen et al. 2016), so its cost does not grow with the
number of parameters. That of :math:`\log |H|` needs :math:`H^{-1}` only where :math:`H` has entries, and the
movement of the mode follows from the implicit function theorem.
"""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from likebayes_pm.core.errors import ModelError, listing
from likebayes_pm.inference.laplace.cholesky import Factors
from likebayes_pm.inference.laplace.hessian import (
    Hessian,
    Jacobian,
    Joint,
    Structure,
    curvature_pullback,
    jacobian_pullback,
    second_derivative,
)
from likebayes_pm.inference.laplace.predictors import SplitTarget
from likebayes_pm.inference.laplace.sparsity import TooDenseError
from likebayes_pm.inference.model.density import Weights

# Squared Newton decrements:
_AT_MODE = 1e-16
_NEAR_MODE = 1e-6  # where rounding may stop the descent
_QUICK_DESCENT = 300  # the factor by which each step must cut it, or else a new Hessian is worth its cost
_MAX_HESSIANS = 60
_MAX_WIDENINGS = 5  # searches for a wider pattern that found none
_MAX_FAILURES = 100  # searches for the mode that found none, less one for every five that did
_FIRST_WIDTH = 0.1  # the guess at a conditional standard deviation before any Hessian is known
_CHECKED_COLOURS = 20
_HERMITE_NODES = 11
_LENGTHS = 0.25 ** np.arange(20)  # of the trials along a Newton step
_DAMPINGS = 10.0 ** np.arange(-2, 8)


@dataclass(frozen=True)
class Mode:
    """The latent variables' mode for some parameters: the extended point, and the joint density there."""

    point: NDArray
    joint: float
    gradient: NDArray
    hessian: Hessian
    factors: Factors
    widths: NDArray

    @property
    def integral(self) -> float:
        return self.joint + (len(self.factors.pivots) * np.log(2 * np.pi) - self.factors.log_determinant) / 2


def no_smooth_mode(names: list[str]) -> ModelError:
    return ModelError(
        f"Laplace's method cannot integrate out {listing(names)}, which has no smooth mode given the data. "
        f"Use sample and evidence, or estimate it freely with lb.declare(model, prior={names})."
    )


class Laplace:
    """The integral of a target over the variables ``latent``. Each search starts at the last mode found.

    ``scales`` are the natural sizes of the coordinates.
    """

    def __init__(self, target: SplitTarget, weights: Weights, latent: list[str], scales: NDArray) -> None:
        layout = target.layout
        self.latent, self.joint = latent, Joint(target, weights, np.flatnonzero(layout.mask(latent)))
        self._last: Mode | None = None
        self._widenings, self._failures = 0, 0.0
        # A point at which no term vanishes by accident, unless the density is zero there.
        arbitrary = layout.centre + scales * np.random.default_rng(0).uniform(0.1, 0.3, layout.size)
        with np.errstate(all="ignore"):
            points = target.extend(np.array([arbitrary, layout.centre]))
            point = points[0 if np.isfinite(self.joint.evaluate(points[0])[0]) else 1]
            self.structure = self._structure(point, np.full(len(point), _FIRST_WIDTH))

    def _structure(self, point: NDArray, widths: NDArray, earlier: Structure | None = None) -> Structure:
        try:
            return Structure(self.joint, point, widths[self.joint.moving], earlier)
        except TooDenseError:
            raise ModelError(
                f"Integrating the {len(self.joint.inner):,} latent values of {listing(self.latent)} out of this "
                "likelihood would take too long, as too many of them act on each other. Use sample, evidence or "
                "loo, which need no maximum, or fit fewer data."
            ) from None

    def of(self, target: SplitTarget, weights: Weights) -> "Laplace":
        """The integral of the same model under other data or weights, which starts from this one's mode."""
        other = copy(self)
        other.joint = replace(self.joint, target=target, weights=weights)
        return other

    def _newton(self, point: NDArray, jacobian: Jacobian, factors: Factors) -> tuple[NDArray, float, NDArray]:
        """Newton steps with one Hessian, for as long as they converge quickly."""
        value, gradient = self.joint.evaluate(point)
        residual, before = jacobian.transposed @ gradient, np.inf
        while True:
            move = factors.solve(residual)
            decrement = move @ residual
            # The first step is always taken: as a variance vanishes, a tiny move still decides its gradient.
            if not (0 if before == np.inf else _AT_MODE / 100) < decrement < before / _QUICK_DESCENT:
                return point, value, gradient
            before, step = decrement, jacobian.matrix @ move
            for length in _LENGTHS:
                trial = point + length * step
                reached, trial_gradient = self.joint.evaluate(trial)
                trial_residual = jacobian.transposed @ trial_gradient
                if np.isfinite(reached + trial_residual.sum()) and (
                    reached > value or decrement < _NEAR_MODE
                ):
                    point, value, gradient, residual = trial, reached, trial_gradient, trial_residual
                    break

    def _search(self, x: NDArray, start: Mode | None) -> Mode | None:
        joint, structure, x = self.joint, self.structure, x.copy()
        x[joint.inner] = (joint.target.layout.centre if start is None else start.point)[joint.inner]
        [point], jacobian, before = joint.target.extend(x[None]), structure.jacobian(joint, x), np.inf
        widths = np.full(len(point), _FIRST_WIDTH) if start is None else start.widths
        familiar = start is not None and start.hessian.structure is structure
        if start and familiar and (factors := Hessian(jacobian, start.hessian.curvature).factorise()):
            point, value, gradient = self._newton(point, jacobian, factors)
        else:
            value, gradient = joint.evaluate(point)
        for _ in range(_MAX_HESSIANS):
            if not np.isfinite(value):
                return None
            hessian = Hessian(jacobian, structure.curvature(joint, point, widths))
            if not np.isfinite(hessian.values.sum()):
                widths = widths / 1e3
                continue
            growth = hessian.widths(joint) / widths
            well_stepped = 0.1 < growth.min() <= growth.max() < 10
            widths = widths * (growth if well_stepped else growth.clip(1e-4, 1e4))
            if (factors := hessian.factorise()) is not None:
                residual = jacobian.transposed @ gradient
                decrement = residual @ factors.solve(residual)
                if well_stepped and (decrement < _AT_MODE or before / 10 < decrement < _NEAR_MODE):
                    return Mode(point, value, gradient, hessian, factors, widths)
                before = decrement
            elif (factors := next(filter(None, map(hessian.factorise, _DAMPINGS)), None)) is None:
                return None
            point, value, gradient = self._newton(point, jacobian, factors)
        return None

    def mode(self, x: NDArray) -> Mode | None:
        """The mode given the parameters in ``x``, or None if there is none."""
        with np.errstate(all="ignore"):
            found = self._search(x, self._last)
            if found is None and self._last is not None:
                found = self._search(x, None)
        self._last = found or self._last
        self._failures = self._failures + 1 if found is None else max(self._failures - 0.2, 0)
        if self._failures > _MAX_FAILURES:
            raise no_smooth_mode(self.latent)
        return found

    def __call__(self, x: NDArray) -> tuple[float, NDArray]:
        """The log integral, and its gradient in the parameters."""
        while (mode := self.mode(x)) is not None:
            with np.errstate(all="ignore"):
                value, gradient, patterns_hold = self._differentiate(mode)
                if patterns_hold or not self._widen(mode):
                    return value, gradient
        return -np.inf, np.full(len(x), np.nan)

    def _differentiate(self, mode: Mode) -> tuple[float, NDArray, bool]:
        """The log integral, its gradient, and whether the sparsity patterns passed their check."""
        joint, structure, point, widths = self.joint, self.structure, mode.point, mode.widths
        jacobian, pattern = mode.hessian.jacobian, structure.a.pattern
        # With the latent variables held still, the log determinant changes through A and through W.
        in_a, in_w = mode.hessian.pullback(-0.5 * mode.factors.selected_inverse())
        in_point = mode.gradient + curvature_pullback(structure, joint, point, widths, in_w)
        # The mode moves too, which adds the change of the joint's gradient along this adjoint direction.
        adjoint = mode.factors.solve(jacobian.transposed @ in_point)
        direction = jacobian.matrix @ adjoint
        length = max(abs(direction / widths).max(), 1e-300)
        product = second_derivative(joint, point, direction := direction / length)
        in_point += length * product
        in_a += mode.gradient.take(pattern.rows) * adjoint.take(pattern.columns)
        [gradient] = joint.target.pull_back(point[None], in_point[None])
        gradient += jacobian_pullback(structure, joint, point, in_a)
        gradient[joint.inner] = 0.0
        # The same direction corrects the value for what is left of the way to the mode.
        value = mode.integral + adjoint @ (jacobian.transposed @ mode.gradient)
        return value, gradient, mode.hessian.fits(joint, point, direction, product, widths)

    def _widen(self, mode: Mode) -> bool:
        """Look for the patterns again at this mode, and say whether they grew."""
        if self._widenings == _MAX_WIDENINGS:
            return False
        old, new = self.structure, self._structure(mode.point, mode.widths, self.structure)
        if (new.a.pattern.size, new.w.pattern.size) == (old.a.pattern.size, old.w.pattern.size):
            self._widenings += 1
            return False
        self.structure = new
        return True

    def follow(self, mode: Mode, points: NDArray) -> NDArray:
        """``points``, whose parameters are close to those of ``mode``, with the mode there to first order."""
        points, inner = points.copy(), self.joint.inner
        points[:, inner] = mode.point[inner]
        gradients = self.joint.target.evaluate(points, self.joint.weights)[2]
        points[:, inner] += [mode.factors.solve(gradient[inner]) for gradient in gradients]
        return points

    def error(self, mode: Mode) -> float:
        """About how far the log integral is from the truth, by Gauss-Hermite quadrature along each coordinate.

        It is the whole error if the latent coordinates are independent given the data, as group effects are.
        Coordinates that do not act on each other move together, and each one's share of the change in the
        density comes from its own gradient, by Simpson's rule.
        """
        nodes, weights = np.polynomial.hermite_e.hermegauss(_HERMITE_NODES)
        grid = np.interp(np.arange(2 * len(nodes) - 1) / 2, np.arange(len(nodes)), nodes)
        jacobian, widths = mode.hessian.jacobian, mode.hessian.diagonal**-0.5
        colours, errors = mode.hessian.structure.h.pattern.vertex_colours(), []
        for colour in np.random.default_rng(0).permutation(colours.max() + 1)[:_CHECKED_COLOURS]:
            own = colours == colour
            step, excess = jacobian.matrix @ (own * widths), np.zeros((len(grid), own.sum()))
            for row, distance in enumerate(grid):
                value, gradient = self.joint.evaluate(mode.point + distance * step)
                if np.isfinite(value):  # the slope of the density, less that of its normal approximation
                    excess[row] = ((jacobian.transposed @ gradient) * widths)[own] + distance
            pieces = np.diff(nodes)[:, None] * (excess[:-1:2] + 4 * excess[1::2] + excess[2::2]) / 6
            rises = np.zeros((len(nodes), own.sum()))
            middle = len(nodes) // 2
            rises[middle + 1 :] = pieces[middle:].cumsum(axis=0)
            rises[:middle] = -pieces[:middle][::-1].cumsum(axis=0)[::-1]
            errors.append(logsumexp(rises, axis=0, b=weights[:, None] / weights.sum()))
        return float(abs(np.nanmean(np.concatenate(errors))) * len(widths))
