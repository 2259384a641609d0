"""Maximum likelihood for latent classes by EM alone, so that a fit compiles no graph."""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.protocols import Maximum, Point
from likebayes_pm.counts.class_kernels import em_update
from likebayes_pm.inference.em import run_em
from likebayes_pm.inference.simplex_em import finish_em

_WORK_A_CALL = 20_000  # answers times classes; below this, Python's share of an iteration would dominate


def best_maximum(patterns: NDArray, counts: NDArray, starts: list[tuple[NDArray, NDArray]]) -> Maximum | None:
    """Climb from each start's weights and item probabilities, and finish the best. None if it is impossible.

    The point holds ``weights`` and ``probs``. The caller counts the parameters and names the boundaries.
    """
    steps = int(np.clip(_WORK_A_CALL / patterns.size / len(starts[0][0]), 1, 16))

    def step(point: Point) -> tuple[float, Point]:
        value, weights, probs = em_update(patterns, counts, point["weights"], point["probs"], steps)
        return value, {"weights": weights, "probs": probs}

    climbs = [run_em(step, {"weights": weights, "probs": probs}, tolerance=1e-6) for weights, probs in starts]
    climbs.sort(key=lambda climb: -climb[1][-1])
    point, trace, _ = climbs[0]
    if not np.isfinite(trace[-1]):
        return None
    point, rest, converged = finish_em(step, point)
    trace = [*trace, *(value for value in rest if value > trace[-1])]
    maxima = np.array([climb[1][-1] for climb in climbs])
    return Maximum(point, rest[-1], 0, converged, (), np.array(trace), maxima)
