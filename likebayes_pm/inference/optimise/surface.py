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
from likebayes_pm.core.protocols import Point
from likebayes_pm.inference.model.simulation import predictive_draws
from likebayes_pm.inference.optimise.curvature import (
    Curvature,
    Separation,
    decompose_information,
    delta_method,
    find_separation,
    has_kink,
    jacobian,
    moved,
)
from likebayes_pm.inference.optimise.objective import Problem
from likebayes_pm.inference.optimise.optimiser import (
    SMALL,
    Optimum,
    difference_step,
    differenced,
    hessian,
    reparameterised,
)
from likebayes_pm.inference.optimise.reparameterise_kernels import REAL

MOST_COORDINATES = 4000
"""The information matrix is dense, so standard errors are refused for more parameters than this."""

_ACROSS_KINKS = 2.0  # standard errors


def rows(arrays: list[NDArray]) -> NDArray:
    """Join arrays of draws into one matrix with a row for each draw."""
    return np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1).astype(float)


def latent_quantity(name: str) -> ModelError:
    return ModelError(
        f"{name} depends on a latent variable, which the likelihood integrates out, so it has no confidence "
        "interval or test. Take its credible interval from sample."
    )


@dataclass(frozen=True)
class Quantity:
    """A variable or an expression: its labelled estimate, and its entries as a function of draws."""

    estimate: xr.DataArray
    function: Callable[[NDArray], NDArray]


class LikelihoodSurface:
    def __init__(self, problem: Problem, optimum: Optimum) -> None:
        self.problem, self.optimum = problem, optimum
        self.model = problem.work.model

    @cached_property
    def _local_information(self) -> NDArray:
        if (count := len(self.optimum.interior)) > MOST_COORDINATES:
            raise ModelError(
                f"Standard errors are limited to {MOST_COORDINATES:,} parameters, and this fit has {count:,}. "
                "Use profile intervals, the bootstrap or the posterior."
            )
        return hessian(reparameterised(self.problem, self.optimum.chart), self.optimum)

    @cached_property
    def has_kink(self) -> bool:
        with np.errstate(all="ignore"):
            return has_kink(
                reparameterised(self.problem, self.optimum.chart), self.optimum, self._local_information
            )

    @cached_property
    def information(self) -> NDArray:
        """Minus the Hessian. Around a kink it is averaged over a few standard errors."""
        if self.has_kink:
            return differenced(
                reparameterised(self.problem, self.optimum.chart), self.optimum, None, _ACROSS_KINKS
            )
        return self._local_information

    @cached_property
    def curvature(self) -> Curvature:
        with np.errstate(all="ignore"):
            return decompose_information(self.information, self.problem, self.optimum)

    @cached_property
    def separation(self) -> Separation:
        with np.errstate(all="ignore"):
            return find_separation(self.problem, self.optimum, self.curvature)

    @property
    def remaining_gain(self) -> float:
        """What a Newton step along the determined directions would still gain."""
        optimum = self.optimum
        gradient = reparameterised(self.problem, optimum.chart)(optimum.u)[1][optimum.interior]
        return float(np.sum((gradient @ self.curvature.root) ** 2) / 2)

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
        if problem.kind != "ml" or self.model.potentials or problem.latent:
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
            function = reparameterised(
                problem.on({name: values[i] for name, values in data.items()}), at.chart
            )
            scores.append(function(at.u)[1][free])
            matrices.append(hessian(function, at).ravel())
        mean, centred = np.mean(scores, axis=0), np.array(scores) - np.mean(scores, axis=0)
        sizes = np.maximum(centred.std(axis=0), 1e-9 * abs(mean) + 1e-300)
        slopes = np.linalg.lstsq(centred / sizes, matrices - np.mean(matrices, axis=0), rcond=1e-9)[0]
        return (np.mean(matrices, axis=0) - mean / sizes @ slopes).reshape(len(free), len(free))

    def curvature_from(self, information: str) -> Curvature:
        if choose("information", information, ("observed", "expected")) == "observed":
            return self.curvature
        with np.errstate(all="ignore"):
            return decompose_information(self.expected_information(self.optimum), self.problem, self.optimum)

    def errors(self, function: Callable[[NDArray], NDArray], information: str = "observed") -> NDArray:
        """Standard errors of the entries of ``function``: NaN on a boundary, infinite if undetermined."""
        optimum, curvature = self.optimum, self.curvature_from(information)
        errors = delta_method(function, optimum, curvature.root, difference_step(optimum, self.information))
        if curvature.flat.size:
            slopes = jacobian(function, optimum)
            errors[moved(slopes, curvature.flat).any(axis=1)] = (
                np.nan if self.separation.signs.any() else np.inf
            )
            errors[moved(slopes, self.separation.ridges).any(axis=1)] = np.inf
        if optimum.held.any():
            here = function(optimum.x[None])[0]
            freed = np.where(optimum.held, optimum.chart.near_bound(optimum.u, 0.1), optimum.u)
            change = abs(function(optimum.chart.unconstrained(freed)[None])[0] - here)
            errors[errors < 1e-6 * change] = np.nan
        return errors

    def _values(self, points: NDArray) -> Point:
        return self.problem.work.with_deterministics(self.problem.layout.constrain(points))

    def standard_errors(self, information: str = "observed") -> xr.Dataset:
        estimates = self._values(self.optimum.x[None])
        errors = self.errors(lambda points: rows(list(self._values(points).values())), information)
        parts = np.split(errors, np.cumsum([value.size for value in estimates.values()])[:-1])
        arrays = {
            name: part.reshape(v.shape[1:]) for (name, v), part in zip(estimates.items(), parts, strict=True)
        }
        # For a latent variable this would be the error of its mode alone, which understates the uncertainty.
        for name in arrays if self.problem.hidden else ():
            if self.problem.is_hidden(self.model[name]):
                arrays[name] = np.full_like(arrays[name], np.nan)
        return labelled(self.model, arrays)

    def flat_directions(self) -> tuple[tuple[str, ...], ...]:
        """Groups of entries that the data determine only in combination, or not at all."""
        if not self.curvature.flat.size:
            return ()
        layout, x = self.problem.layout, self.optimum.x
        parameters = [name for name in layout.names if name not in self.problem.hidden]

        def entries(points: NDArray) -> NDArray:
            values = layout.constrain(points)
            return rows([values[name] for name in parameters])

        slopes, point = jacobian(entries, self.optimum), layout.point(x)
        names = [
            place(name, index, labels_of(self.model, name))
            for name in parameters
            for index in np.ndindex(np.shape(point[name]))
        ]
        # Where some estimates are infinite, the entries that go along without having to are arbitrary too.
        here, further = entries(np.array([x, x + self.separation.signs * self.problem.units]))
        carried = moved(slopes, self.curvature.flat) & (here == further)[:, None]
        groups: list[set[int]] = []
        for together in np.hstack([moved(slopes, self.separation.ridges), carried]).T:
            members = set(np.flatnonzero(together).tolist())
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
        if problem.is_hidden(variable):
            raise latent_quantity(variable.name or "This quantity")
        space, estimate = problem.layout.space, self.optimum.x
        evaluate = problem.work.keep(("quantity", space, variable), lambda: space.function([variable]))

        def function(points: NDArray) -> NDArray:
            return rows(evaluate(*problem.layout.split(problem.same_turn(points, estimate))))

        [[value]] = evaluate(*problem.layout.split(estimate[None]))
        label = variable.name or "quantity"
        return Quantity(labelled(model, {label: value})[label], function)
