"""Whether a null hypothesis lies on the edge of its alternative, where the chi-square is wrong."""

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from scipy.optimize import least_squares

from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.protocols import Point
from likebayes_pm.inference.chart_kernels import FLOOR, HALF_LINE, INTERVAL, SIMPLEX
from likebayes_pm.inference.fit import Fit
from likebayes_pm.inference.optimiser import ascend
from likebayes_pm.inference.pointwise import pointwise_terms, units
from likebayes_pm.inference.summit import Summit, rows

SLACK = 1e-3  # log-likelihood within which two maxima count as the same


def count_boundaries(small: Fit, large: Fit, null_height: float) -> int:
    """How many scalar parameters of the alternative the null holds at a limit of their range.

    Where the null fixes a parameter of the same name, its value tells. Otherwise the parameter is put at each
    limit in turn, to see whether the alternative can be the null there.
    """
    with small.restored() as work:
        fixed = {v.name: current_values([v])[0] for v in work.model.data_vars if v.name in large.point}
        null_terms = _terms(work.model, {name: value[None] for name, value in small.point.items()})[0]
    new_levels = len(large.integrated) - len(small.integrated)
    new_effects = _latent_size(large) > _latent_size(small)
    only_one = large.n_parameters - small.n_parameters == 1
    count = 0
    with large.summit() as summit, np.errstate(all="ignore"):
        chart, u, layout = summit.optimum.chart, summit.optimum.u, summit.problem.layout
        for index, name in enumerate(layout.names):
            mine = np.flatnonzero(chart.owners == index)
            if name in small.point or (
                name not in fixed and layout.slices[index].stop - layout.slices[index].start > 1
            ):
                continue
            for i in mine.tolist():
                ends = {
                    HALF_LINE: [FLOOR, max(u[i], 8.0)],
                    INTERVAL: [FLOOR, np.pi / 2 - FLOOR],
                    SIMPLEX: [FLOOR],
                }
                for end in ends.get(chart.kinds[i], []):
                    start = np.where(np.arange(len(u)) == i, end, chart.off_bounds(u))
                    if name in fixed:
                        count += _fixed_at(summit, name, start, i, fixed[name])
                        continue
                    held = np.arange(len(u)) == i
                    above = ascend(summit.problem, chart, start, held=held).value - null_height
                    if above > -SLACK and (
                        above < SLACK
                        if only_one
                        else new_effects or _imitates(summit, small, null_terms, i, end)
                    ):
                        count += 1
                        break
    # Each new random effect has one variance that vanishes, whatever else describes it (Stram and Lee 1994).
    return max(1, min(count, new_levels)) if new_effects else count


def _latent_size(fit: Fit) -> int:
    return sum(np.size(fit.point[name]) for name in fit.integrated)


def _terms(model: pm.Model, draws: Point) -> NDArray:
    present = np.concatenate([part.counts.ravel() > 0 for part in units(model)])
    return rows(list(pointwise_terms(model, draws).values()))[:, present]


def _imitates(summit: Summit, small: Fit, null_terms: NDArray, coordinate: int, limit: float) -> bool:
    """Whether, with one coordinate at this limit, the alternative can give each unit the null's likelihood."""
    layout, chart = summit.problem.layout, summit.optimum.chart
    shapes = {name: np.shape(value) for name, value in layout.point(layout.centre).items()}
    shared = {name: value for name, value in small.point.items() if shapes.get(name) == value.shape}
    u = chart.around(layout.vector(shared), chart.scales)[1]
    u[coordinate] = limit
    moving = ~np.isin(np.array(layout.names)[chart.owners], list(shared)) & (np.arange(len(u)) != coordinate)

    def misses(values: NDArray) -> NDArray:
        u[moving] = values
        terms = _terms(summit.model, layout.constrain(chart.unconstrained(u)[None]))[0]
        return (
            np.nan_to_num(terms - null_terms, neginf=-1e3) if terms.shape == null_terms.shape else np.ones(1)
        )

    closest = least_squares(misses, u[moving], max_nfev=50).fun if moving.any() else misses(u[moving])
    return bool(abs(closest).max() < 1e-3)


def _fixed_at(summit: Summit, name: str, u: NDArray, coordinate: int, value: NDArray) -> bool:
    """Whether the null's ``value`` has the entry of this coordinate at the limit that ``u`` puts it at."""
    chart = summit.optimum.chart
    entry = coordinate - np.flatnonzero(chart.owners == chart.owners[coordinate])[0]
    limit = summit.problem.layout.point(chart.unconstrained(u, exact=True))[name]
    return bool(np.broadcast_to(value, np.shape(limit)).flat[entry] == np.ravel(limit)[entry])
