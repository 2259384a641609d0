"""Whether a null hypothesis lies on the edge of its alternative, where the chi-square is wrong.

The null distribution of a test of groups, from refits with the group labels permuted.
"""

from copy import copy
from dataclasses import dataclass

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.special import gammaln

from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.likelihoods import likelihoods, sole_likelihood
from likebayes_pm.core.protocols import Point, Resampling
from likebayes_pm.inference.model.pointwise import pointwise_terms, units
from likebayes_pm.inference.optimise.fit import Fit
from likebayes_pm.inference.optimise.maximum_likelihood import fit_ml
from likebayes_pm.inference.optimise.optimiser import lbfgs
from likebayes_pm.inference.optimise.reparameterise_kernels import FLOOR, HALF_LINE, INTERVAL, SIMPLEX
from likebayes_pm.inference.optimise.surface import LikelihoodSurface, rows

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
                    above = lbfgs(summit.problem, chart, start, held=held).value - null_height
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


def _imitates(
    summit: LikelihoodSurface, small: Fit, null_terms: NDArray, coordinate: int, limit: float
) -> bool:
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


def _fixed_at(summit: LikelihoodSurface, name: str, u: NDArray, coordinate: int, value: NDArray) -> bool:
    """Whether the null's ``value`` has the entry of this coordinate at the limit that ``u`` puts it at."""
    chart = summit.optimum.chart
    entry = coordinate - np.flatnonzero(chart.owners == chart.owners[coordinate])[0]
    limit = summit.problem.layout.point(chart.unconstrained(u, exact=True))[name]
    return bool(np.broadcast_to(value, np.shape(limit)).flat[entry] == np.ravel(limit)[entry])


_FEWEST_DIVISIONS = 100  # with fewer ways to divide the units, a permutation test could hardly reject


@dataclass(frozen=True)
class PermutedGains:
    """One task: permute the alternative's groups within the null's, and find how much it then gains."""

    alternative: Fit
    null_log_likelihood: float
    null_groups: NDArray
    groups: NDArray

    @property
    def has_enough_divisions(self) -> bool:
        """Whether the units can be divided into groups of these sizes in enough different ways."""
        log_ways = 0.0
        for stratum in np.unique(self.null_groups):
            sizes = np.unique(self.groups[self.null_groups == stratum], return_counts=True)[1]
            same_size = np.unique(sizes, return_counts=True)[1]  # swapping such groups changes nothing
            log_ways += gammaln(sizes.sum() + 1) - gammaln(sizes + 1).sum() - gammaln(same_size + 1).sum()
        return log_ways >= np.log(_FEWEST_DIVISIONS)

    def __call__(self, task: tuple[int, list[int]]) -> NDArray:
        count, rng = task[0], np.random.default_rng(task[1])
        in_strata = np.argsort(self.null_groups, kind="stable")
        gains = np.empty(count)
        with self.alternative.restored() as work:
            labels = likelihoods(work.model, Resampling)[0].group_labels()
            assert labels is not None
            for replicate in range(count):
                permuted = np.empty_like(self.groups)
                permuted[in_strata] = self.groups[np.lexsort((rng.random(len(permuted)), self.null_groups))]
                labels.set_value(permuted)
                gains[replicate] = fit_ml(work.model).log_likelihood - self.null_log_likelihood
        return gains


def group_test(null: Fit, alternative: Fit) -> PermutedGains | None:
    """The permutation task, if ``alternative`` is ``null`` with its units divided into more groups."""
    if null.model is None or alternative.model is None or set(null.point) != set(alternative.point):
        return None
    found = [_groups(fit) for fit in (null, alternative)]
    if found[0] is None or found[1] is None:
        return None
    (coarse, null_data), (fine, data) = found[0], found[1]
    same_order = len(set(coarse)) == 1 or np.array_equal(null_data, data)
    nested = same_order and len(set(zip(coarse, fine, strict=True))) == len(set(fine)) > len(set(coarse))
    return PermutedGains(copy(alternative), null.log_likelihood, coarse, fine) if nested else None


def _groups(fit: Fit) -> tuple[NDArray, NDArray] | None:
    """Each unit's group, and the data."""
    with fit.restored() as work:
        family = sole_likelihood(work.model, Resampling)
        if family is None or work.model.potentials or (labels := family.group_labels()) is None:
            return None
        return labels.get_value(), family.value
