"""The evidence from the posterior's modes: Laplace's approximation, and quadrature in one or two dimensions."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter
from scipy.special import logsumexp, ndtr

from likebayes_pm.inference.evidence.bridge import Estimate
from likebayes_pm.inference.evidence.fundamental_domain import circular_coordinates, wrap
from likebayes_pm.inference.model.density import Target
from likebayes_pm.inference.model.simulation import prior_draws
from likebayes_pm.inference.optimise.boundaries import refine
from likebayes_pm.inference.optimise.curvature import decompose_information
from likebayes_pm.inference.optimise.optimiser import hessian, lbfgs
from likebayes_pm.inference.optimise.reparameterise import Reparameterisation

_REACH = 7.0  # the grid extends sinh(7), or 548, posterior standard deviations each way
_CHEAP_POINTS, _MAX_POINTS = 1000, 300_000
_NEGLIGIBLE_MODE = 12  # log mass below that of the heaviest mode
_NEGLIGIBLE_TERM = 25  # log density below the highest on the grid
_SAME_MODE = 0.3  # a distance in posterior standard deviations
_SCREENED_DRAWS, _PROMISING_DRAWS = 2000, 8
_MAX_SCREENED_PARAMETERS = 10  # with more, no draw from the prior lands near a narrow peak
_WINDOW_EDGE = 0.5  # radians


@dataclass(frozen=True)
class Mode:
    """A local maximum of the posterior, with Laplace's approximation to the mass around it."""

    x: NDArray
    root: NDArray
    """A square root of the covariance of the normal that touches the density here."""
    log_mass: float


def find_modes(target: Target, starts: list[NDArray]) -> list[Mode]:
    """The distinct, curved local maxima on the unconstrained scale, heaviest first."""

    def objective(x: NDArray) -> tuple[float, NDArray]:
        values, _, gradients = target.evaluate(x[None])
        return values[0], gradients[0]

    reparam, modes = Reparameterisation(target.layout, plain=True), list[Mode]()
    for start in starts:
        found = lbfgs(objective, reparam, start)
        if not np.isfinite(found.value) or any(
            np.linalg.norm(np.linalg.solve(m.root, found.u - m.x)) < _SAME_MODE for m in modes
        ):
            continue
        found = refine(objective, found, (reparam, start))
        curvature = decompose_information(hessian(objective, found), objective, found)
        if curvature.root.shape[1] == len(start):  # no direction is flat, or ends at an edge
            log_mass = found.value + (len(start) * np.log(2 * np.pi) - curvature.log_determinant) / 2
            modes.append(Mode(found.x, curvature.root, float(log_mass)))
    return sorted(modes, key=lambda mode: -mode.log_mass)


def promising_starts(model: pm.Model, target: Target, rng: np.random.Generator) -> list[NDArray]:
    """The best of many draws from the prior. They find a narrow peak, such as a frequency's, among many."""
    if target.layout.size > _MAX_SCREENED_PARAMETERS:
        return []
    try:
        points = target.layout.unconstrain(prior_draws(model, _SCREENED_DRAWS, rng))
    except NotImplementedError:  # the prior cannot be simulated
        return []
    points = points[np.isfinite(points).all(axis=1)]
    return list(points[np.argsort(-target.evaluate(points)[0])[:_PROMISING_DRAWS]])


def quadrature(target: Target, modes: list[Mode]) -> Estimate:
    """The trapezoid rule under a sinh map about the heaviest mode, halving the step until it settles.

    The rule converges geometrically for a smooth density, and the map lets it reach far into heavy tails.
    """
    if not modes:
        return Estimate(np.nan, np.inf, "quadrature", ("the posterior has no smooth mode",))
    main, size, circular = modes[0], target.layout.size, circular_coordinates(target.layout)
    finest = _resolving_step(modes, circular)
    count, previous, change, resolved = 16, np.inf, np.inf, False
    terms = np.zeros((count + 1,) * size)
    while (2 * count + 1) ** size <= _MAX_POINTS:
        axis, step = np.linspace(-_REACH, _REACH, 2 * count + 1, retstep=True)
        grid = np.stack(np.meshgrid(*[axis] * size, indexing="ij"), axis=-1)
        coarse, terms, old = terms, np.full(grid.shape[:-1], -np.inf), (slice(None, None, 2),) * size
        wanted = np.ones(terms.shape, dtype=bool)
        if np.isfinite(previous):
            terms[old] = coarse
            if resolved:  # then nothing can hide between points that are all negligible
                wanted = maximum_filter(terms, 5) > coarse.max() - _NEGLIGIBLE_TERM
            wanted[old] = False
        offsets = np.sinh(grid[wanted]) @ main.root.T
        log_density = target.evaluate(main.x + offsets)[0] + _log_window(offsets[:, circular]).sum(axis=1)
        # A value may have rounded to a bound where the density has a pole.
        log_density[log_density == np.inf] = -np.inf
        terms[wanted] = log_density + np.log(np.cosh(grid[wanted])).sum(axis=1)
        log = float(logsumexp(terms) + size * np.log(step) + np.linalg.slogdet(main.root)[1])
        change, previous, resolved = abs(log - previous), log, bool(step < finest)
        if resolved and change < (1e-6 if wanted.sum() < _CHEAP_POINTS else 1e-3):
            break
        count *= 2
    tail_mass = np.exp(logsumexp(terms[abs(grid).max(axis=-1) > _REACH - 1]) - logsumexp(terms))
    problems = []
    if not (resolved and change < 0.01):
        problems.append("the grid did not resolve the posterior")
    if tail_mass > 1e-3:
        problems.append("the posterior's tails reach past the grid")
    return Estimate(log, float(max(change, tail_mass, 1e-12)), "quadrature", tuple(problems))


def _resolving_step(modes: list[Mode], circular: NDArray) -> float:
    """The widest step of a grid about the first mode at which every other that matters is resolved."""
    main, step = modes[0], 1.0
    for mode in modes[1:]:
        if mode.log_mass > main.log_mass - _NEGLIGIBLE_MODE:
            width = np.linalg.svd(np.linalg.solve(main.root, mode.root), compute_uv=False).min()
            distance = abs(np.linalg.solve(main.root, wrap(mode.x - main.x, circular))).max()
            step = min(step, width / np.hypot(1, distance))
    return step


def _log_window(offsets: NDArray) -> NDArray:
    """A weight that counts one turn of an angle. Its copies a turn apart sum to 1, and it is smooth."""
    inner, outer = np.pi - abs(offsets), -np.pi - abs(offsets)
    with np.errstate(divide="ignore"):
        return np.log(ndtr(inner / _WINDOW_EDGE) - ndtr(outer / _WINDOW_EDGE))
