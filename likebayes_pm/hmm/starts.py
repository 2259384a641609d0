"""Starting values and EM steps for a model's free variables, from Baum-Welch on its data."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
import pymc as pm
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pymc.distributions.distribution import support_point
from pytensor.graph import Variable

from likebayes_pm.core.draws import labels_of
from likebayes_pm.core.graphs import current_values, interpret, random_parents, shape_of, substitute, unwrap
from likebayes_pm.core.ordering import SortedRV, is_symmetric
from likebayes_pm.core.shortcuts import Point
from likebayes_pm.core.supports import SIMPLEX, prior_bounds
from likebayes_pm.hmm.baum_welch import CHAIN, BaumWelch, Estimate, relabelled
from likebayes_pm.hmm.emission_priors import VINE, vine_of
from likebayes_pm.hmm.likelihood import Likelihood
from likebayes_pm.markov.rows import free_blocks

_SEARCHED_STEPS = 50_000  # a longer series is searched in some of its stretches
_STRETCH = 500
_WATCHED = 5  # the variables in which odd stretches are looked for
_NEAR = 4.0  # log units below the best within which another maximum is worth a start
_PRIOR_DRAWS = 300


class Fitting:
    """The link between a model's free variables and the arrays of `BaumWelch`."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood, self.model, self.emission = likelihood, likelihood.model, likelihood.emission
        self.free = {
            name: unwrap(v) for name, v in likelihood.variables.items() if unwrap(v) in self.model.free_RVs
        }
        self.ordered = next((n for n, rv in self.free.items() if isinstance(rv.owner.op, SortedRV)), None)
        matrix = likelihood.variables["transition"]
        self.direct = "transition" in likelihood.fixed or free_blocks(self.model, matrix) is not None
        baseline = likelihood.variable("transition")
        found = free_blocks(self.model, matrix if self.direct or baseline is None else baseline)
        self.blocks, mask = found or ([], None)
        self._priors: dict[tuple[str, ...], Callable[..., list[NDArray]]] = {}
        self.mask = np.ones((self.emission.states,) * 2, bool) if mask is None else mask > 0

    def _shape(self, rv: Variable) -> tuple[int, ...]:
        labels = labels_of(self.model, rv.name)
        return shape_of(rv) if None in labels else tuple(len(axis or ()) for axis in labels)

    def _symmetric(self, fixed: Estimate) -> bool:
        """Whether relabelling the states leaves the likelihood as it is."""
        axes = {"initial": [1], "transition": [1, 2]}
        return is_symmetric(self.mask, self.mask.shape, (0, 1)) and all(
            is_symmetric(values, values.shape, axes.get(name, [0])) for name, values in fixed.items()
        )

    def _point(self, estimate: Estimate) -> Point:
        point = {block.variable.name: estimate["transition"][0][block.index] for block in self.blocks}
        for name, rv in self.free.items():
            if name != "transition" and name in estimate:
                point[rv.name] = estimate[name][0] if name == "initial" and rv.ndim == 1 else estimate[name]
        return point

    def em_step(self) -> Callable[[Point], tuple[float, Point]] | None:
        """None unless each parameter is fixed, or is a variable of its own that may take any valid value."""
        likelihood, fixed = self.likelihood, self.likelihood.fixed
        supports = self.emission.supports | {"initial": SIMPLEX}
        whole = all(
            name in fixed
            or (name in self.free and _bounds(self.free[name]) == (support.lower, support.upper))
            for name, support in supports.items()
        )
        plain = self.direct and self.emission.exact_update and not self.emission.by_sequence
        distinct = len(set(self.free.values())) == len(self.free) and all(
            b.variable.ndim < 3 for b in self.blocks
        )
        if not (whole and plain and distinct) or (self.ordered and not self._symmetric(fixed)):
            return None
        em = BaumWelch(self.emission, likelihood.steps, fixed, self.mask)

        def step(point: Point) -> tuple[float, Point]:
            estimate = {name: np.asarray(point[rv.name], float) for name, rv in self.free.items()}
            estimate["transition"] = self.mask[None].astype(float)
            for block in self.blocks:
                estimate["transition"][0][block.index] = point[block.variable.name]
            estimate |= fixed
            total, estimate = em.step(estimate | {"initial": np.atleast_2d(estimate["initial"])})
            if self.ordered:
                estimate = relabelled(estimate, np.argsort(estimate[self.ordered]))
            return total, self._point(estimate)

        return step

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        """The best maxima that a search finds: each once, or in turn until there are ``count``."""
        em = self._pooled(rng)
        states = self.emission.states
        if self.emission.name == "custom":
            runs, keep = self._from_priors(rng, em), count or 4 + 2 * states
            return [self._labellings(estimate, em.fixed)[0] for _, estimate in runs[:keep]]
        runs = em.optima(rng, 1 if states == 1 else max(min(6 * states, 30), count or 0))
        runs = [
            run for i, run in enumerate(runs) if not i or runs[0][0] - _NEAR < run[0] < runs[i - 1][0] - 0.05
        ]
        points = [point for _, estimate in runs for point in self._labellings(estimate, em.fixed)]
        return points if count is None else [points[i % len(points)] for i in range(count)]

    def _pooled(self, rng: np.random.Generator) -> BaumWelch:
        """A simpler model of at most `_SEARCHED_STEPS` of the data: one matrix, and no sequence differs."""
        likelihood, steps = self.likelihood, self.likelihood.steps
        fixed = {n: v for n, v in likelihood.fixed.items() if n not in self.emission.by_sequence}
        fixed = {name: values for name, values in fixed.items() if name != "transition" or len(values) == 1}
        moves = steps.moves.clip(None if "initial" in fixed else -1, 0)
        chosen: NDArray | slice = slice(None)
        if len(moves) > _SEARCHED_STEPS:
            chosen = self._excerpt()
        moves = moves[chosen].astype(np.int32)
        moves[0] = min(moves[0], -1)
        emission = replace(self.emission, by_sequence=())
        known = {name: values[chosen] for name, values in likelihood.known.items()}
        return BaumWelch(emission, emission.prepare(steps.value[chosen], moves, known), fixed, self.mask)

    def _excerpt(self) -> NDArray:
        """Observed steps in evenly spaced stretches, and in the oddest ones, where a rare state would be."""
        values = self.likelihood.steps.value
        values = values.reshape(len(values), -1)
        absent = values < 0 if self.emission.discrete else np.isnan(values)
        seen = np.flatnonzero(~absent.all(axis=1))
        if len(seen) <= _SEARCHED_STEPS:
            return seen
        values = values[:, :_WATCHED].astype(float)
        if self.emission.name != "custom":
            for sizes in self.likelihood.known.values():
                values /= np.where(sizes > 0, sizes, 1.0)[:, None]
        if absent.any():
            values[absent[:, :_WATCHED]] = np.nan
            values = np.nan_to_num(values - np.nanmean(values, axis=0))[seen]
        firsts = np.append(np.arange(0, len(seen) - _STRETCH, _STRETCH), len(seen) - _STRETCH)
        stretches = sliding_window_view(values, _STRETCH, axis=0)[firsts]
        # Symbols say less about their states than numbers do.
        count = 80 if self.emission.name == "categorical" else min(12 * self.emission.states, 80)
        picks = [np.linspace(0, len(firsts) - 1, count).astype(int)]
        for summary in (stretches.mean(axis=-1), stretches.var(axis=-1)):
            picks += [summary.argmin(axis=0), summary.argmax(axis=0)]
        return seen[np.unique(firsts[np.concatenate(picks), None] + np.arange(_STRETCH))]

    def _from_priors(self, rng: np.random.Generator, em: BaumWelch) -> list[tuple[float, Estimate]]:
        """For an emission with no estimator: draws from its priors, the best fit first."""
        names = [name for name in self.emission.supports if name not in em.fixed]
        variables = [self.likelihood.variables[name] for name in names]
        draws = pm.draw(variables, _PRIOR_DRAWS, random_seed=rng, mode="FAST_COMPILE") if names else []
        states = self.emission.states
        sticky = (0.2 / states + 0.8 * np.eye(states)) * self.mask
        chain = {
            "initial": np.full((1, states), 1 / states),
            "transition": (sticky / sticky.sum(axis=1, keepdims=True))[None],
        }
        runs = []
        for values in zip(*draws, strict=True) if names else [()]:
            own = {
                n: v[0] if n in self.emission.by_sequence else v for n, v in zip(names, values, strict=True)
            }
            estimate = chain | own | em.fixed
            total = em.emission.chain(
                em.steps, estimate["initial"], estimate["transition"], self.likelihood.own(estimate)
            ).log_likelihood()
            runs.append((total, estimate))
        return sorted(runs, key=lambda run: -run[0])

    def _labellings(self, estimate: Estimate, fixed: Estimate) -> list[Point]:
        """Starts for the labellings that fit the data equally and are about the best under the priors.

        Priors that treat all states alike give only the increasing one. Priors that barely tell them apart
        give several, so that chains which cannot move between them are seen to disagree.
        """
        varying = [name for name in self.emission.supports if name not in fixed]
        if not varying or not self._symmetric(fixed):
            return [self._complete(estimate)]
        states = self.emission.states
        key = estimate[self.ordered or varying[0]].reshape(states, -1)
        key = key @ np.arange(key.shape[1]) if self.emission.name == "categorical" else key[:, 0]
        best = tuple(np.argsort(key))
        point = self._complete(relabelled(estimate, np.array(best)))
        names = [name for name in point if not _alike(self.model[name])]
        if self.ordered or not names:
            return [point]
        density, found = self._log_prior(tuple(names)), {}

        def height(order: tuple) -> float:
            if order not in found:
                point = self._complete(relabelled(estimate, np.array(order)))
                [log] = density(*(point[name] for name in names))
                found[order] = round(float(np.nan_to_num(log, nan=-np.inf)), 6), point
            return found[order][0]

        # Swap pairs of states for as long as that helps. The first of equals stays.
        while (better := max([best, *_swaps(best)], key=height)) != best:
            best = better
        near = {log: point for log, point in reversed(found.values()) if log > height(best) - _NEAR}
        return [near[log] for log in sorted(near, reverse=True)] or [point]

    def _log_prior(self, names: tuple[str, ...]) -> Callable[..., list[NDArray]]:
        """The log prior of these variables, with those above them in a hierarchy at their centres."""
        if names not in self._priors:
            values = [self.model[name].type() for name in names]
            terms = [
                pm.logp(self.model[n], v, warn_rvs=False).sum() for n, v in zip(names, values, strict=True)
            ]
            total = sum(terms)
            while parents := random_parents(self.model, [total]):
                [total] = substitute(
                    [total], {rv: rv.type.filter_variable(support_point(rv), True) for rv in parents}
                )
            self._priors[names] = interpret(values, [total], stable=True)
        return self._priors[names]

    def _complete(self, estimate: Estimate) -> Point:
        """A start for the model's own variables, inside their priors, from one for the simpler model."""
        estimate = dict(estimate)
        if "symbol_probs" in estimate:
            estimate["symbol_probs"] = (
                0.9999 * estimate["symbol_probs"] + 0.0001 / estimate["symbol_probs"].shape[-1]
            )
        point = self._point(estimate)
        for name, rv in self.free.items():
            if name not in CHAIN:
                point[rv.name] = _inside(point[rv.name], _bounds(rv), name == self.ordered)
        vine, rates = self.likelihood.variable(VINE), self.likelihood.variable("switch_rates")
        if vine in self.model.free_RVs:
            point[vine.name] = vine_of(estimate["correlation"])
        if (
            rates in self.model.free_RVs
            and (scale := self.likelihood.variable("switch_rates_prior_mean")) is not None
        ):
            changes = estimate["transition"][0][~np.eye(len(self.mask), dtype=bool)]
            if len(changes) == self._shape(rates)[-1]:
                point[rates.name] = changes * (len(self.mask) - 1) * current_values([scale])[0]
        return {name: np.broadcast_to(v, self._shape(self.model[name])).copy() for name, v in point.items()}


def _swaps(order: tuple) -> Iterator[tuple]:
    for i, j in combinations(range(len(order)), 2):
        yield (*order[:i], order[j], *order[i + 1 : j], order[i], *order[j + 1 :])


def _bounds(rv: Variable) -> tuple[float, float] | None:
    return prior_bounds(rv.owner.inputs[0] if isinstance(rv.owner.op, SortedRV) else rv)


def _alike(rv: Variable) -> bool:
    """Whether a prior has scalar parameters, so that it cannot prefer one state to another."""
    op = rv.owner.op
    return (
        hasattr(op, "signature")
        and op.signature is not None
        and all(unwrap(p).ndim == 0 for p in op.dist_params(rv.owner))
    )


def _inside(values: NDArray, bounds: tuple[float, float] | None, increasing: bool) -> NDArray:
    """Values strictly within ``bounds``, and strictly increasing if they must be."""
    lower, upper = bounds or (-np.inf, np.inf)
    margin = 1e-4 * min(upper - lower, np.nanmax(abs(values), initial=0) or 1.0)
    values = np.nan_to_num(values, nan=margin)
    rank = np.arange(len(values)) if increasing else 0
    low, high = lower + margin * (1 + rank), upper - margin * (1 + np.max(rank) - rank)
    values = np.where(values <= lower, low, np.where(values >= upper, high, values))
    if increasing and not (np.diff(values) > 0).all():
        values = np.sort(values) + 1e-3 * margin * rank
    return values
