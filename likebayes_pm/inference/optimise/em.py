"""Expectation-maximisation (EM) around a family's own step: acceleration, and the finish of a fit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.protocols import Maximum, Point, StartingValues

type Step = Callable[[Point], tuple[float, Point]]
"""One EM iteration: from a point to its log-likelihood and the next point."""

ROUGH_TOLERANCE = 1e-6
"""The gain in log-likelihood at which to stop a run that is only to be ranked against others."""

_FINAL_TOLERANCE = 1e-11
_MAX_STEP_LENGTH = 1024.0  # of an extrapolation, in EM steps
_VANISHING = 1e-5  # a probability below this that is still shrinking is tried at exactly 0
_MAX_JACOBIAN_ENTRIES = 200  # each costs an EM step


class EMRun(NamedTuple):
    point: Point
    trace: list[float]
    """The log-likelihood after each cycle."""
    converged: bool

    @property
    def log_likelihood(self) -> float:
        return self.trace[-1]

    def as_maximum(self, n_parameters: int, at_boundary: tuple[str, ...]) -> Maximum:
        """This run as a finished fit."""
        return Maximum(
            point=self.point,
            log_likelihood=self.log_likelihood,
            n_parameters=n_parameters,
            converged=self.converged,
            at_boundary=at_boundary,
            trace=np.array(self.trace),
            maxima=np.array([self.log_likelihood]),
        )


def run_em(step: Step, point: Point, tolerance: float = 1e-9, max_cycles: int = 2000) -> EMRun:
    """Iterate from ``point`` until a cycle gains less than ``tolerance``. The log-likelihood never falls.

    Each cycle extrapolates two steps as SQUAREM does (Varadhan and Roland 2008, scheme 3). The extrapolation
    is linear, so probabilities still sum to one. It is dropped if it changes a sign or lowers the likelihood.
    """
    value, first = step(point)
    trace = [value]
    max_length = 4.0
    while np.isfinite(value) and len(trace) < max_cycles:
        point = {name: point[name] for name in first}
        at_first, second = step(first)
        if not np.isfinite(at_first):
            return EMRun(point, [*trace, at_first], False)
        too_slow_to_extrapolate = 0 <= at_first - value < tolerance / (4 * max_length)
        if too_slow_to_extrapolate and len(trace) > 1:
            return EMRun(first, [*trace, at_first], True)
        extrapolated, length = _extrapolate(point, first, second, max_length)
        if length > 1:
            # A plain step from there also removes the rounding error that extrapolation magnifies.
            at_extrapolated, stabilised = step(extrapolated)
            if at_extrapolated >= at_first:
                second = stabilised
                if length == max_length:
                    max_length = min(max_length * 4, _MAX_STEP_LENGTH)
            else:
                max_length = max(max_length / 4, 2.0)
        value, following = step(second)
        if value < trace[-1]:  # only rounding error is left
            return EMRun(point, trace, True)
        point, first = second, following
        trace.append(value)
        if value - trace[-2] < tolerance:
            return EMRun(point, trace, True)
    return EMRun(point, trace, False)


def _extrapolate(start: Point, first: Point, second: Point, max_length: float) -> tuple[Point, float]:
    """SQUAREM's point ``start + 2 a r + a² v`` and its step length ``a = |r| / |v|``.

    Here ``r`` and ``v`` are the first and second differences of the three successive points.
    """
    r = {name: first[name] - start[name] for name in first}
    v = {name: second[name] - first[name] - r[name] for name in first}
    r_squared = sum(float(np.vdot(part, part)) for part in r.values())
    v_squared = sum(float(np.vdot(part, part)) for part in v.values())
    length = min(np.sqrt(r_squared / v_squared), max_length) if v_squared > 0 else 1.0
    while length > 1.1:
        point = {name: start[name] + 2 * length * r[name] + length**2 * v[name] for name in first}
        if all(np.all(np.sign(point[name]) == np.sign(second[name])) for name in point):
            return point, length
        length = (length + 1) / 2
    return second, 1.0


def maximise_by_em(step: Step, starts: Sequence[Point]) -> Maximum | None:
    """A whole ML fit by EM, where every parameter holds probabilities that sum to 1 along its last axis.

    The best of a rough run from each start is converged fully, and a probability whose estimate is 0 is
    exactly 0. Returns None if the data are impossible from every start.
    """
    runs = [run_em(step, start, ROUGH_TOLERANCE) for start in starts]
    best, *others = sorted(runs, key=lambda run: -run.log_likelihood)
    if not np.isfinite(best.log_likelihood):
        return None
    final = _converge_fully(step, best.point)
    return Maximum(
        point=final.point,
        log_likelihood=final.log_likelihood,
        n_parameters=sum(table.size - table.size // table.shape[-1] for table in final.point.values()),
        converged=final.converged,
        at_boundary=tuple(name for name, table in final.point.items() if not table.all()),
        trace=np.array([*best.trace, *(value for value in final.trace if value > best.log_likelihood)]),
        maxima=np.array([run.log_likelihood for run in (final, *others)]),
    )


def _converge_fully(step: Step, point: Point) -> EMRun:
    """EM only approaches a boundary, so put there whatever is tiny and still shrinking."""
    interior = run_em(step, point, _FINAL_TOLERANCE)
    following, tables = step(interior.point)[1], {}
    for name, table in interior.point.items():
        kept = np.where((table < _VANISHING) & (following[name] <= table), 0.0, table)
        tables[name] = kept / kept.sum(axis=-1, keepdims=True)
    on_boundary = run_em(step, tables, _FINAL_TOLERANCE)
    return on_boundary if on_boundary.log_likelihood >= interior.log_likelihood - 1e-8 else interior


def from_one_start(
    family: StartingValues,
    finish: Callable[[Point], Maximum | Point],
    rng: np.random.Generator,
    starts: int | Point | None,
) -> Maximum | list[Point] | None:
    """`EMStep.fit_by_em` for a family that can ``finish`` a fit only if there is a single, complete start.

    Where the maximum is not plain, ``finish`` gives a point for the general optimiser to go on from.
    """
    if isinstance(starts, int):
        return None
    points = family.starts(rng, None) if starts is None else [starts]
    if len(points) != 1 or set(points[0]) != {rv.name for rv in family.model.free_RVs}:
        return points or None
    found = finish({name: np.asarray(values, float) for name, values in points[0].items()})
    return found if isinstance(found, Maximum) else [found]


def convergence_rate(update: Callable[[Point], Point], point: Point, scales: Point) -> float:
    """EM's slowest rate of convergence at ``point``: the largest eigenvalue of the Jacobian of ``update``.

    It is the largest fraction of missing information (Dempster, Laird and Rubin 1977), so a rate well below 1
    rules out a ridge. Only the entries with a nonzero size in ``scales`` count. The result is infinite if
    they are too many to difference, or if the Jacobian is not finite.
    """
    entries = [(name, index) for name, size in scales.items() for index in map(tuple, np.argwhere(size))]
    if len(entries) > _MAX_JACOBIAN_ENTRIES:
        return np.inf

    def scaled_update(changes: Point) -> NDArray:
        following = update(point | changes)
        return np.array([following[name][index] / scales[name][index] for name, index in entries])

    centre, jacobian = scaled_update({}), np.empty((len(entries), len(entries)))
    for row, (name, index) in enumerate(entries):
        values = point[name].copy()
        values[index] -= 1e-6 * scales[name][index]  # downwards, so that no probabilities sum to over 1
        jacobian[row] = (centre - scaled_update({name: values})) / 1e-6
    return float(abs(np.linalg.eigvals(jacobian)).max(initial=0)) if np.isfinite(jacobian).all() else np.inf
