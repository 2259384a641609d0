"""The search for a hidden Markov likelihood's local maxima, by Baum-Welch from many guesses."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, pairwise

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.hmm.fitting.baum_welch import BaumWelch, Estimate, proportions, relabelled
from likebayes_pm.hmm.fitting.split_merge import moving_sum, needs_every_state, split_merge_guesses
from likebayes_pm.markov.forward.hidden_chain import count_moves

_PSEUDO_COUNT = 0.02  # keeps starting values off the boundary, where an optimiser could not leave it
_TRIAL_ITERATIONS, _MAX_ITERATIONS = 12, 300
_TOLERANCE = 1e-3  # the gain in log-likelihood at which a run stops
_MIN_MOVE = 0.005  # added to a guess's transition probabilities
_CLOSE = 0.15  # of the distance between states, within which two runs have met
_SHORT = 2000  # steps
_MAX_ROUNDS, _IDLE_ROUNDS = 8, 3  # of perturbations: in all, and in a row that find no better
_SAME = 0.05  # log units within which two maxima count as one
_PATIENCE = 30  # iterations at its present gain in which a run must be able to come near the best
_BROAD_GUESSES = 10  # for each run that collapsed
_MIN_MEASUREMENTS = 5  # of each variable, in a narrow state

NEAR = 4.0
"""Log units below the best within which another maximum is worth a start."""


def default_guesses(states: int) -> int:
    return min(6 * states, 30)


@dataclass(eq=False)
class Run:
    """EM from one guess. Its ``log_likelihood`` is ``-inf`` if a state has collapsed onto one value."""

    first: Estimate
    estimate: Estimate
    log_likelihood: float = -np.inf
    done: bool = False
    gain: float = np.inf
    """In its last iteration."""


class Search:
    """A multi-start search on one data set. Its methods take and return runs, best first."""

    def __init__(self, em: BaumWelch, rng: np.random.Generator) -> None:
        self.em, self.rng, self.emission = em, rng, em.emission
        self.varying = [name for name in em.emission.supports if name not in em.fixed]
        self.sorts = bool(self.varying) and em.symmetric
        self.short = len(em.steps.moves) <= _SHORT
        self.collapses: list[tuple[Estimate, NDArray]] = []
        """Each estimate in which a state shrank onto one value, with a mask of such states."""

    def maxima(self, guesses: int, thorough: bool) -> list[Run]:
        """Distinct local maxima near the best, best first.

        Several mean a rugged likelihood, as when there are more states than the data need. A ``thorough``
        search of a short series then tries perturbations of the best, for as long as that finds better.
        """
        runs = self._best_runs([self._guess(kind) for kind in range(guesses)])
        if thorough and len(runs) > 1 and self.sorts and self.short:
            idle = 0
            for _ in range(_MAX_ROUNDS):
                best = runs[0].log_likelihood
                leaders = [runs[i % min(len(runs), 3)].estimate for i in range(2 * guesses)]
                runs = _near_best(runs + self._best_runs([self._perturb(leader) for leader in leaders]))
                idle = idle + 1 if runs[0].log_likelihood < best + _SAME else 0
                # Only a likelihood with many maxima near the best is worth several idle rounds.
                if idle >= (_IDLE_ROUNDS if len(runs) > self.emission.states else 1):
                    break
        return runs

    def regular_maxima(self, runs: list[Run]) -> list[Run]:
        """``runs`` and the maxima found from broad states, best first, after some state has collapsed.

        An outlier draws a state onto itself from nearly every ordinary guess. It cannot do so if that state
        is broad enough to explain part of the other values too.
        """
        guesses = min(_BROAD_GUESSES * len(self.collapses), 200 if self.short else 40)
        trials = [Run(guess, guess) for guess in map(self._broad_guess, range(guesses))]
        found = runs + self._iterate(trials, _MAX_ITERATIONS, prune=not self.short)
        found = sorted((run for run in found if run.log_likelihood > -np.inf), key=_best_first)
        regular = [run for run in found if run in runs or not self._spurious(run)]
        return _near_best(regular) if regular else runs

    def _broad_guess(self, kind: int) -> Estimate:
        """A collapsed estimate with that state made broad; or, two times in three, with every state."""
        rng, states = self.rng, self.emission.states
        estimate, broad = self.collapses[rng.integers(len(self.collapses))]
        if kind % 3:
            broad = np.ones(states, bool)
        values = self.em.steps.distinct[self.em.steps.rows[self.em.steps.rows >= 0]]
        middle, overall = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        guess = {name: array.copy() for name, array in estimate.items()}
        for state in np.flatnonzero(broad):
            centre = np.nan_to_num(values[rng.integers(len(values))] - middle) + middle
            spread = overall * (rng.uniform(0.2, 1.2) if broad.all() else rng.uniform(1, 3))
            guess["mean"][state], guess["sd"][state] = centre.squeeze(), spread.squeeze()
            if "correlation" in guess:
                guess["correlation"][state] = np.eye(len(centre))
            guess["transition"][0, :, state] = rng.dirichlet(np.ones(states)) * (1 if broad.all() else 0.3)
            guess["transition"][0, state] = rng.dirichlet(np.ones(states))
        return self.em.guess(guess["transition"][0] + _MIN_MOVE, guess)

    def resume(self, runs: list[Run], iterations: int = _MAX_ITERATIONS) -> list[Run]:
        """The maxima of another search, iterated and ranked on this one's data."""
        return _near_best(self._iterate([Run(run.first, run.estimate) for run in runs], iterations))

    def is_settled(self, run: Run) -> bool:
        """Whether `split_and_merge` is plainly not worth its time."""
        if self.emission.states == 1 or not self.varying or run.log_likelihood == -np.inf:
            return True
        return self._has_one_score and needs_every_state(self.em, run.estimate, self._one_score)

    def split_and_merge(self, runs: list[Run]) -> list[Run]:
        """Move one state of the best maximum to where it is needed more, for as long as that finds better."""
        if runs[0].log_likelihood == -np.inf:
            return runs
        for _ in range(2 * self.emission.states):
            best = runs[0]
            scores = [self._one_score] if self._has_one_score else [self._score(), self._score()]
            trials = [Run(guess, guess) for guess in split_merge_guesses(self.em, best.estimate, scores)]
            trials = self._iterate([best, *trials], _TRIAL_ITERATIONS, prune=True)
            trials = self._iterate(
                [best, *[run for run in trials if run is not best][:3]], _MAX_ITERATIONS, prune=True
            )
            better = [
                run
                for run in trials
                if run.log_likelihood > best.log_likelihood + _SAME and not self._spurious(run)
            ]
            if not better:
                break
            runs = _near_best([better[0], *runs])
            runs = self._distinct(runs)
        return runs

    def _spurious(self, run: Run) -> bool:
        """Whether a narrow state sits on a few measurements that happen to lie close together."""
        if self.emission.discrete:
            return False
        occupancy = self.em.chain(run.estimate).expected_counts().emission.sum(axis=0)
        sd = self.emission.spreads(run.estimate)
        narrow = (sd < sd[occupancy.argmax()]).any(axis=1)
        return bool((narrow & (occupancy < _MIN_MEASUREMENTS * sd.shape[1])).any())

    def _best_runs(self, guesses: list[Estimate]) -> list[Run]:
        """Every guess gets a few iterations, and the better third many; the others only if those collapse."""
        runs = self._iterate(
            [Run(guess, guess) for guess in guesses], _TRIAL_ITERATIONS, prune=not self.short
        )
        for third in batched(runs, math.ceil(len(guesses) / 3)):
            found = _near_best(self._iterate(list(third), _MAX_ITERATIONS, prune=not self.short))
            if found[0].log_likelihood > -np.inf:
                return found
        return runs[:1]

    def _perturb(self, estimate: Estimate) -> Estimate:
        """Give one state the emissions of another, or of a mixture of two, and new moves in and out."""
        rng, states = self.rng, self.emission.states
        (changed, copied, other), share = rng.integers(states, size=3), rng.random() ** 3
        varied = {name: values.copy() for name, values in estimate.items()}
        for name in self.varying:
            varied[name][changed] = (1 - share) * estimate[name][copied] + share * estimate[name][other]
        [matrix] = varied["transition"]
        matrix[:, changed] = 0.3 * rng.dirichlet(np.full(states, 0.3))
        concentration = np.full(states, 0.3)
        concentration[changed] += 2 * rng.integers(2)  # half the time, the state tends to last
        matrix[changed] = rng.dirichlet(concentration)
        initial = proportions(rng.dirichlet(np.full(states, 0.3), 1) + 0.01)
        return self.em.guess(matrix + _MIN_MOVE, varied) | {"initial": initial} | self.em.fixed

    def _iterate(self, runs: list[Run], iterations: int, prune: bool = False) -> list[Run]:
        """Iterate side by side until the gains are small, dropping any run that has met a better one.

        With ``prune``, a run waits while it is too slow to come near the best, which may yet collapse.
        """
        for iteration in range(iterations):
            cutoff = max(run.log_likelihood for run in runs) - NEAR if prune else -np.inf
            active = [
                run for run in runs if not run.done and not run.log_likelihood + _PATIENCE * run.gain < cutoff
            ]
            if not active:
                break
            for run in active:
                self._advance(run)
            runs.sort(key=_best_first)
            if self.varying and len(runs) > 1 and (0 < iteration < _TRIAL_ITERATIONS or iteration % 10 == 9):
                runs = self._distinct(runs)
        return runs

    def _advance(self, run: Run) -> None:
        total, following = self.em.step(run.estimate, _PSEUDO_COUNT)
        collapsed = self._collapsed(following)
        if collapsed.any() and np.isfinite(total):
            self.collapses.append((following, collapsed))
        if collapsed.any() or not np.isfinite(total):
            run.log_likelihood, run.estimate, run.done = -np.inf, run.first, True
        else:
            run.gain = total - run.log_likelihood
            run.done, run.log_likelihood, run.estimate = run.gain < _TOLERANCE, total, following

    def _collapsed(self, estimate: Estimate) -> NDArray:
        """Which states have shrunk onto one value."""
        if self.emission.discrete or "sd" in self.em.fixed:
            return np.zeros(self.emission.states, bool)
        spreads = self.emission.spreads(estimate)
        return ~((spreads > self.min_sd) | (spreads == np.inf)).all(axis=1)

    @cached_property
    def min_sd(self) -> NDArray:
        """For each variable, a spread far below the cutoff gap between two of its values."""
        distinct = self.em.steps.distinct
        gaps = np.diff(np.sort(distinct[:, : distinct.shape[1] - len(self.emission.known)], axis=0), axis=0)
        return 1e-3 * np.min(gaps, axis=0, where=gaps > 0, initial=np.inf)

    def _distinct(self, runs: list[Run]) -> list[Run]:
        """Two runs have met if each state differs between them by little beside its distance from the others."""
        estimates = [run.estimate for run in runs]
        if self.sorts:
            estimates = [relabelled(e, self.emission.order(e[self.varying[0]])) for e in estimates]
        met = np.tri(len(runs), k=-1, dtype=bool)
        for name in (*self.varying, "transition"):
            values = np.reshape([each[name] for each in estimates], (len(runs), self.emission.states, -1))
            if name == "transition":
                values, scales = np.sqrt(values), np.full(values.shape[:2], 0.5)
            elif name == self.varying[0]:
                gaps = abs(values[:, :, None] - values[:, None]).max(axis=-1)
                scales = np.sort(gaps, axis=-1)[..., 1]
            else:
                scales = abs(values).min(axis=-1)
            met &= (abs(values[:, None] - values).max(axis=-1) < _CLOSE * scales).all(axis=-1)
        return [run for run, others in zip(runs, met, strict=True) if not others.any()]

    @property
    def _has_one_score(self) -> bool:
        """Symbols and several variables have a new random score each time."""
        return not self.emission.categorical and not self.emission.columns

    @cached_property
    def _one_score(self) -> NDArray:
        return self._score()

    def _score(self) -> NDArray:
        """A number for each step that may tell states apart, centred, and 0 where missing."""
        with np.errstate(all="ignore"):
            score = np.append(self.emission.scores(self.rng, self.em.steps), np.nan)[self.em.steps.rows]
        return np.nan_to_num(score - np.nanmean(score))

    def _guess(self, kind: int) -> Estimate:
        """The estimate from a made-up path. Successive kinds look for different sorts of state."""
        em, rng, states, rows = self.em, self.rng, self.emission.states, self.em.steps.rows

        score = self._one_score if self._has_one_score else self._score()
        if kind % 6 == 5 and not self.emission.discrete:  # states that differ in spread
            score = abs(score)
        if kind % 2:  # states that last
            score = moving_sum(score, int(max(len(rows) / 4 / states, 2) ** rng.uniform(0.2, 1)))
        if kind % 3 == 2 and not em.mask.all():  # states that follow one another
            begun = np.maximum.accumulate(np.where(em.steps.moves < 0, np.arange(len(rows)), 0))
            score = (np.arange(len(rows)) - begun).astype(float)
        path = _classes(rng, score, states, kind)
        if kind > 2 and (em.fixed or not em.mask.all()) and kind % 3 != 2:
            path = rng.permutation(states)[path]
        size = len(em.steps.distinct) + 1  # with a row for the missing steps
        counts = np.bincount(path * size + rows + 1, minlength=size * states).reshape(states, size)[:, 1:]
        # Every state gets a little of every observation, so that it rules none out.
        if self.emission.categorical:
            weights = counts + counts.sum(axis=0) * (0.3 / states) + _PSEUDO_COUNT
        else:
            weights = counts + counts.sum(axis=0) * (0.003 / states)
        with np.errstate(all="ignore"):
            own = self.emission.estimate(em.steps.distinct, weights.T, em.fixed)
        return em.guess(count_moves(path, states) + 0.5, own)


def _best_first(run: Run) -> float:
    return -run.log_likelihood


def _near_best(runs: list[Run]) -> list[Run]:
    runs = sorted(runs, key=_best_first)
    cutoff = runs[0].log_likelihood - NEAR
    return runs[:1] + [
        run for above, run in pairwise(runs) if cutoff < run.log_likelihood < above.log_likelihood - _SAME
    ]


def _classes(rng: np.random.Generator, score: NDArray, count: int, kind: int) -> NDArray:
    """Cut scores into ordered classes: by k-means from spread-out centres, or at random quantiles."""
    score = score + 1e-6 * np.ptp(score) * rng.random(len(score))  # breaks ties
    sample = np.sort(np.append(score[:: len(score) // 2000 + 1], [score.min(), score.max()]))
    if kind % 4 == 3:
        cuts = rng.dirichlet(np.full(count, 3.0)).cumsum()[:-1] * len(sample)
        return _ranks(sample[cuts.astype(int)], score)
    centres = sample[((np.arange(count) + 0.5) / count * len(sample)).astype(int)]
    if kind > 0:
        for k in range(1, count):  # k-means++ seeding
            distance = ((sample[:, None] - centres[:k]) ** 2).min(axis=1) + 1e-300
            centres[k] = rng.choice(sample, p=distance / distance.sum())
    centres.sort()
    for _ in range(5):
        nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, sample)
        sizes = np.bincount(nearest, minlength=count)
        centres = (np.bincount(nearest, sample, count) + centres) / (sizes + 1)
    return _ranks((centres[1:] + centres[:-1]) / 2, score)


def _ranks(cuts: NDArray, score: NDArray) -> NDArray:
    """How many of the sorted ``cuts`` lie below each score."""
    return np.searchsorted(cuts, score) if len(cuts) > 8 else (cuts[:, None] < score).sum(axis=0)
