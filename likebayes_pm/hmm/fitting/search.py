"""The search for a hidden Markov likelihood's local maxima, by Baum-Welch from many guesses."""

from dataclasses import dataclass
from functools import cached_property
from itertools import batched, pairwise

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.hmm.fitting.baum_welch import BaumWelch, Estimate, relabelled, shares
from likebayes_pm.hmm.fitting.split_merge import moving_sum, needs_every_state, split_merge_guesses

_PSEUDO_COUNT = 0.02  # keeps starting values off the boundary, where an optimiser could not leave it
_TRIAL, _LONGEST = 12, 300  # iterations
_CLOSE = 0.15
_SHORT = 2000  # steps
_ROUNDS, _IDLE_ROUNDS = 8, 3  # of variations: in all, and in a row that find no better
_SAME = 0.05
_PATIENCE = 30  # iterations at its present gain in which a run must be able to come near the best
_BROAD_GUESSES = 10  # for each run that collapsed
_FEWEST_MEASUREMENTS = 5  # of each variable, in a narrow state

NEAR = 4.0
"""Log units below the best within which another maximum is worth a start."""


@dataclass(eq=False)
class Run:
    """One climb. Its ``height`` is ``-inf`` if a state has collapsed onto one value."""

    first: Estimate
    estimate: Estimate
    height: float = -np.inf
    done: bool = False
    gain: float = np.inf
    """In its last iteration."""


class Search:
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
        search of a short series then tries variations of the best, for as long as that finds better.
        """
        runs = self._race([self._guess(kind) for kind in range(guesses)])
        if thorough and len(runs) > 1 and self.sorts and self.short:
            idle = 0
            for _ in range(_ROUNDS):
                best = runs[0].height
                runs = _near(
                    runs
                    + self._race(
                        [self._vary(runs[i % min(len(runs), 3)].estimate) for i in range(2 * guesses)]
                    )
                )
                idle = idle + 1 if runs[0].height < best + _SAME else 0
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
        found = sorted(
            runs + self._climb(trials, _LONGEST, prune=not self.short), key=lambda run: -run.height
        )
        regular = [run for run in found if run.height > -np.inf and (run in runs or not self._spurious(run))]
        return _near(regular) if regular else runs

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
        transition = shares((guess["transition"] + 0.005) * self.em.mask)
        return guess | {"initial": np.full((1, states), 1 / states), "transition": transition} | self.em.fixed

    def resumed(self, runs: list[Run], iterations: int = _LONGEST) -> list[Run]:
        """The maxima of another search, climbed and ranked on this one's data."""
        return _near(self._climb([Run(run.first, run.estimate) for run in runs], iterations))

    def is_settled(self, run: Run) -> bool:
        """Whether `split_and_merged` is plainly not worth its time."""
        if self.emission.states == 1 or not self.varying or run.height == -np.inf:
            return True
        return self._has_one_score and needs_every_state(self.em, run.estimate, self._one_score)

    def split_and_merged(self, runs: list[Run]) -> list[Run]:
        """Move one state of the best maximum to where it is needed more, for as long as that finds better."""
        if runs[0].height == -np.inf:
            return runs
        for _ in range(2 * self.emission.states):
            best = runs[0]
            scores = [self._one_score] if self._has_one_score else [self._score(), self._score()]
            trials = [Run(guess, guess) for guess in split_merge_guesses(self.em, best.estimate, scores)]
            trials = self._climb([best, *trials], _TRIAL, prune=True)
            trials = self._climb(
                [best, *[run for run in trials if run is not best][:3]], _LONGEST, prune=True
            )
            better = [run for run in trials if run.height > best.height + _SAME and not self._spurious(run)]
            if not better:
                break
            runs = _near([better[0], *runs])
            runs = self._distinct(runs)
        return runs

    def _spurious(self, run: Run) -> bool:
        """Whether a narrow state sits on a few measurements that happen to lie close together."""
        if self.emission.discrete:
            return False
        occupancy = self.em.chain(run.estimate).expected_counts().emission.sum(axis=0)
        sd = run.estimate["sd"].reshape(len(occupancy), -1)
        narrow = (sd < sd[occupancy.argmax()]).any(axis=1)
        return bool((narrow & (occupancy < _FEWEST_MEASUREMENTS * sd.shape[1])).any())

    def _race(self, guesses: list[Estimate]) -> list[Run]:
        """Every guess gets a few iterations, and the better third many; the others only if those collapse."""
        runs = self._climb([Run(guess, guess) for guess in guesses], _TRIAL, prune=not self.short)
        for third in batched(runs, -(-len(guesses) // 3)):
            found = _near(self._climb(list(third), _LONGEST, prune=not self.short))
            if found[0].height > -np.inf:
                return found
        return runs[:1]

    def _vary(self, estimate: Estimate) -> Estimate:
        """Give one state the emissions of another, or of a mixture of two, and new moves in and out."""
        rng, states = self.rng, self.emission.states
        (changed, copied, other), share = rng.integers(states, size=3), rng.random() ** 3
        varied = {name: values.copy() for name, values in estimate.items()}
        for name in self.varying:
            varied[name][changed] = (1 - share) * estimate[name][copied] + share * estimate[name][other]
        [matrix] = varied["transition"]
        matrix[:, changed] = 0.3 * rng.dirichlet(np.full(states, 0.3))
        matrix[changed] = rng.dirichlet(
            np.full(states, 0.3) + 2 * (np.arange(states) == changed) * rng.integers(2)
        )
        initial = rng.dirichlet(np.full(states, 0.3), 1) + 0.01
        chain = {"initial": shares(initial), "transition": shares((matrix[None] + 0.005) * self.em.mask)}
        return varied | chain | self.em.fixed

    def _climb(self, runs: list[Run], iterations: int, prune: bool = False) -> list[Run]:
        """Iterate side by side until the gains are small, dropping any run that has met a better one.

        With ``prune``, a run waits while it is too slow to come near the best, which may yet collapse.
        """
        for iteration in range(iterations):
            least = max(run.height for run in runs) - NEAR if prune else -np.inf
            active = [run for run in runs if not run.done and not run.height + _PATIENCE * run.gain < least]
            if not active:
                break
            for run in active:
                self._advance(run)
            runs.sort(key=lambda run: -run.height)
            if self.varying and len(runs) > 1 and (0 < iteration < _TRIAL or iteration % 10 == 9):
                runs = self._distinct(runs)
        return runs

    def _advance(self, run: Run) -> None:
        total, following = self.em.step(run.estimate, _PSEUDO_COUNT)
        collapsed = self._collapsed(following)
        if collapsed.any() and np.isfinite(total):
            self.collapses.append((following, collapsed))
        if collapsed.any() or not np.isfinite(total):
            run.height, run.estimate, run.done = -np.inf, run.first, True
        else:
            run.gain = total - run.height
            run.done, run.height, run.estimate = run.gain < 1e-3, total, following

    def _collapsed(self, estimate: Estimate) -> NDArray:
        """Which states have shrunk onto one value."""
        if "sd" not in self.varying:
            return np.zeros(self.emission.states, bool)
        return ~(estimate["sd"] > self.least_sd).reshape(self.emission.states, -1).all(axis=1)

    @cached_property
    def least_sd(self) -> NDArray:
        """For each variable, a spread far below the least gap between two of its values."""
        gaps = np.diff(np.sort(self.em.steps.distinct, axis=0), axis=0)
        return 1e-3 * np.min(gaps, axis=0, where=gaps > 0, initial=np.inf)

    def _distinct(self, runs: list[Run]) -> list[Run]:
        """Two runs have met if each state differs between them by little beside its distance from the others."""
        estimates = [run.estimate for run in runs]
        if self.sorts:
            estimates = [relabelled(e, self.emission.order(e[self.varying[0]])) for e in estimates]
        met = np.tri(len(runs), k=-1, dtype=bool)
        for name in (*self.varying, "transition"):
            values = np.array([estimate[name] for estimate in estimates]).reshape(
                len(runs), self.emission.states, -1
            )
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
        return self.emission.name != "categorical" and not self.emission.columns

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
        symbols = self.emission.name == "categorical"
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
        weights = (
            counts + counts.sum(axis=0) * ((0.3 if symbols else 0.003) / states) + symbols * _PSEUDO_COUNT
        )
        moves = np.bincount(path[:-1] * states + path[1:], minlength=states**2).reshape(1, states, states)
        with np.errstate(all="ignore"):
            own = self.emission.estimate(em.steps.distinct, weights.T, em.fixed)
        chain = {"initial": np.full((1, states), 1 / states), "transition": shares((moves + 0.5) * em.mask)}
        return chain | own | em.fixed


def _near(runs: list[Run]) -> list[Run]:
    runs = sorted(runs, key=lambda run: -run.height)
    least = runs[0].height - NEAR
    return runs[:1] + [run for above, run in pairwise(runs) if least < run.height < above.height - _SAME]


def _classes(rng: np.random.Generator, score: NDArray, count: int, kind: int) -> NDArray:
    """Cut scores into ordered classes: by k-means from spread-out centres, or at random quantiles."""
    score = score + 1e-6 * np.ptp(score) * rng.random(len(score))  # breaks ties
    sample = np.sort(np.append(score[:: len(score) // 2000 + 1], [score.min(), score.max()]))
    if kind % 4 == 3:
        cuts = rng.dirichlet(np.full(count, 3.0)).cumsum()[:-1] * len(sample)
        return _ranks(sample[cuts.astype(int)], score)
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
    return _ranks((centres[1:] + centres[:-1]) / 2, score)


def _ranks(cuts: NDArray, score: NDArray) -> NDArray:
    """How many of the sorted ``cuts`` lie below each score."""
    return np.searchsorted(cuts, score) if len(cuts) > 8 else (cuts[:, None] < score).sum(axis=0)
