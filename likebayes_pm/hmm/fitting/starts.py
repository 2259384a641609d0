"""Starting values for a model's free variables, from a search of its data."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.distribution import support_point
from pytensor.graph import Variable
from scipy.ndimage import median_filter
from scipy.optimize import linear_sum_assignment
from scipy.stats import median_abs_deviation

from likebayes_pm.core.graphs import current_values, interpret, random_parents, shape_of, substitute, unwrap
from likebayes_pm.core.protocols import Point
from likebayes_pm.hmm.arrays import ModelArrays
from likebayes_pm.hmm.emissions.base import Emission
from likebayes_pm.hmm.emissions.by_column import ColumnEmissions
from likebayes_pm.hmm.emissions.families import NegativeBinomialEmission, NormalEmission
from likebayes_pm.hmm.emissions.movement import GammaEmission
from likebayes_pm.hmm.emissions.priors import VINE, vine_of
from likebayes_pm.hmm.fitting.baum_welch import CHAIN, BaumWelch, Estimate, relabelled
from likebayes_pm.hmm.fitting.excerpts import Excerpts
from likebayes_pm.hmm.fitting.search import NEAR, Run, Search, default_guesses
from likebayes_pm.hmm.fitting.shared_scalars import at_peaks
from likebayes_pm.hmm.fitting.variables import bounds_of
from likebayes_pm.markov.forward.hidden_chain import HiddenChain

_MAX_STARTS = 8
_MAX_WIDENINGS = 4  # of a long series' excerpt
_RANKING_ITERATIONS = 4  # iterations on all of a long series
_PRIOR_DRAWS = 300

_IMPOSSIBLE = -1e100  # a finite stand-in for the log of 0


class Starts:
    def __init__(self, excerpts: Excerpts) -> None:
        self.excerpts, self.variables, self.arrays = excerpts, excerpts.variables, excerpts.arrays
        self.model, self.emission = self.arrays.model, self.arrays.emission
        self._priors: dict[tuple[str, ...], Callable[..., list[NDArray]]] = {}

    def find(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        """The best maxima that a search finds: each once, or in turn until there are ``count``."""
        em = self.excerpts.first
        states = self.emission.states
        if not self.emission.built_in:
            kept = _custom_guesses(self.arrays, em, rng)[: count or 4 + 2 * states]
            return [self._labellings(estimate, em)[0] for estimate in kept]
        guesses = 1 if states == 1 else max(default_guesses(states), count or 0)
        maxima = self._maxima(rng, guesses, thorough=count is None)
        points = [point for run in maxima[:_MAX_STARTS] for point in self._labellings(run.estimate, em)]
        if count is None and self.variables.exact is None and em.symmetric:
            points += map(self._complete, self._exchanged(maxima[0].estimate))
        if peaks := at_peaks(self.arrays, points[0]):
            points = peaks + points if count is None else peaks[:1]
        return points if count is None else [points[i % len(points)] for i in range(count)]

    def why_no_maximum(self) -> str | None:
        """The observation onto which a state shrinks, if the search sees that happen."""
        if "sd" not in self.emission.supports or not self.emission.built_in:
            return None
        search = Search(self.excerpts.first, np.random.default_rng(0))
        search.maxima(6, thorough=False)
        values = self.arrays.steps.value.reshape(len(self.arrays.seen), -1)
        if search.collapses:
            estimate, collapsed = search.collapses[0]
            state = collapsed.argmax()
            variable = np.argmin(np.atleast_1d(estimate["sd"][state]) / search.min_sd)
            column = values[:, variable]
            step = np.nanargmin(abs(column - np.atleast_1d(estimate["mean"][state])[variable]))
        elif np.nanmax(column := values[:, 0]) == np.nanmin(column):
            step = np.nanargmin(column)
        else:
            return None
        repeats = int((column == column[step]).sum()) - 1
        return (
            f"The likelihood has no regular maximum: a state shrinks onto the value {column[step]:g} at step "
            f"{step} (counting from 0{f', and at {repeats:,} more' if repeats else ''}), and the likelihood "
            "grows without limit as its sd goes to 0. If that value is an error or a code for missing data, "
            "make it NaN. Otherwise give the states one sd, use an emission with heavy tails such as "
            "pm.StudentT, or use fit_map or sample."
        )

    def _maxima(self, rng: np.random.Generator, guesses: int, thorough: bool) -> list[Run]:
        """The search of a short series; or of a long one's excerpt, with the chunks that it fails to explain."""
        search = Search(self.excerpts.first, rng)
        first = search.maxima(guesses, thorough)
        if search.collapses and "sd" in self.emission.supports:
            first = search.regular_maxima(first)
        if search.is_settled(first[0]):
            return first
        if not self.excerpts.is_long:
            return search.split_and_merge(first)
        runs, searched = first, self.excerpts.first_chunks
        leaders: list[Run] = []
        for _ in range(_MAX_WIDENINGS):
            if len(misfitted := self.excerpts.misfitted_chunks(runs[0].estimate, searched)):
                searched = np.append(searched, misfitted)
                search = Search(self.excerpts.of_chunks(searched), rng)
                runs = search.resume(runs)
            elif leaders:
                break
            leader, runs = runs[0], search.split_and_merge(runs)
            if runs[0] is leader:
                break
            leaders.append(leader)
        # An excerpt makes too much of rare states, so all the data decide.
        return (
            Search(self.excerpts.whole, rng).resume([runs[0], *leaders], _RANKING_ITERATIONS)
            if leaders
            else runs
        )

    def _exchanged(self, estimate: Estimate) -> Iterator[Estimate]:
        """The other order of each pair of states that nearly tie, which a gradient could not cross over to."""
        if (name := self.variables.ordered) is None:
            return
        estimate = relabelled(estimate, self.emission.order(estimate[name]))
        key = estimate[name]
        spread = estimate["sd"].mean() if "sd" in estimate else key.mean()
        for i in np.flatnonzero(np.diff(key) < 0.1 * spread):
            order = np.arange(len(key))
            order[i : i + 2] = i + 1, i
            yield relabelled(estimate, order) | {name: key}

    def _labellings(self, estimate: Estimate, em: BaumWelch) -> list[Point]:
        """Starts for the labellings that fit the data equally and are about the best under the priors.

        Priors that treat all states alike give only the increasing one. Priors that barely tell them apart
        give several, so that R-hat reveals the label switching if chains cannot move between them.
        """
        varying = [name for name in self.emission.supports if name not in em.fixed]
        if not varying or not em.symmetric:
            return [self._complete(estimate)]
        best = tuple(self.emission.order(estimate[self.variables.ordered or varying[0]]))
        point = self._complete(relabelled(estimate, np.array(best)))
        names = [name for name in point if not _is_exchangeable(self.model[name])]
        if self.variables.ordered or not names:
            return [point]
        density, found = self._log_prior(tuple(names)), {}

        def log_prior(order: tuple) -> float:
            if order not in found:
                point = self._complete(relabelled(estimate, np.array(order)))
                [log] = density(*(point[name] for name in names))
                found[order] = round(float(np.nan_to_num(log, nan=-np.inf)), 6), point
            return found[order][0]

        # Swap pairs of states for as long as that helps. The first of equals stays.
        while (better := max([best, *_swaps(best)], key=log_prior)) != best:
            best = better
        near = {log: point for log, point in reversed(found.values()) if log > log_prior(best) - NEAR}
        return [near[log] for log in sorted(near, reverse=True)] or [point]

    def _log_prior(self, names: tuple[str, ...]) -> Callable[..., list[NDArray]]:
        """The log prior of these variables, with those above them in a hierarchy at their centres."""
        if names not in self._priors:
            values = [self.model[name].type() for name in names]
            terms = [
                pm.logp(self.model[n], v, warn_rvs=False).sum() for n, v in zip(names, values, strict=True)
            ]
            total = sum(terms)
            centred: set[Variable] = set()
            while parents := random_parents(self.model, [total]):
                # Some centres mention their own variable, for its shape. Any value will do there.
                centres = {
                    rv: pt.constant(np.zeros(shape_of(rv))) if rv in centred else support_point(rv)
                    for rv in parents
                }
                [total] = substitute(
                    [total],
                    {rv: rv.type.filter_variable(v.astype(rv.dtype), True) for rv, v in centres.items()},
                )
                centred.update(parents)
            self._priors[names] = interpret(values, [total], stable=True)
        return self._priors[names]

    def _complete(self, estimate: Estimate) -> Point:
        """A start for the model's own variables, inside their priors, from one for the simpler model."""
        estimate = dict(estimate)
        for name, support in self.emission.supports.items():
            if support.simplex and name in estimate:  # off the boundary
                estimate[name] = 0.9999 * estimate[name] + 0.0001 / estimate[name].shape[-1]
        point = self.variables.point(estimate)
        for name, rv in self.variables.free.items():
            if name not in CHAIN:
                point[rv.name] = _inside(point[rv.name], bounds_of(rv), name == self.variables.ordered)
        vine, rates = self.arrays.variable(VINE), self.arrays.variable("switch_rates")
        if vine in self.model.free_RVs:
            point[vine.name] = vine_of(estimate["correlation"])
        scale = self.arrays.variable("switch_rates_prior_mean")
        if rates in self.model.free_RVs and scale is not None:
            changes = estimate["transition"][0][~np.eye(len(self.variables.mask), dtype=bool)]
            if len(changes) == self.variables.shape(rates)[-1]:
                point[rates.name] = changes * (len(self.variables.mask) - 1) * current_values([scale])[0]
        return {
            name: np.broadcast_to(v, self.variables.shape(self.model[name])).copy()
            for name, v in point.items()
        }


def _swaps(order: tuple) -> Iterator[tuple]:
    for i, j in combinations(range(len(order)), 2):
        yield (*order[:i], order[j], *order[i + 1 : j], order[i], *order[j + 1 :])


def _is_exchangeable(rv: Variable) -> bool:
    """Whether a prior has scalar parameters, so that it cannot prefer one state to another."""
    op = rv.owner.op
    if getattr(op, "signature", None) is None:
        return False
    return all(unwrap(parameter).ndim == 0 for parameter in op.dist_params(rv.owner))


def _inside(values: NDArray, bounds: tuple[float, float] | None, increasing: bool) -> NDArray:
    """Values strictly within ``bounds``, and strictly increasing if they must be."""
    lower, upper = bounds or (-np.inf, np.inf)
    margin = 1e-4 * min(upper - lower, np.nanmax(abs(values), initial=0) or 1.0)
    values = np.nan_to_num(values, nan=margin)
    rank = np.arange(len(values)) if increasing else 0
    low, high = lower + margin * (1 + rank), upper - margin * (1 + np.max(rank) - rank)
    values = np.where(values <= lower, low, np.where(values >= upper, high, values))
    if increasing and not (np.diff(values) > 0).all():
        # A step that suits their spread, since an offset can dwarf it.
        step = 1e-7 * min(np.ptp(values), 1e4 * margin)
        values = np.sort(values) + max(step, 4 * np.spacing(abs(values).max()), 1e-300) * rank
    return values


def _custom_guesses(arrays: ModelArrays, em: BaumWelch, rng: np.random.Generator) -> list[Estimate]:
    """Estimates for a user's own emission, which has no estimator, from draws of its priors; likeliest first.

    Whole draws seldom suit every state at once, and never a rare one. So a built-in emission finds
    the regimes, and in further guesses each state takes the draw that best suits one of them.
    """
    states = em.emission.states
    names = [name for name in em.emission.supports if name not in em.fixed]
    sticky = 0.2 / states + 0.8 * np.eye(states)
    if not names:
        return [em.guess(sticky, {})]
    drawn = pm.draw([arrays.variables[n] for n in names], _PRIOR_DRAWS, random_seed=rng, mode="FAST_COMPILE")
    draws = {n: v[:, 0] if n in arrays.emission.by_sequence else v for n, v in zip(names, drawn, strict=True)}
    regimes = list(_regimes(em, rng)) if 1 < states < np.count_nonzero(em.steps.rows >= 0) else []
    guesses, log_likelihoods = [], []
    parts = em.emission.parts
    # How well each part of a draw's state fits a regime.
    fits = np.empty((len(regimes), len(parts), _PRIOR_DRAWS, states, states))
    for draw in range(_PRIOR_DRAWS):
        guess = em.guess(sticky, {name: values[draw] for name, values in draws.items()})
        tables = np.array(em.emission.tables(em.steps.distinct, guess))
        chain = HiddenChain(
            guess["initial"], guess["transition"], tables.sum(axis=0), em.steps.rows, em.steps.moves
        )
        guesses.append(guess)
        log_likelihoods.append(chain.log_likelihood())
        logs = np.nan_to_num(tables.mT, nan=_IMPOSSIBLE, neginf=_IMPOSSIBLE, posinf=_IMPOSSIBLE)
        for fit, (_, weights) in zip(fits, regimes, strict=True):
            fit[:, draw] = logs @ weights
    for fit, (found, _) in zip(fits, regimes, strict=True):
        each, regime = linear_sum_assignment(fit.max(axis=1).sum(axis=0), maximize=True)
        matched, own = relabelled(found, regime), {}
        for (prefix, part), best in zip(parts.items(), fit.argmax(axis=1)[:, each, regime], strict=True):
            for name in draws.keys() & {prefix + key for key in part.supports}:
                own[name] = matched[name] if part.built_in else draws[name][best, each]
        guesses.append(em.guess(matched["transition"][0] + 1e-6, own))
        log_likelihoods.append(em.chain(guesses[-1]).log_likelihood())
    return [guesses[i] for i in np.argsort(-np.array(log_likelihoods), kind="stable")]


def _regimes(em: BaumWelch, rng: np.random.Generator) -> Iterator[tuple[Estimate, NDArray]]:
    """Fits of a built-in emission to the same values, each with its (row, state) weights for ``em``."""
    emission, seen = _stand_in(em.emission, em.steps.value), em.steps.rows >= 0
    versions: list[tuple[NDArray, Estimate]] = [(em.steps.value, {})]
    if not isinstance(emission, ColumnEmissions):
        versions.append(_without_outliers(emission, em.steps.value, seen))
    for series, fixed in versions:
        steps = emission.prepare(
            series, em.steps.moves.clip(-1), {n: em.steps.known[n] for n in emission.known}
        )
        simple = BaumWelch(emission, steps, fixed, np.ones_like(em.mask))
        search = Search(simple, rng)
        best = search.split_and_merge(search.maxima(default_guesses(emission.states), thorough=False))[0]
        if best.log_likelihood > -np.inf:
            weights = np.zeros((len(em.steps.distinct), emission.states))
            np.add.at(weights, em.steps.rows[seen], simple.chain(best.estimate).smoothed()[seen])
            yield best.estimate, weights


def _stand_in(emission: Emission, values: NDArray) -> Emission:
    """A built-in emission for the same observations."""
    if not isinstance(emission, ColumnEmissions):
        family = NegativeBinomialEmission if emission.discrete else NormalEmission
        return family(emission.states, emission.columns)
    families = []
    for part, column in zip(emission.families, values.T, strict=True):
        if part.built_in:
            families.append(part)
        elif not part.discrete and np.nanmin(column) >= 0:
            families.append(GammaEmission(part.states, zeros=np.nanmin(column) == 0))
        else:
            families.append(_stand_in(part, column))
    return replace(emission, families=tuple(families))


def _without_outliers(emission: Emission, values: NDArray, seen: NDArray) -> tuple[NDArray, Estimate]:
    """The series without the lone outliers for which heavy tails are often chosen, and the parameters to fix."""
    smoothed = values.copy()
    smoothed[seen] = median_filter(values[seen], 3, axes=0)
    # Smoothing makes neighbours alike. With the raw noise as every state's sd, no state is spent on that.
    noise = median_abs_deviation(np.diff(values[seen], axis=0), scale="normal") / np.sqrt(2)
    shared = {} if emission.discrete or not np.all(noise > 0) else {"sd": np.array([noise] * emission.states)}
    return smoothed, shared
