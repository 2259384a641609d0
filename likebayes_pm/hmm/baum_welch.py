"""Baum-Welch on plain arrays, and the search for good starting values that is built on it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.ordering import permute
from likebayes_pm.hmm.emissions import Emission, Steps

type Estimate = dict[str, NDArray]
"""``initial`` (n, state), ``transition`` (m, state, state) and the emission's parameters."""

CHAIN = ("initial", "transition")
_PSEUDO_COUNT = 0.02  # keeps starting values off the boundary, where an optimiser could not leave it


def relabelled(estimate: Mapping[str, NDArray], order: NDArray) -> Estimate:
    axes = {"initial": [1], "transition": [1, 2]}
    return {name: permute(values, order, axes.get(name, [0])) for name, values in estimate.items()}


@dataclass(frozen=True)
class BaumWelch:
    """EM for one data set. Parameters in ``fixed`` keep their values; moves outside ``mask`` stay zero."""

    emission: Emission
    steps: Steps
    fixed: Estimate
    mask: NDArray

    def step(self, estimate: Estimate, pseudo_count: float = 0.0) -> tuple[float, Estimate]:
        """The log-likelihood of ``estimate``, and the next one."""
        own = {name: estimate[name] for name in self.emission.supports}
        with np.errstate(all="ignore"):
            update = self.emission.update(
                self.steps, estimate["initial"], estimate["transition"], own, self.fixed
            )
            found = self._normalised(update.initial, update.transition, pseudo_count) | update.parameters
        # A state that is never visited gives 0 / 0, and keeps its values.
        kept = {name: np.where(np.isnan(new), estimate[name], new) for name, new in found.items()}
        return update.log_likelihood, kept | self.fixed

    def _normalised(self, starts: NDArray, moves: NDArray, pseudo_count: float) -> Estimate:
        counts = starts + pseudo_count, (moves + pseudo_count) * self.mask
        return {name: c / c.sum(axis=-1, keepdims=True) for name, c in zip(CHAIN, counts, strict=True)}

    def climb(self, estimate: Estimate, iterations: int) -> tuple[float, Estimate]:
        """Iterate until the gain is small. The likelihood is ``-inf`` if a state collapses onto one value."""
        best, first = -np.inf, estimate
        for _ in range(iterations):
            total, following = self.step(estimate, _PSEUDO_COUNT)
            if not np.isfinite(total) or (
                "sd" in following and not (following["sd"] > 1e-7 * first["sd"]).all()
            ):
                return -np.inf, first
            gain, best, estimate = total - best, total, following
            if gain < 1e-3:
                break
        return best, estimate

    def guess(self, rng: np.random.Generator, kind: int) -> Estimate:
        """The estimate from a made-up path. Successive kinds look for different sorts of state."""
        states, rows = self.emission.states, self.steps.rows
        with np.errstate(all="ignore"):
            score = np.append(self.emission.scores(rng, self.steps), np.nan)[rows]
        score = np.nan_to_num(score - np.nanmean(score))
        if kind % 6 == 5 and not self.emission.discrete:  # states that differ in spread
            score = abs(score)
        if kind % 2:  # states that last
            score = _moving_sum(score, int(max(len(rows) / 4 / states, 2) ** rng.uniform(0.2, 1)))
        if kind % 3 == 2 and not self.mask.all():  # states that follow one another
            begun = np.maximum.accumulate(np.where(self.steps.moves < 0, np.arange(len(rows)), 0))
            score = (np.arange(len(rows)) - begun).astype(float)
        path = _classes(rng, score, states, kind)
        if kind > 2 and (self.fixed or not self.mask.all()) and kind % 3 != 2:
            path = rng.permutation(states)[path]
        seen = rows >= 0
        counts = np.bincount(rows[seen] * states + path[seen], minlength=len(self.steps.distinct) * states)
        weights = counts.reshape(-1, states).astype(float)
        weights += weights.mean(axis=1, keepdims=True) * (
            0.3 if self.emission.name == "categorical" else 0.003
        )
        weights += (self.emission.name == "categorical") * _PSEUDO_COUNT
        moves = np.bincount(path[:-1] * states + path[1:], minlength=states**2).reshape(1, states, states)
        with np.errstate(all="ignore"):
            own = self.emission.estimate(self.steps.distinct, weights, self.fixed)
        return self._normalised(np.ones((1, states)), moves, 0.5) | own | self.fixed

    def optima(self, rng: np.random.Generator, guesses: int) -> list[tuple[float, Estimate]]:
        """Local maxima, best first. Every guess gets a few iterations, and the better third many."""
        runs = [self.climb(self.guess(rng, kind), 12) for kind in range(guesses)]
        runs.sort(key=lambda run: -run[0])
        runs = [self.climb(estimate, 300) for _, estimate in runs[: -(-guesses // 3)]]
        return sorted(runs, key=lambda run: -run[0])


def _moving_sum(values: NDArray, window: int) -> NDArray:
    sums = np.cumsum(np.pad(values, (window + 1, window)))
    return sums[2 * window + 1 :] - sums[: len(values)]


def _classes(rng: np.random.Generator, score: NDArray, count: int, kind: int) -> NDArray:
    """Cut scores into ordered classes: by k-means from spread-out centres, or at random quantiles."""
    score = score + 1e-6 * score.std() * rng.normal(size=len(score))
    ordered = np.sort(score)
    if kind % 4 == 3:
        return np.searchsorted(
            ordered[(rng.dirichlet(np.full(count, 3.0)).cumsum()[:-1] * len(score)).astype(int)], score
        )
    sample = ordered[np.linspace(0, len(score) - 1, min(len(score), 2000)).astype(int)]
    centres = sample[((np.arange(count) + 0.5) / count * len(sample)).astype(int)]
    for k in range(1, count if kind else 0):  # k-means++ seeding
        distance = ((sample[:, None] - centres[:k]) ** 2).min(axis=1) + 1e-300
        centres[k] = rng.choice(sample, p=distance / distance.sum())
    centres.sort()
    for _ in range(5):
        nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, sample)
        centres = (np.bincount(nearest, sample, count) + centres) / (
            np.bincount(nearest, minlength=count) + 1
        )
    return np.searchsorted((centres[1:] + centres[:-1]) / 2, score)
