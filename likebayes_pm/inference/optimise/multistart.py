"""The search for the highest maximum from many starts, until enough of them agree on it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.protocols import StartingValues
from likebayes_pm.inference.optimise.boundaries import refine
from likebayes_pm.inference.optimise.em import Step, run_em
from likebayes_pm.inference.optimise.objective import Problem
from likebayes_pm.inference.optimise.optimiser import Optimum, lbfgs
from likebayes_pm.inference.optimise.starts import BLIND, Starts, random_starts, starting_points

_SAME_MAXIMUM = 1e-2  # log units
_AGREEING = 5  # starts that must reach the best maximum before a search that found several ends
_ROUNDS = (40, 160, 640)  # the number of starts after each further round
_BUDGET = 2e7  # the number of starts times the cost of a gradient, in array entries


class Climb:
    """A rough ascent from ``x``, which is refined only if it is among the best."""

    def __init__(self, problem: Problem, step: Step | None, x: NDArray) -> None:
        self.problem, self.x = problem, x
        self.trace: list[float] = []
        chart, u = problem.chart.around(x)
        self.start = chart, chart.off_bounds(u)
        if step is None or not np.isfinite(first := problem(x)[0]):
            self.rough = lbfgs(problem, *self.start, tolerance=1e-6)
        else:
            tolerance = max(1e-6, 1e-8 * abs(first))
            point, self.trace, converged = run_em(step, problem.layout.point(x), tolerance=tolerance)
            chart, u = chart.around(problem.layout.vector(point))
            nothing = np.zeros(len(u), dtype=bool)
            height = self.trace[-1] if np.isfinite(self.trace[-1]) and np.isfinite(u).all() else -np.inf
            self.rough = Optimum(chart, u, height, converged, nothing, nothing)
        self.height = self.rough.value

    @cached_property
    def refined(self) -> Optimum:
        optimum = refine(self.problem, self.rough, self.start)
        if optimum.unbounded.any() and self.problem.is_probability():  # it is creeping towards a finite limit
            optimum = replace(optimum, unbounded=np.zeros_like(optimum.unbounded), converged=False)
        self.height = np.inf if optimum.unbounded.any() else optimum.value
        return optimum

    def has_maximum(self) -> bool:
        if self.rough.value == -np.inf:
            return False
        return bool(np.isfinite(self.refined.value)) and not self.refined.unbounded.any()


class Search:
    """Climbs from several starts. Those along which the objective grows without limit are set aside."""

    def __init__(self, problem: Problem, step: Step | None = None) -> None:
        self.problem, self.step = problem, step
        self.climbs: list[Climb] = []
        self.blind = False

    def add(self, points: Sequence[NDArray]) -> None:
        self.climbs += [Climb(self.problem, self.step, x) for x in points]

    def _ranked(self) -> list[Climb]:
        return sorted(self.climbs, key=lambda climb: -climb.height)

    def best(self) -> Climb | None:
        return next((climb for climb in self._ranked() if climb.has_maximum()), None)

    def heights(self) -> NDArray:
        """The height reached from each start that did not run away, best first."""
        return np.array([climb.height for climb in self._ranked() if climb.height < np.inf])

    def runaway(self) -> list[str]:
        """The variables along which some climb grew without limit."""
        optima = [climb.refined for climb in self.climbs if climb.height == np.inf]
        return sorted({self.problem.layout.names[i] for o in optima for i in o.chart.owners[o.unbounded]})

    def agreeing(self) -> int:
        """How many starts reached the best maximum. Runners-up are refined if they may have stopped short."""
        if self.best() is None:
            return 0
        if self._count_best() < _AGREEING:
            list(islice(filter(Climb.has_maximum, self._ranked()), _AGREEING))
            self.best()
        return self._count_best()

    def _count_best(self) -> int:
        heights = self.heights()
        return int(np.sum(heights > heights[0] - _SAME_MAXIMUM))

    def disagreement(self) -> tuple[int, int] | None:
        """How many of how many blind starts reached the best maximum, if they are too few to trust it."""
        count = int(np.isfinite(self.heights()).sum())
        if not self.blind or count < 2:
            return None
        agreeing = self.agreeing()
        return (agreeing, count) if agreeing < (3 if count > _ROUNDS[0] else 2) else None


def maximise(problem: Problem, points: Sequence[NDArray]) -> Optimum | None:
    """The highest finite maximum reached from ``points``."""
    search = Search(problem)
    with np.errstate(all="ignore"):
        search.add(points)
        best = search.best()
    return None if best is None else best.refined


def search_maxima(problem: Problem, step: Step | None, starts: Starts, rng: np.random.Generator) -> Search:
    """Climb from ``starts``. By default, go on adding starts for as long as they disagree."""
    model, target, search = problem.work.model, problem.target, Search(problem, step)
    first, most = _affordable_starts(problem)
    points, search.blind = starting_points(model, target, starts, rng, first, problem.units)
    search.add(points)
    if not isinstance(starts, Mapping | Sequence):
        search.add(_family_restarts(search))
    if starts is not None:
        return search
    if search.blind:
        settled = search.agreeing() == len(search.climbs)
    else:
        settled, most = search.best() is not None, min(most, _ROUNDS[0]) if search.runaway() else 0
    for count in _ROUNDS:
        if settled or (missing := min(count, most) - len(search.climbs)) <= 0:
            break
        search.add(random_starts(model, target, missing, rng, points[0], problem.units))
        settled = search.best() is None or search.agreeing() >= _AGREEING
    return search


def _affordable_starts(problem: Problem) -> tuple[int, int]:
    """How many blind starts to make at first, and at most."""
    if problem.laplace is None:
        cost = problem.target.data_size + problem.layout.size**2
        return BLIND, max(int(_BUDGET / cost), _ROUNDS[0])
    affordable = int(_BUDGET / problem.laplace.cost)
    return (1, 1) if affordable < 1 else (int(np.clip(affordable // 10, 2, BLIND)), max(affordable // 2, 4))


def _family_restarts(search: Search) -> list[NDArray]:
    best, layout = max(search.climbs, key=lambda climb: climb.height).rough, search.problem.layout
    if not np.isfinite(best.value):
        return []
    point = layout.point(best.x)
    starts = [
        start
        for found in likelihoods(search.problem.work.model, StartingValues)
        for start in found.restarts(point)
    ]
    return [layout.vector(point | start) for start in starts]
