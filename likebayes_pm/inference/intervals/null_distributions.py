"""The null distribution of the likelihood-ratio statistic, where it is not a plain chi-square.

It is a mixture of chi-squares if the null lies on a boundary of the alternative. Otherwise it is simulated, by
a parametric bootstrap or by permuting group labels.
"""

from copy import copy
from dataclasses import dataclass

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.special import gammaln

from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.graphs import current_values, interpret
from likebayes_pm.core.likelihoods import likelihoods, sole_likelihood
from likebayes_pm.core.protocols import HiddenStates, Point, Resampling, StandardTests
from likebayes_pm.inference.intervals.resampling import Task, simulate_from
from likebayes_pm.inference.model.new_data import set_data
from likebayes_pm.inference.model.pointwise import pointwise_terms
from likebayes_pm.inference.model.terms import total
from likebayes_pm.inference.model.units import units
from likebayes_pm.inference.optimise.fit import Fit
from likebayes_pm.inference.optimise.maximum_likelihood import fit_ml
from likebayes_pm.inference.optimise.multistart import maximise
from likebayes_pm.inference.optimise.optimiser import lbfgs, one_hot
from likebayes_pm.inference.optimise.reparameterise_kernels import FLOOR, HALF_LINE, INTERVAL, SIMPLEX
from likebayes_pm.inference.optimise.starts import starting_points
from likebayes_pm.inference.optimise.surface import LikelihoodSurface, as_rows

SAME_LOG_LIKELIHOOD = 1e-3  # log-likelihood within which two maxima count as the same
_MIN_DIVISIONS = 100  # with fewer ways to divide the units, a permutation test could hardly reject
_FAR = 8.0  # a positive coordinate that stands for infinity: two million times its scale
_REFIT_STARTS = 8  # for a model with hidden states, besides the fit's own estimates


def standard_boundaries(null: Fit, alternative: Fit) -> int | None:
    """What the alternative's family says of this test, if it is one of its `StandardTests`."""
    with null.restored() as simpler, alternative.restored() as richer:
        family, nulls = sole_likelihood(richer.model, StandardTests), likelihoods(simpler.model)
        return family.null_boundaries(nulls[0]) if family is not None and len(nulls) == 1 else None


def count_boundaries(null: Fit, alternative: Fit, null_log_likelihood: float) -> int:
    """How many scalar parameters of the alternative the null holds at a limit of their range.

    Where the null fixes a parameter of the same name, its value tells. Otherwise the parameter is put at each
    limit in turn, to see whether the alternative can be the null there.
    """
    if (standard := standard_boundaries(null, alternative)) is not None:
        return standard
    with null.restored() as work:
        fixed = {v.name: current_values([v])[0] for v in work.model.data_vars if v.name in alternative.point}
        null_terms = _terms(work.model, {name: value[None] for name, value in null.point.items()})[0]
    new_levels = len(alternative.integrated) - len(null.integrated)
    new_effects = _latent_size(alternative) > _latent_size(null)
    one_extra = alternative.n_parameters - null.n_parameters == 1
    count = 0
    with alternative.summit() as surface, np.errstate(all="ignore"):
        reparam, u, layout = surface.optimum.reparam, surface.optimum.u, surface.objective.layout

        def is_null_at(coordinate: int, limit: float, start: NDArray) -> bool:
            best = lbfgs(surface.objective, reparam, start, held=one_hot(coordinate, len(u)))
            gain = best.value - null_log_likelihood
            if one_extra:
                return abs(gain) < SAME_LOG_LIKELIHOOD
            if not gain > -SAME_LOG_LIKELIHOOD:
                return False
            return new_effects or _reproduces_null(surface, null, null_terms, coordinate, limit)

        for i, owner in enumerate(reparam.owners):
            name, is_array = layout.names[owner], np.prod(layout.shapes[owner]) > 1
            if name in null.point or (is_array and name not in fixed):
                continue
            limits = {
                HALF_LINE: [FLOOR, max(u[i], _FAR)],
                INTERVAL: [FLOOR, np.pi / 2 - FLOOR],
                SIMPLEX: [FLOOR],
            }
            for limit in limits.get(reparam.kinds[i], []):
                start = np.where(one_hot(i, len(u)), limit, reparam.off_bounds(u))
                if name in fixed:
                    count += _fixed_at(surface, name, start, i, fixed[name])
                elif is_null_at(i, limit, start):
                    count += 1
                    break
    # Each new random effect has one variance that vanishes, whatever else describes it (Stram and Lee 1994).
    return max(1, min(count, new_levels)) if new_effects else count


def _latent_size(fit: Fit) -> int:
    return sum(np.size(fit.point[name]) for name in fit.integrated)


def _terms(model: pm.Model, draws: Point) -> NDArray:
    """The log-likelihood of each unit that is present, with a row for each draw."""
    present = np.concatenate([part.counts.ravel() > 0 for part in units(model)])
    return as_rows(list(pointwise_terms(model, draws).values()))[:, present]


def _reproduces_null(
    surface: LikelihoodSurface, null: Fit, null_terms: NDArray, coordinate: int, limit: float
) -> bool:
    """Whether, with one coordinate at this limit, the alternative can give each unit the null's likelihood."""
    layout, reparam = surface.objective.layout, surface.optimum.reparam
    shapes = {name: np.shape(value) for name, value in layout.point(layout.centre).items()}
    shared = {name: value for name, value in null.point.items() if shapes.get(name) == value.shape}
    u = reparam.around(layout.vector(shared), reparam.scales)[1]
    u[coordinate] = limit
    moving = ~np.isin(np.array(layout.names)[reparam.owners], list(shared)) & ~one_hot(coordinate, len(u))

    def residuals(values: NDArray) -> NDArray:
        u[moving] = values
        terms = _terms(surface.model, layout.constrain(reparam.unconstrained(u)[None]))[0]
        if terms.shape != null_terms.shape:
            return np.ones(1)
        return np.nan_to_num(terms - null_terms, neginf=-1e3)

    closest = least_squares(residuals, u[moving], max_nfev=50).fun if moving.any() else residuals(u[moving])
    return bool(abs(closest).max() < 1e-3)


def _fixed_at(surface: LikelihoodSurface, name: str, u: NDArray, coordinate: int, value: NDArray) -> bool:
    """Whether the null's ``value`` has the entry of this coordinate at the limit that ``u`` puts it at."""
    reparam = surface.optimum.reparam
    entry = coordinate - np.flatnonzero(reparam.owners == reparam.owners[coordinate])[0]
    limit = surface.objective.layout.point(reparam.unconstrained(u, exact=True))[name]
    return bool(np.broadcast_to(value, np.shape(limit)).flat[entry] == np.ravel(limit)[entry])


def _extra_states(fit: Fit) -> int:
    """The number of hidden states or components beyond one, over all the likelihoods."""
    with fit.restored() as work:
        return sum((family.hidden_states() or 1) - 1 for family in likelihoods(work.model, HiddenStates))


@dataclass(frozen=True)
class BootstrapGains:
    """One task: simulate under the null, and find how much the alternative gains on each data set."""

    null: Fit
    alternative: Fit

    def __call__(self, task: Task) -> NDArray:
        count, rng = task[0], np.random.default_rng(task[1])
        with self.null.restored() as work:
            if work.model.potentials:
                raise ModelError('A null model with a Potential cannot be simulated. Use method="chi2".')
            simulated = list(simulate_from(self.null, work.model, rng, count).values())
            original = [likelihood.value for likelihood in likelihoods(work.model)]
        gains = [
            _refitted(self.alternative, original, data, rng) - _refitted(self.null, original, data, rng)
            for data in zip(*simulated, strict=True)
        ]
        return np.array([gain for gain in gains if np.isfinite(gain)])


def _refitted(
    fit: Fit, original: list[NDArray], data: tuple[NDArray, ...], rng: np.random.Generator
) -> float:
    """The maximum log-likelihood of the model of ``fit``, on data simulated in the form of ``original``."""
    with fit.restored() as work:
        own = {likelihood.rv.name: likelihood.value for likelihood in likelihoods(work.model)}
        if len(own) != len(original) or not all(map(np.array_equal, own.values(), original)):
            if len(data) > 1 or fit.data_signature.observations != len(data[0]):
                raise ModelError(
                    "The two models store their data in different forms, so data simulated under the null cannot "
                    "be given to the alternative. Build both from the same list of observations."
                )
            return fit_ml(set_data(work.model, data[0]), random_seed=rng).log_likelihood
        replaced = dict(zip(own, data, strict=True))
        if not fit.point:
            inputs = list(work.terms.data.values())
            log_likelihood = total(list(work.terms.likelihood.values()))
            total_of = work.keep("fixed total", lambda: interpret(inputs, [log_likelihood], stable=True))
            return float(total_of(*data)[0])
    with fit.summit() as surface:
        starts = [surface.optimum.x]
        if _extra_states(fit):
            starts += starting_points(surface.model, surface.objective.target, _REFIT_STARTS, rng)[0]
        found = maximise(surface.objective.with_data(replaced), starts)
    return np.nan if found is None else found.value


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
        return log_ways >= np.log(_MIN_DIVISIONS)

    def __call__(self, task: Task) -> NDArray:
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


def _group_permutations(null: Fit, alternative: Fit) -> PermutedGains | None:
    """The permutation task, if ``alternative`` is ``null`` with its units divided into more groups."""
    if null.model is None or alternative.model is None or set(null.point) != set(alternative.point):
        return None
    in_null, in_alternative = _groups(null), _groups(alternative)
    if in_null is None or in_alternative is None:
        return None
    (coarse, null_data), (fine, data) = in_null, in_alternative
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


def null_simulation(method: str, null: Fit, alternative: Fit) -> PermutedGains | BootstrapGains | None:
    """The task that simulates the null distribution, or None where that is a chi-square."""
    if method == "chi2":
        return None
    groups = None if method == "bootstrap" else _group_permutations(null, alternative)
    if groups is not None and (method == "permutation" or groups.has_enough_divisions):
        return groups
    if method == "permutation":
        raise ModelError("The alternative does not divide the null's rows into groups. Use another method.")
    more_states = _extra_states(alternative) > _extra_states(null)
    if (
        method == "bootstrap"
        or groups is not None
        or (more_states and standard_boundaries(null, alternative) is None)
    ):
        return BootstrapGains(copy(null), copy(alternative))
    return None
