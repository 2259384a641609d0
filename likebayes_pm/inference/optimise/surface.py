"""The likelihood surface around a fitted maximum: its information, standard errors and flat directions."""

from collections.abc import Sequence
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
from likebayes_pm.inference.laplace.prediction import conditional_variances
from likebayes_pm.inference.laplace.sparsity import TooDenseError
from likebayes_pm.inference.model.simulation import predictive_draws
from likebayes_pm.inference.optimise.curvature import (
    Curvature,
    Quantities,
    Separation,
    changed_by,
    decompose_information,
    delta_method,
    find_separation,
    has_kink,
    jacobian,
)
from likebayes_pm.inference.optimise.multinomial_information import (
    MultinomialInformation,
    multinomial_information,
)
from likebayes_pm.inference.optimise.objective import Objective
from likebayes_pm.inference.optimise.optimiser import (
    MEDIUM,
    Optimum,
    difference_step,
    hessian,
    hessian_with_step,
    reparameterised,
)
from likebayes_pm.inference.optimise.reparameterise_kernels import REAL

MAX_COORDINATES = 4000
"""The information matrix is dense, so standard errors are refused for more parameters than this."""

_ACROSS_KINKS = 2.0  # standard errors
_MIN_SIMULATIONS = 200  # data sets, for the expected information
_LONGEST_AXIS, _HELD_AXIS = 0.3, 0.03  # in square-root coordinates, whose whole range is about 1


def as_rows(arrays: list[NDArray]) -> NDArray:
    """Join arrays of draws into one matrix with a row for each draw."""
    return np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1).astype(float)


def latent_quantity_error(name: str) -> ModelError:
    return ModelError(
        f"{name} depends on a latent variable, which the likelihood integrates out, so it has no confidence "
        'interval or test. Take its prediction interval with method="wald", or its credible interval from sample.'
    )


@dataclass(frozen=True)
class Quantity:
    """A variable or an expression: its labelled estimate, and its entries as a function of points ``x``."""

    estimate: xr.DataArray
    function: Quantities


class LikelihoodSurface:
    """An objective and its maximum, with what follows from them. Each part is computed on first use."""

    def __init__(self, objective: Objective, optimum: Optimum) -> None:
        self.objective, self.optimum = objective, optimum
        self.model = objective.model
        self._function = reparameterised(objective, optimum.reparam)

    @cached_property
    def _local_information(self) -> NDArray:
        if (count := len(self.optimum.interior)) > MAX_COORDINATES:
            raise ModelError(
                f"Standard errors are limited to {MAX_COORDINATES:,} parameters, and this fit has {count:,}. "
                "Use profile intervals, the bootstrap or the posterior."
            )
        # The gradients of a Laplace approximation are costly, so they are differenced on one side only.
        gradient = self._function(self.optimum.u)[1] if self.objective.latent else None
        return hessian(self._function, self.optimum, gradient)

    @cached_property
    def _multinomial(self) -> MultinomialInformation | None:
        """The information in closed form, where the dense matrix would be large and the likelihood allows it."""
        return None if self.optimum.affords_hessian else multinomial_information(self.objective, self.optimum)

    @cached_property
    def has_kink(self) -> bool:
        if self._multinomial is not None:
            return False
        with np.errstate(all="ignore"):
            return has_kink(self._function, self.optimum, self._local_information)

    @cached_property
    def information(self) -> NDArray:
        """The observed information. Around a kink it is averaged over a few standard errors."""
        if self.has_kink:
            return hessian_with_step(self._function, self.optimum, None, _ACROSS_KINKS)
        return self._local_information

    @cached_property
    def curvature(self) -> Curvature:
        with np.errstate(all="ignore"):
            return decompose_information(self.information, self.objective, self.optimum)

    @cached_property
    def separation(self) -> Separation:
        with np.errstate(all="ignore"):
            return find_separation(self.objective, self.optimum, self.curvature)

    @property
    def remaining_gain(self) -> float:
        """What a Newton step along the determined directions would still gain."""
        gradient = self._function(self.optimum.u)[1][self.optimum.interior]
        return float(np.sum((gradient @ self.curvature.root) ** 2) / 2)

    @cached_property
    def axes(self) -> NDArray | None:
        """Directions one standard error long, which make a refit nearby converge in a few steps."""
        optimum = self.optimum
        if len(optimum.u) > MEDIUM:
            return None
        free, curvature = optimum.interior, self.curvature
        axes = _HELD_AXIS * np.eye(len(optimum.u))
        axes[np.ix_(free, free)] = np.hstack(
            [curvature.root, _LONGEST_AXIS * curvature.flat / abs(curvature.flat).max(axis=0, initial=0)]
        )
        # A bounded coordinate has a short range, however little the data say about it.
        longest = abs(axes[optimum.reparam.kinds != REAL]).max(axis=0, initial=0)
        return axes / np.maximum(longest / _LONGEST_AXIS, 1)

    def expected_information(self, at: Optimum) -> NDArray:
        """The mean of the observed information over data simulated at ``at``.

        The score, whose mean is zero, is a control variate. That removes all simulation error in an exponential
        family, where the information is linear in the score, and most of it elsewhere.
        """
        objective, free = self.objective, at.interior
        if objective.kind != "ml" or self.model.potentials or objective.latent:
            raise ModelError(
                "Expected information needs an ML fit of a model that can simulate its data, with no Potential "
                'and no latent variables. Use information="observed" or a likelihood ratio.'
            )
        count = max(_MIN_SIMULATIONS, 5 * len(free))
        data = predictive_draws(
            self.model, objective.layout.constrain(at.x[None]), np.random.default_rng(0), count
        )
        scores, matrices = [], []
        for i in range(count):
            function = reparameterised(
                objective.with_data({name: values[i] for name, values in data.items()}), at.reparam
            )
            scores.append(function(at.u)[1][free])
            matrices.append(hessian(function, at).ravel())
        mean, centred = np.mean(scores, axis=0), np.array(scores) - np.mean(scores, axis=0)
        sizes = np.maximum(centred.std(axis=0), 1e-9 * abs(mean) + 1e-300)
        coefficients = np.linalg.lstsq(centred / sizes, matrices - np.mean(matrices, axis=0), rcond=1e-9)[0]
        return (np.mean(matrices, axis=0) - mean / sizes @ coefficients).reshape(len(free), len(free))

    def curvature_from(self, information: str) -> Curvature:
        if choose("information", information, ("observed", "expected")) == "observed":
            return self.curvature
        with np.errstate(all="ignore"):
            return decompose_information(
                self.expected_information(self.optimum), self.objective, self.optimum
            )

    def _delta_method(self, function: Quantities, information: str) -> NDArray:
        if self._multinomial is not None and information == "observed":
            return self._multinomial.errors(function)
        optimum, curvature = self.optimum, self.curvature_from(information)
        errors = delta_method(function, optimum, curvature.root, difference_step(optimum, self.information))
        if curvature.flat.size:
            derivatives = jacobian(function, optimum)
            along_flat = changed_by(derivatives, curvature.flat).any(axis=1)
            errors[along_flat] = np.nan if self.separation.signs.any() else np.inf
            errors[changed_by(derivatives, self.separation.ridges).any(axis=1)] = np.inf
        return errors

    def errors(self, function: Quantities, information: str = "observed", latent: bool = False) -> NDArray:
        """Standard errors of the entries of ``function``: NaN on a boundary, infinite if undetermined.

        If it depends on ``latent`` variables they are errors of prediction, and it may raise `TooDenseError`.
        """
        optimum, laplace = self.optimum, self.objective.laplace
        if latent and laplace is not None and (mode := laplace.mode(optimum.x)) is not None:
            given, variances = function, conditional_variances(laplace, mode, function)
            errors = self._delta_method(lambda points: given(laplace.follow(mode, points)), information)
            errors, hidden = np.sqrt(errors**2 + variances), self.objective.layout.mask(laplace.latent)

            def function(points: NDArray) -> NDArray:
                return given(np.where(hidden, mode.point[: len(hidden)], points))
        else:
            errors = self._delta_method(function, information)
        if optimum.held.any():  # an entry that moves only with the held coordinates is on the boundary too
            here = function(optimum.x[None])[0]
            freed = np.where(optimum.held, optimum.reparam.near_bound(optimum.u, 0.1), optimum.u)
            change = abs(function(optimum.reparam.unconstrained(freed)[None])[0] - here)
            errors[errors < 1e-6 * change] = np.nan
        return errors

    def _values(self, points: NDArray) -> Point:
        return self.objective.work.with_deterministics(self.objective.layout.constrain(points))

    def standard_errors(self, information: str = "observed") -> xr.Dataset:
        estimates = self._values(self.optimum.x[None])
        arrays = {name: np.full(value.shape[1:], np.nan) for name, value in estimates.items()}

        def fill(names: Sequence[str], latent: bool = False) -> None:
            def function(points: NDArray) -> NDArray:
                values = self._values(points)
                return as_rows([values[name] for name in names])

            try:
                errors = self.errors(function, information, latent) if names else np.zeros(0)
            except TooDenseError:  # only the variable at fault goes without
                for name in names if len(names) > 1 else ():
                    fill([name], latent)
                return
            ends = np.cumsum([arrays[name].size for name in names], dtype=int)
            for name, part in zip(names, np.split(errors, ends), strict=False):
                arrays[name] = part.reshape(arrays[name].shape)

        objective = self.objective
        hidden = [name for name in arrays if objective.hidden and objective.is_hidden(self.model[name])]
        known = (
            {} if self._multinomial is None or information != "observed" else self._multinomial.by_variable()
        )
        fill([name for name in arrays if name not in hidden and name not in known])
        fill([name for name in hidden if objective.is_effect(self.model[name])], latent=True)
        return labelled(self.model, arrays | known)

    def prediction(self, variable: Variable) -> tuple[xr.DataArray, NDArray]:
        """An expression of the latent variables at their mode, and the errors of its entries."""
        quantity = self._quantity(variable, self.objective.with_latent_modes(self.optimum.x))
        try:
            return quantity.estimate, self.errors(quantity.function, latent=True)
        except TooDenseError:
            raise ModelError(
                "This quantity combines too many latent values for its error to be computed. Use sample."
            ) from None

    def flat_directions(self) -> tuple[tuple[str, ...], ...]:
        """Groups of entries that the data determine only in combination, or not at all."""
        if self._multinomial is not None:
            return self._multinomial.undetermined()
        if not self.curvature.flat.size:
            return ()
        layout, x = self.objective.layout, self.optimum.x
        parameters = [name for name in layout.names if name not in self.objective.hidden]

        def entries(points: NDArray) -> NDArray:
            values = layout.constrain(points)
            return as_rows([values[name] for name in parameters])

        derivatives, point = jacobian(entries, self.optimum), layout.point(x)
        names = [
            place(name, index, labels_of(self.model, name))
            for name in parameters
            for index in np.ndindex(np.shape(point[name]))
        ]
        # Where some estimates are infinite, the entries that go along without having to are arbitrary too.
        here, further = entries(np.array([x, x + self.separation.signs * self.objective.units]))
        carried = changed_by(derivatives, self.curvature.flat) & (here == further)[:, None]
        groups: list[set[int]] = []
        for together in np.hstack([changed_by(derivatives, self.separation.ridges), carried]).T:
            members = set(np.flatnonzero(together).tolist())
            overlapping = [group for group in groups if group & members]
            if members:
                groups = [group for group in groups if not group & members] + [members.union(*overlapping)]
        return tuple(tuple(names[i] for i in sorted(group)) for group in sorted(groups, key=min))

    def quantity(self, name: str | Variable) -> Quantity:
        """A variable of the model, by name, or an expression of its parameters."""
        objective, model = self.objective, self.model
        if isinstance(name, str):
            variable = model[choose("name", name, (v.name for v in (*model.free_RVs, *model.deterministics)))]
        elif isinstance(name, Variable) and random_parents(model, [name]):
            variable = name
        else:
            raise InputError(
                f"{name!r} is not a quantity of this model. Give a variable's name, or an expression such as "
                'model["rate"] * model["time"].'
            )
        if objective.is_hidden(variable):
            raise latent_quantity_error(variable.name or "This quantity")
        return self._quantity(variable, self.optimum.x)

    def _quantity(self, variable: Variable, estimate: NDArray) -> Quantity:
        objective, model, space = self.objective, self.model, self.objective.layout.space
        evaluate = objective.work.keep(("quantity", space, variable), lambda: space.function([variable]))

        def function(points: NDArray) -> NDArray:
            return as_rows(evaluate(*objective.layout.split(objective.wrap_angles(points, estimate))))

        [[value]] = evaluate(*objective.layout.split(estimate[None]))
        label = variable.name or "quantity"
        return Quantity(labelled(model, {label: value})[label], function)
