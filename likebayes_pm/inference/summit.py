"""The neighbourhood of a fitted maximum: its curvature, and quantities as functions of the parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import place
from likebayes_pm.core.draws import labelled, labels_of
from likebayes_pm.core.errors import InputError, ModelError, choose
from likebayes_pm.core.graphs import random_parents
from likebayes_pm.inference.chart_kernels import REAL
from likebayes_pm.inference.information import Curvature, decompose, jacobian
from likebayes_pm.inference.optimiser import SMALL, Optimum, hessian, in_chart
from likebayes_pm.inference.problem import Problem
from likebayes_pm.inference.simulation import predictive_draws

MOST_COORDINATES = 4000
"""The information matrix is dense, so standard errors are refused for more parameters than this."""


def rows(arrays: list[NDArray]) -> NDArray:
    """Join arrays of draws into one matrix with a row for each draw."""
    return np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1).astype(float)


@dataclass(frozen=True)
class Quantity:
    """A variable or an expression: its labelled estimate, and its entries as a function of draws."""

    estimate: xr.DataArray
    function: Callable[[NDArray], NDArray]


class Summit:
    def __init__(self, problem: Problem, optimum: Optimum) -> None:
        self.problem, self.optimum = problem, optimum
        self.model = problem.work.model

    @cached_property
    def information(self) -> NDArray:
        if (count := len(self.optimum.interior)) > MOST_COORDINATES:
            raise ModelError(
                f"Standard errors are limited to {MOST_COORDINATES:,} parameters, and this fit has {count:,}. "
                "Use profile intervals, the bootstrap or the posterior."
            )
        return hessian(in_chart(self.problem, self.optimum.chart), self.optimum)

    @cached_property
    def curvature(self) -> Curvature:
        with np.errstate(all="ignore"):
            return decompose(self.information, self.problem, self.optimum)

    @cached_property
    def axes(self) -> NDArray | None:
        """Directions one standard error long, which make a refit nearby converge in a few steps."""
        optimum = self.optimum
        if len(optimum.u) > 10 * SMALL:
            return None
        free, curvature = optimum.interior, self.curvature
        axes = 0.03 * np.eye(len(optimum.u))
        axes[np.ix_(free, free)] = np.hstack(
            [curvature.root, 0.3 * curvature.flat / abs(curvature.flat).max(axis=0, initial=0)]
        )
        # A bounded coordinate has a short range, however little the data say about it.
        longest = abs(axes[optimum.chart.kinds != REAL]).max(axis=0, initial=0)
        return axes / np.maximum(longest / 0.3, 1)

    def expected_information(self, at: Optimum) -> NDArray:
        """The mean of the observed information over data simulated at ``at``.

        The score, whose mean is zero, is a control variate. That removes all simulation error in an exponential
        family, where the information is linear in the score, and most of it elsewhere.
        """
        problem, free = self.problem, at.interior
        if problem.kind != "ml" or self.model.potentials or len(problem.chart.kinds) < problem.layout.size:
            raise ModelError(
                "Expected information needs an ML fit of a model that can simulate its data, with no Potential "
                'and no latent variables. Use information="observed" or a likelihood ratio.'
            )
        count = max(200, 5 * len(free))
        data = predictive_draws(
            self.model, problem.layout.constrain(at.x[None]), np.random.default_rng(0), count
        )
        scores, matrices = [], []
        for i in range(count):
            function = in_chart(problem.on({name: values[i] for name, values in data.items()}), at.chart)
            scores.append(function(at.u)[1][free])
            matrices.append(hessian(function, at).ravel())
        mean, centred = np.mean(scores, axis=0), np.array(scores) - np.mean(scores, axis=0)
        sizes = np.maximum(centred.std(axis=0), 1e-9 * abs(mean) + 1e-300)
        slopes = np.linalg.lstsq(centred / sizes, matrices - np.mean(matrices, axis=0), rcond=1e-9)[0]
        return (np.mean(matrices, axis=0) - mean / sizes @ slopes).reshape(len(free), len(free))

    def curvature_from(self, information: str) -> Curvature:
        if choose("information", information, ("observed", "expected")) == "observed":
            return self.curvature
        return decompose(self.expected_information(self.optimum), self.problem, self.optimum)

    def errors(self, function: Callable[[NDArray], NDArray], information: str = "observed") -> NDArray:
        """Standard errors of the entries of ``function``; NaN for one that is pinned to a boundary."""
        optimum = self.optimum
        errors = self.curvature_from(information).standard_errors(jacobian(function, optimum))
        if optimum.held.any():
            here = function(optimum.x[None])[0]
            freed = np.where(optimum.held, optimum.chart.near_bound(optimum.u, 0.1), optimum.u)
            moved = abs(function(optimum.chart.unconstrained(freed)[None])[0] - here)
            errors[errors < 1e-6 * moved] = np.nan
        return errors

    def standard_errors(self, information: str = "observed") -> xr.Dataset:
        estimates = self.problem.values(self.optimum.x[None])
        errors = self.errors(lambda points: rows(list(self.problem.values(points).values())), information)
        parts = np.split(errors, np.cumsum([value.size for value in estimates.values()])[:-1])
        arrays = {
            name: part.reshape(v.shape[1:]) for (name, v), part in zip(estimates.items(), parts, strict=True)
        }
        # For a latent variable this would be the error of its mode alone, which understates the uncertainty.
        charted = {self.problem.layout.names[owner] for owner in self.optimum.chart.owners}
        for name in set(self.problem.layout.names) - charted:
            arrays[name] = np.full_like(arrays[name], np.nan)
        return labelled(self.model, arrays)

    def flat_directions(self) -> tuple[tuple[str, ...], ...]:
        """Groups of entries that the data determine only in combination, or not at all."""
        if not self.curvature.flat.size:
            return ()
        layout = self.problem.layout
        slopes = jacobian(lambda points: rows(list(layout.constrain(points).values())), self.optimum)
        names = [
            place(name, index, labels_of(self.model, name))
            for name, value in layout.point(self.optimum.x).items()
            for index in np.ndindex(np.shape(value))
        ]
        groups: list[set[int]] = []
        for moved in self.curvature.moved(slopes).T:
            members = set(np.flatnonzero(moved).tolist())
            groups = [g for g in groups if not g & members] + [
                members.union(*(g for g in groups if g & members))
            ]
        return tuple(
            tuple(names[i] for i in sorted(group)) for group in sorted(filter(None, groups), key=min)
        )

    def quantity(self, name: str | Variable) -> Quantity:
        problem, model = self.problem, self.model
        if isinstance(name, str):
            variable = model[choose("name", name, (v.name for v in (*model.free_RVs, *model.deterministics)))]
        elif isinstance(name, Variable) and random_parents(model, [name]):
            variable = name
        else:
            raise InputError(
                f"{name!r} is not a quantity of this model. Give a variable's name, or an expression such as "
                'model["rate"] * model["time"].'
            )
        space = problem.layout.space
        evaluate = problem.work.keep(("quantity", space, variable), lambda: space.function([variable]))

        def function(points: NDArray) -> NDArray:
            return rows(evaluate(*problem.layout.split(problem.complete(points))))

        [[value]] = evaluate(*problem.layout.split(problem.complete(self.optimum.x[None])))
        label = variable.name or "quantity"
        return Quantity(labelled(model, {label: value})[label], function)
