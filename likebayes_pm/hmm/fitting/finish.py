"""The ML fit of a long series by Baum-Welch alone, where the maximum is clearly regular.

That saves compiling the model's density, and the passes over the data that its curvature would take. The fit is
accepted if EM has come to rest away from any boundary, and converges fast enough to rule out a ridge.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.protocols import Maximum, Point
from likebayes_pm.hmm.fitting.baum_welch import BaumWelch, Estimate
from likebayes_pm.hmm.fitting.excerpts import Excerpts
from likebayes_pm.hmm.fitting.variables import FreeVariables
from likebayes_pm.inference.optimise.em import EMRun, convergence_rate, run_em

_MIN_STEPS = 2000
_HEAD = 5000  # observations; later ones say nothing of the first state
_MAX_CYCLES = 15
_MAX_LAST_CHANGE = 1e-2  # of an entry's distance from its bounds
_MAX_CONVERGENCE_RATE = 0.95


def can_finish(variables: FreeVariables) -> bool:
    """Whether the series is long, there is no label switching, and the start is simple to estimate."""
    em = variables.exact
    return (
        em is not None
        and variables.arrays.seen.sum() >= _MIN_STEPS
        and (variables.ordered is not None or not em.symmetric)
        and ("initial" not in variables.free or (em.steps.moves < 0).sum() == 1)
    )


def finish(excerpts: Excerpts, start: Point) -> Maximum | Point:
    """The maximum above ``start``; or else a point from which the general optimiser should go on."""
    variables, seen = excerpts.variables, excerpts.arrays.seen
    initial = variables.free.get("initial")
    if not all(variables.is_interior(name, values) for name, values in start.items()):
        return start
    head = excerpts.of_steps(slice(np.flatnonzero(seen)[:_HEAD][-1] + 1))
    last_step: list[Point] = []

    def step(point: Point) -> tuple[float, Point]:
        log_likelihood, following = variables.step(point)
        last_step[:] = point, following
        return log_likelihood, following

    def at_vertex(point: Point) -> Point:
        """The likelihood of one sequence is linear in ``initial``, so one state takes all of it."""
        if initial is None:
            return point
        _, following = head.step(variables.estimate(point) | {"initial": head.uniform_initial})
        vertex = np.eye(head.emission.states)[following["initial"].argmax()]
        return point | {initial.name: vertex.reshape(point[initial.name].shape)}

    tolerance, point, trace = max(1e-7, 1e-10 * seen.sum()), at_vertex(start), []
    for _ in range(2):  # the best vertex can change as the other parameters do
        run = run_em(step, point, tolerance, _MAX_CYCLES)
        trace += run.trace
        if not np.isfinite(run.log_likelihood):
            return start
        point = at_vertex(run.point)
        if same_vertex := initial is None or np.array_equal(point[initial.name], run.point[initial.name]):
            break
    if not (run.converged and same_vertex and _is_regular(excerpts, point, *last_step)):
        return point if initial is None else point | {initial.name: start[initial.name]}
    n_parameters = sum(variables.dimension(name, values) for name, values in point.items())
    return EMRun(point, trace, True).as_maximum(n_parameters, () if initial is None else (initial.name,))


def _is_regular(excerpts: Excerpts, point: Point, before: Point, after: Point) -> bool:
    """Whether EM's last step, from ``before`` to ``after``, was small, and ``point`` is on no ridge."""
    em = excerpts.variables.exact
    assert em is not None
    estimate, before, after = map(excerpts.variables.estimate, (point, before, after))
    names = [name for name in ("transition", *em.emission.supports) if name not in em.fixed]
    for name in names:
        small = abs(after[name] - before[name]) < _MAX_LAST_CHANGE * _scales(em, before, name)
        if not (small | ~_varies(em, name)).all():
            return False
    # Some chunks of the data suffice for the rate.
    excerpt, scales = excerpts.first, {name: _scales(em, estimate, name) for name in names}
    estimate = estimate | {"initial": excerpt.uniform_initial} | excerpt.fixed
    return convergence_rate(lambda moved: excerpt.step(moved)[1], estimate, scales) < _MAX_CONVERGENCE_RATE


def _varies(em: BaumWelch, name: str) -> NDArray:
    return em.mask & (em.mask.sum(axis=1, keepdims=True) > 1) if name == "transition" else np.array(True)


def _scales(em: BaumWelch, estimate: Estimate, name: str) -> NDArray:
    """The scale of each entry: its distance from its bounds, or for a normal's mean, the sd."""
    values = estimate["sd" if name == "mean" else name]
    return np.minimum(values, 1 - values) if name == "prob" else values * _varies(em, name)
