"""Expectation-maximisation around a family's own step, accelerated so that the likelihood never falls.

The last stretch of EM where every parameter holds probabilities that sum to 1 along its last axis.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.protocols import Point

type Step = Callable[[Point], tuple[float, Point]]

_LONGEST_LEAP = 1024.0


def run_em(
    step: Step, point: Point, tolerance: float = 1e-9, most: int = 2000
) -> tuple[Point, list[float], bool]:
    """Iterate from ``point``; return the last point, the log-likelihood trace and whether it converged.

    Each cycle extrapolates two steps as SQUAREM does (Varadhan and Roland 2008, scheme 3). The extrapolation
    is linear, so probabilities still sum to one. It is dropped if it changes a sign or lowers the likelihood.
    """
    value, first = step(point)
    trace = [value]
    reach = 4.0
    while np.isfinite(value) and len(trace) < most:
        point = {name: point[name] for name in first}
        middle, second = step(first)
        if not np.isfinite(middle):
            return point, [*trace, middle], False
        if 0 <= middle - value < tolerance / (4 * reach) and len(trace) > 1:  # no leap could gain enough
            return first, [*trace, middle], True
        leap, length = _extrapolate(point, first, second, reach)
        if length > 1:
            # A plain step from the leap also removes the rounding that extrapolation magnifies.
            height, landed = step(leap)
            if height >= middle:
                second, reach = landed, min(reach * 4, _LONGEST_LEAP) if length == reach else reach
            else:
                reach = max(reach / 4, 2.0)
        value, following = step(second)
        if value < trace[-1]:  # only rounding is left
            return point, trace, True
        point, first = second, following
        trace.append(value)
        if value - trace[-2] < tolerance:
            return point, trace, True
    return point, trace, False


def _extrapolate(start: Point, first: Point, second: Point, reach: float) -> tuple[Point, float]:
    change: dict[str, NDArray] = {name: first[name] - start[name] for name in first}
    bend = {name: second[name] - first[name] - change[name] for name in first}
    speed, turn = (sum(float(np.vdot(v, v)) for v in parts.values()) for parts in (change, bend))
    length = min(np.sqrt(speed / turn), reach) if turn > 0 else 1.0
    while length > 1.1:
        leap = {name: start[name] + 2 * length * change[name] + length**2 * bend[name] for name in first}
        if all(np.all(np.sign(leap[name]) == np.sign(second[name])) for name in leap):
            return leap, length
        length = (length + 1) / 2
    return second, 1.0


_VANISHING = 1e-5


def finish_em(step: Step, point: Point) -> tuple[Point, list[float], bool]:
    """Converge fully. EM only approaches a boundary, so put there whatever is tiny and still shrinking."""
    point, trace, converged = run_em(step, point, tolerance=1e-11)
    following = step(point)[1]
    edge = {name: np.where((v < _VANISHING) & (following[name] <= v), 0.0, v) for name, v in point.items()}
    snapped = run_em(
        step, {name: v / v.sum(axis=-1, keepdims=True) for name, v in edge.items()}, tolerance=1e-11
    )
    return snapped if snapped[1][-1] >= trace[-1] - 1e-8 else (point, trace, converged)
