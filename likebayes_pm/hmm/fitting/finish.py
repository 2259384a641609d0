"""The ML fit of a long series by Baum-Welch alone, where the maximum is plainly regular.

That spares compiling the model's density, and the passes over the data that its curvature would take. EM's
slowest rate of convergence is the largest share of information that the hidden states take away (Dempster,
Laird and Rubin 1977), and some stretches of the data suffice to find it. Well below 1, it rules out a ridge.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.protocols import Maximum, Point
from likebayes_pm.hmm.fitting.baum_welch import BaumWelch, Estimate
from likebayes_pm.hmm.fitting.variables import Fitting
from likebayes_pm.inference.optimise.em import run_em

_FEWEST_STEPS = 2000
_MOST_PARAMETERS = 200
_HEAD = 5000  # observations; later ones say nothing of the first state
_CYCLES = 15
_SLOWEST = 0.95


def can_finish(fitting: Fitting) -> bool:
    """Whether the series is long, the labels need no settling, and the start is simple to estimate."""
    em = fitting.exact
    return (
        em is not None
        and fitting.likelihood.seen.sum() >= _FEWEST_STEPS
        and (fitting.ordered is not None or not em.symmetric)
        and ("initial" not in fitting.free or (em.steps.moves < 0).sum() == 1)
    )


def finish(fitting: Fitting, start: Point) -> Maximum | Point:
    """The maximum above ``start``; or else a point from which the general optimiser should go on."""
    em, initial = fitting.exact, fitting.free.get("initial")
    assert em is not None
    if not all(fitting.holds(name, values) for name, values in start.items()):
        return start
    calls: list[tuple[Point, Point]] = []

    def step(point: Point) -> tuple[float, Point]:
        total, following = fitting.step(point)
        calls.append((point, following))
        return total, following

    def at_vertex(point: Point) -> Point:
        """The likelihood of one sequence is linear in ``initial``, so one state takes all of it."""
        if initial is None:
            return point
        even = np.full((1, em.emission.states), 1 / em.emission.states)
        [shares] = head.step(fitting.estimate(point) | {"initial": even})[1]["initial"]
        return point | {initial.name: np.eye(len(shares))[shares.argmax()].reshape(point[initial.name].shape)}

    def same_vertex(a: Point, b: Point) -> bool:
        return initial is None or np.array_equal(a[initial.name], b[initial.name])

    seen = fitting.likelihood.seen
    head = fitting.simpler(slice(np.flatnonzero(seen)[:_HEAD][-1] + 1))
    tolerance, point, trace = max(1e-7, 1e-10 * seen.sum()), at_vertex(start), []
    for _ in range(2):
        point, heights, converged = run_em(step, point, tolerance, _CYCLES)
        trace += heights
        if not np.isfinite(trace[-1]):
            return start
        point, before = at_vertex(point), point
        if same_vertex(point, before):
            break
    estimate, (last, following) = fitting.estimate(point), map(fitting.estimate, calls[-1])
    names = [name for name in ("transition", *em.emission.supports) if name not in em.fixed]
    sizes = {name: _sizes(em, estimate, name) for name in names}
    steady = all(
        ((abs(following[name] - last[name]) < 1e-2 * _sizes(em, last, name)) | ~_varies(em, name)).all()
        for name in names
    )
    if not (
        converged
        and same_vertex(point, before)
        and steady
        and _rate(fitting.excerpt, estimate, sizes) < _SLOWEST
    ):
        return point if initial is None else point | {initial.name: start[initial.name]}
    return Maximum(
        point,
        trace[-1],
        sum(fitting.dimension(name, values) for name, values in point.items()),
        converged=True,
        at_boundary=() if initial is None else (initial.name,),
        trace=np.array(trace),
        maxima=np.array(trace[-1:]),
    )


def _varies(em: BaumWelch, name: str) -> NDArray:
    return em.mask & (em.mask.sum(axis=1, keepdims=True) > 1) if name == "transition" else np.array(True)


def _sizes(em: BaumWelch, estimate: Estimate, name: str) -> NDArray:
    """The scale of each entry: its distance from its bounds, or for a normal's mean, the sd."""
    values = estimate["sd" if name == "mean" else name]
    return np.minimum(values, 1 - values) if name == "prob" else values * _varies(em, name)


def _rate(em: BaumWelch, estimate: Estimate, sizes: Estimate) -> float:
    """The largest eigenvalue of the Jacobian of an EM step, from differences."""
    entries = [(name, index) for name, size in sizes.items() for index in zip(*np.nonzero(size), strict=True)]
    if len(entries) > _MOST_PARAMETERS:
        return np.inf
    estimate = estimate | {"initial": np.full((1, em.emission.states), 1 / em.emission.states)} | em.fixed

    def image(moved: Estimate) -> NDArray:
        following = em.step(estimate | moved)[1]
        return np.array([following[name][index] / sizes[name][index] for name, index in entries])

    centre, columns = image({}), []
    for name, index in entries:
        values = estimate[name].copy()
        values[index] -= 1e-6 * sizes[name][index]  # downwards, so that no probabilities sum to over 1
        columns.append((centre - image({name: values})) / 1e-6)
    jacobian = np.reshape(columns, (len(entries), len(entries)))
    return float(abs(np.linalg.eigvals(jacobian)).max(initial=0)) if np.isfinite(jacobian).all() else np.inf
