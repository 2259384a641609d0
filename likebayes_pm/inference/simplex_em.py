"""The last stretch of EM where every parameter holds probabilities that sum to 1 along its last axis."""

import numpy as np

from likebayes_pm.core.protocols import Point
from likebayes_pm.inference.em import Step, run_em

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
