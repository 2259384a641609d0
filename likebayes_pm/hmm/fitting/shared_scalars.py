"""Starting values for scalars that the emission parameters are computed from, such as the depth of one copy.

Baum-Welch has no estimate of them, and the likelihood has a peak wherever some state fits the commonest level.
"""

import numpy as np

from likebayes_pm.core.graphs import random_parents
from likebayes_pm.core.protocols import Point
from likebayes_pm.hmm.arrays import ModelArrays
from likebayes_pm.inference.model.pointwise import total_log_likelihood
from likebayes_pm.inference.model.workspace import workspace

_OFFSETS = np.linspace(-2.5, 2.5, 41)  # from the prior's centre, on the unconstrained scale
_MAX_SCALARS = 3
_MAX_PEAKS = 3


def at_peaks(arrays: ModelArrays, start: Point) -> list[Point]:
    """``start`` with such a scalar at each of its highest peaks, best first; none unless one has several."""
    model, levels = arrays.model, [arrays.variables[name] for name in list(arrays.emission.supports)[:1]]
    scalars = [
        rv.name
        for rv in random_parents(model, levels)
        if rv in model.free_RVs and rv.ndim == 0 and rv.name not in start
    ]
    if not 0 < len(scalars) <= _MAX_SCALARS or any(not rv.dtype.startswith("float") for rv in model.free_RVs):
        return []
    layout, found = workspace(model).space().layout(), []
    for name in scalars:
        direction = layout.mask([name])
        draws = layout.constrain(layout.centre + np.outer(_OFFSETS, direction))
        draws |= {key: np.broadcast_to(value, draws[key].shape) for key, value in start.items()}
        logs = total_log_likelihood(model, draws)
        peaks = np.flatnonzero(
            (logs[1:-1] > logs[:-2]) & (logs[1:-1] >= logs[2:]) & np.isfinite(logs[:-2] + logs[2:])
        )
        for i in peaks + 1 if len(peaks) > 1 else ():
            # A peak can be narrower than the grid, so it is placed and ranked by the parabola through it.
            parabola = np.polyfit(_OFFSETS[i - 1 : i + 2], logs[i - 1 : i + 2], 2)
            top = -parabola[1] / (2 * parabola[0])
            found.append(
                (np.polyval(parabola, top), {name: layout.point(layout.centre + top * direction)[name]})
            )
    return [start | values for _, values in sorted(found, key=lambda peak: -peak[0])[:_MAX_PEAKS]]
