"""Starting values and EM steps for a model's free variables, from Baum-Welch on its data."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph import Variable
from scipy.optimize import linear_sum_assignment

from likebayes_pm.core.graphs import current_values, interpret, random_parents, shape_of, unwrap
from likebayes_pm.core.ordering import SortedRV, is_symmetric
from likebayes_pm.core.shortcuts import Point
from likebayes_pm.core.supports import SIMPLEX, prior_bounds
from likebayes_pm.hmm.baum_welch import CHAIN, BaumWelch, Estimate, relabelled
from likebayes_pm.hmm.emission_priors import VINE, vine_of
from likebayes_pm.hmm.likelihood import Likelihood
from likebayes_pm.markov.rows import free_blocks

_SEARCHED_STEPS = 50_000  # a longer series is searched in this many of its steps, from ten stretches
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
        self.mask = np.ones((self.emission.states,) * 2, bool) if mask is None else mask > 0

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
            return [self._complete(self._labelled(estimate, em.fixed)) for _, estimate in runs[:keep]]
        runs = em.optima(rng, 1 if states == 1 else max(min(6 * states, 30), count or 0))
        runs = [
            run for i, run in enumerate(runs) if not i or runs[0][0] - _NEAR < run[0] < runs[i - 1][0] - 0.05
        ]
        points = [self._complete(self._labelled(estimate, em.fixed)) for _, estimate in runs]
        return points if count is None else [points[i % len(points)] for i in range(count)]

    def _pooled(self, rng: np.random.Generator) -> BaumWelch:
        """A simpler model of at most `_SEARCHED_STEPS` of the data: one matrix, and no sequence differs."""
        likelihood, steps = self.likelihood, self.likelihood.steps
        fixed = {n: v for n, v in likelihood.fixed.items() if n not in self.emission.by_sequence}
        fixed = {name: values for name, values in fixed.items() if name != "transition" or len(values) == 1}
        moves = steps.moves.clip(None if "initial" in fixed else -1, 0)
        chosen: NDArray | slice = slice(None)
        seen = np.flatnonzero(steps.rows >= 0)
        if len(seen) > _SEARCHED_STEPS:
            firsts = np.linspace(0, len(seen) - _SEARCHED_STEPS // 10, 10).astype(int)
            chosen = seen[(firsts[:, None] + np.arange(_SEARCHED_STEPS // 10)).ravel()]
        moves = moves[chosen].astype(np.int32)
        moves[0] = min(moves[0], -1)
        emission = replace(self.emission, by_sequence=())
        known = {name: values[chosen] for name, values in likelihood.known.items()}
        return BaumWelch(emission, emission.prepare(steps.value[chosen], moves, known), fixed, self.mask)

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

    def _labelled(self, estimate: Estimate, fixed: Estimate) -> Estimate:
        """Of the labellings that fit equally, the one that the priors prefer, or else the increasing one."""
        varying = [name for name in self.emission.supports if name not in fixed]
        if not varying or not self._symmetric(fixed):
            return estimate
        states = self.emission.states
        key = estimate[self.ordered or varying[0]].reshape(states, -1)
        order = np.argsort(
            key @ np.arange(key.shape[1]) if self.emission.name == "categorical" else key[:, 0]
        )
        estimate = relabelled(estimate, order)
        priors = {
            name: rv
            for name, rv in self.free.items()
            if name in varying
            and name not in self.emission.by_sequence
            and not self.ordered
            and not random_parents(self.model, rv.owner.inputs)
            and not _alike(rv)
        }
        if not priors:
            return estimate
        fit = np.eye(states) * 1e-9
        for name, rv in priors.items():
            value = rv.type()
            density = interpret([value], [pm.logp(rv, value, warn_rvs=False)])
            for old in range(states):
                try:
                    [logs] = density(np.broadcast_to(estimate[name][old], estimate[name].shape))
                except ValueError:  # outside the prior's support
                    continue
                if logs.ndim:
                    fit[:, old] += (
                        np.maximum(np.nan_to_num(logs, nan=-1e9), -1e9).reshape(states, -1).sum(axis=1)
                    )
        return relabelled(estimate, linear_sum_assignment(fit, maximize=True)[1])

    def _complete(self, estimate: Estimate) -> Point:
        """A start for the model's own variables, inside their priors, from one for the simpler model."""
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
            if len(changes) == shape_of(rates)[-1]:
                point[rates.name] = changes * (len(self.mask) - 1) * current_values([scale])[0]
        return {
            n: np.broadcast_to(v, shape_of(self.model[n])).copy() if v.ndim < self.model[n].ndim else v
            for n, v in point.items()
        }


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
