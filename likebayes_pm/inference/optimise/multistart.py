"""The search for the global maximum from many starts, until enough of them agree on it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.protocols import StartingValues
from likebayes_pm.inference.optimise.boundaries import refine
from likebayes_pm.inference.optimise.em import ROUGH_TOLERANCE, Step, run_em
from likebayes_pm.inference.optimise.latent_search import beyond_valleys, first_steps, reflected, within_reach
from likebayes_pm.inference.optimise.objective import Objective
from likebayes_pm.inference.optimise.optimiser import Optimum, lbfgs
from likebayes_pm.inference.optimise.reparameterise import Reparameterisation
from likebayes_pm.inference.optimise.starts import RANDOM_STARTS, Starts, random_starts, starting_points

_SAME_MAXIMUM = 1e-2  # log units
_AGREEING = 5  # starts that must reach the best maximum before a search that found several ends
_ROUNDS = (40, 160, 640)  # the number of starts after each further round
_FEW_DATA, _LATENT_STARTS = 500, 2  # with so few values, a variance may well have two maxima: so many starts
_BUDGET = 2e7  # the number of starts times the cost of a gradient, in array entries


def _rough_optimum(objective: Objective, reparam: Reparameterisation, u: NDArray) -> Optimum:
    u, axes = first_steps(objective, reparam, u)
    return lbfgs(objective, reparam, u, tolerance=ROUGH_TOLERANCE, axes=axes)


class LocalRun:
    """A rough optimisation from ``x``, by EM if there is a ``step``. It is refined only if it is among the best."""

    def __init__(self, objective: Objective, step: Step | None, x: NDArray) -> None:
        self.objective, self.x = objective, x
        self.trace: list[float] = []
        reparam, u = objective.reparam.around(x)
        self.start = reparam, reparam.off_bounds(u)
        if step is None or not np.isfinite(first_value := objective(x)[0]):
            self.rough = _rough_optimum(objective, *self.start)
            if objective.latent and (other := reflected(self.rough, x)) is not None:
                again = _rough_optimum(objective, *reparam.around(other))
                self.rough = max(self.rough, again, key=lambda optimum: optimum.value)
        else:
            run = run_em(step, objective.layout.point(x), max(ROUGH_TOLERANCE, 1e-8 * abs(first_value)))
            reparam, u = reparam.around(objective.layout.vector(run.point))
            value = run.log_likelihood if np.isfinite([run.log_likelihood, *u]).all() else -np.inf
            self.rough = Optimum(reparam, u, value, run.converged, held=np.zeros(len(u), dtype=bool))
            self.trace = run.trace
        self.value = self.rough.value
        """The objective so far. Refining updates it, to infinity if there is no maximum this way."""

    @cached_property
    def refined(self) -> Optimum:
        optimum = refine(self.objective, self.rough, self.start)
        if (
            optimum.unbounded.any() and self.objective.is_probability()
        ):  # it is creeping towards a finite limit
            optimum = replace(optimum, unbounded=np.zeros_like(optimum.unbounded), converged=False)
        self.value = np.inf if optimum.unbounded.any() else optimum.value
        return optimum

    def has_maximum(self) -> bool:
        """Refine this run, and say whether it ends at a finite maximum."""
        if self.rough.value == -np.inf:
            return False
        return bool(np.isfinite(self.refined.value)) and not self.refined.unbounded.any()


class Multistart:
    """Local runs from several starts. Those along which the objective grows without limit are set aside."""

    def __init__(self, objective: Objective, step: Step | None = None) -> None:
        self.objective, self.step = objective, step
        self.runs: list[LocalRun] = []
        self.random = False
        """Whether the starts are random, as neither the user nor a family had any."""

    def add(self, points: Sequence[NDArray]) -> None:
        self.runs += [LocalRun(self.objective, self.step, x) for x in points]

    def _ranked(self) -> list[LocalRun]:
        return sorted(self.runs, key=lambda run: -run.value)

    def best(self) -> LocalRun | None:
        """The best run that has a maximum. Runs are refined in order until one does."""
        return next(filter(LocalRun.has_maximum, self._ranked()), None)

    def maxima(self) -> NDArray:
        """The objective reached from each start that did not run away, best first."""
        return np.array([run.value for run in self._ranked() if run.value < np.inf])

    def runaway(self) -> list[str]:
        """The variables along which the objective grew without limit in some run."""
        optima = [run.refined for run in self.runs if run.value == np.inf]
        names = self.objective.layout.names
        return sorted({names[i] for optimum in optima for i in optimum.reparam.owners[optimum.unbounded]})

    def agreeing(self) -> int:
        """How many starts reached the best maximum."""
        if self.best() is None:
            return 0
        settled = bool(self.objective.latent) and self._count_best() == len(self.runs)
        if (
            self._count_best() < _AGREEING and not settled
        ):  # refine the runners-up, which may have stopped short
            list(islice(filter(LocalRun.has_maximum, self._ranked()), _AGREEING))
            self.best()
        return self._count_best()

    def _count_best(self) -> int:
        maxima = self.maxima()
        return int(np.sum(maxima > maxima[0] - _SAME_MAXIMUM))

    def disagreement(self) -> tuple[int, int] | None:
        """How many of how many random starts reached the best maximum, if they are too few to trust it."""
        count = int(np.isfinite(self.maxima()).sum())
        if not self.random or count < 2:
            return None
        agreeing, needed = self.agreeing(), 3 if count > _ROUNDS[0] else 2
        return (agreeing, count) if agreeing < needed else None


def maximise(objective: Objective, points: Sequence[NDArray]) -> Optimum | None:
    """The highest finite maximum reached from ``points``."""
    search = Multistart(objective)
    with np.errstate(all="ignore"):
        search.add(points)
        best = search.best()
    return None if best is None else best.refined


def search_maxima(
    objective: Objective, step: Step | None, starts: Starts, rng: np.random.Generator
) -> Multistart:
    """Optimise from ``starts``. By default, go on adding random starts for as long as they disagree."""
    model, target, search = objective.model, objective.target, Multistart(objective, step)
    unconditional, max_starts = _affordable_starts(objective)
    points, search.random = starting_points(model, target, starts, rng, RANDOM_STARTS, objective.units)
    if search.random:
        points = within_reach(objective, points, points[0])
    count = unconditional if search.random and starts is None else len(points)
    search.add(points[:count])
    if others := points[count:]:
        if (best := search.best()) is not None:
            # A variance of 0 may be a local maximum only, which no valley in the joint density shows.
            doubtful = int(best.refined.held.any())
            others = others[:doubtful] + beyond_valleys(objective, best.refined.x, others[doubtful:])
        search.add(others[:max_starts])
    if not isinstance(starts, Mapping | Sequence):
        search.add(_family_restarts(search))
    if starts is not None:
        return search
    if search.random:
        if search.agreeing() == len(search.runs):
            return search
    elif search.best() is None and search.runaway():  # all of the family's starts ran away
        max_starts = min(max_starts, _ROUNDS[0])
    else:
        return search
    for count in _ROUNDS:
        if (missing := min(count, max_starts) - len(search.runs)) <= 0:
            break
        more = random_starts(model, target, missing, rng, points[0], objective.units)
        search.add(within_reach(objective, more, points[0]))
        if search.best() is None or search.agreeing() >= _AGREEING:
            break
    return search


def _affordable_starts(objective: Objective) -> tuple[int, int]:
    """How many random starts to make whatever the first ones find, and how many at most."""
    if objective.laplace is None:
        cost = objective.target.data_size + objective.layout.size**2
        return RANDOM_STARTS, max(int(_BUDGET / cost), _ROUNDS[0])
    affordable = int(_BUDGET / objective.laplace.structure.cost)
    small = objective.laplace.structure.evaluation < _FEW_DATA
    return _LATENT_STARTS if small else 1, max(affordable // 2, 2)


def _family_restarts(search: Multistart) -> list[NDArray]:
    """The further starts that the families suggest, given the best point so far."""
    best, layout = max(search.runs, key=lambda run: run.value).rough, search.objective.layout
    if not np.isfinite(best.value):
        return []
    point = layout.point(best.x)
    families = likelihoods(search.objective.model, StartingValues)
    starts = [start for family in families for start in family.restarts(point)]
    return [layout.vector(point | start) for start in starts]
