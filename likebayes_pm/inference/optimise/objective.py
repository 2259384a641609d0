"""The objective of a fit: the likelihood or the posterior density, with any latent variables integrated out."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.graphs import interpret, random_parents
from likebayes_pm.inference.laplace.approximation import Laplace, Mode, no_smooth_mode
from likebayes_pm.inference.laplace.predictors import SplitDensity, SplitTarget
from likebayes_pm.inference.model.circular import circular_parameters
from likebayes_pm.inference.model.corrections import icar_defect
from likebayes_pm.inference.model.density import LIKELIHOOD, MODE, Density
from likebayes_pm.inference.model.limiting_densities import log_gammas
from likebayes_pm.inference.model.roles import latent_variables, predictions
from likebayes_pm.inference.model.space import funnels
from likebayes_pm.inference.model.workspace import Workspace
from likebayes_pm.inference.optimise.optimiser import MEDIUM
from likebayes_pm.inference.optimise.reparameterise import Reparameterisation
from likebayes_pm.inference.optimise.reparameterise_kernels import REAL

_MARGINAL = LIKELIHOOD._replace(latent=1.0)
_ORDINARY_SCALE = 30.0  # a natural scale within this factor of 1 needs no rescaling


def _require_integrable(model: pm.Model, latent: Sequence[str]) -> None:
    for name in latent:
        if defect := icar_defect(model[name]):
            raise ModelError(f"{name!r} cannot be integrated out. {defect}")
    for rv in model.basic_RVs:
        if latent and isinstance(rv.owner.op, pm.Laplace | pm.AsymmetricLaplace):  # densities with a kink
            involved = (rv, *random_parents(model, rv.owner.inputs))
            if names := [variable.name for variable in involved if variable.name in latent]:
                raise no_smooth_mode(names)


class Objective:
    """What ``fit_ml`` (``kind="ml"``) or ``fit_map`` maximises, under the model's present data.

    Called with a point ``x`` on PyMC's unconstrained scale, it gives the value and the gradient.
    It integrates out the variables named in ``latent``, besides those that are declared so.
    """

    def __init__(self, work: Workspace, kind: str, latent: Collection[str] = ()) -> None:
        model = work.model
        self.work, self.model, self.kind = work, model, kind
        work.require_continuous()
        predicted = [rv.name for rv in predictions(model)] if kind == "ml" else []
        declared = latent_variables(model)
        self.latent = tuple(
            rv.name
            for rv in model.free_RVs
            if (rv in declared or rv.name in latent) and rv.name not in predicted
        )
        _require_integrable(model, self.latent)
        self.hidden = (*self.latent, *predicted)
        """The free variables that are not parameters."""
        self.circles = {
            name: circle
            for name, circle in circular_parameters(work).items()
            if name not in self.hidden
            and (kind == "ml" or model.rvs_to_transforms[model[name]].name == "circular")
        }
        """The circular parameters, which the optimiser lets range over the whole line."""
        self._non_centred = bool(self.latent and funnels(model))
        self.layout = work.space(self._non_centred, tuple(self.circles), self.latent).layout()
        self.target = self._density().bind(self.layout)
        self.weights = _MARGINAL if kind == "ml" else MODE
        self.reparam = Reparameterisation(self.layout, skip=self.hidden)
        scales = self._natural_scales()
        unusual = abs(np.log(scales)) > np.log(_ORDINARY_SCALE)
        self.units = np.where(unusual, 2 ** np.log2(scales).round(), 1.0)
        """What counts as a step of 1 in each unconstrained coordinate. Powers of 2, which round nothing."""
        self.reparam.set_units(self.units)
        self.laplace: Laplace | None = None
        if isinstance(self.target, SplitTarget):
            self.laplace = Laplace(self.target, self.weights, list(self.latent), scales)

    def _density(self, weighted: Sequence[str] = ()) -> Density | SplitDensity:
        # A prior is zero outside its range, so the posterior density keeps the transform that wraps an angle.
        unwrapped = tuple(self.circles) if self.kind == "ml" else ()
        density = self.work.density(weighted, self._non_centred, self.latent, unwrapped)
        if not self.latent:
            return density
        return self.work.keep(("split", density), lambda: SplitDensity(density, self.layout, self.latent))

    def _natural_scales(self) -> NDArray:
        """For each real parameter, about the change that one observation could detect, and 1 for the others.

        It comes from the curvature at the initial point, so it follows the units of data and covariates.
        """
        x, scales = self.layout.centre, np.ones(self.layout.size)
        real = self.reparam.positions[self.reparam.kinds == REAL]
        if not 0 < len(real) <= MEDIUM:
            return scales
        base, steps = self.target.evaluate(x[None], self.weights)[2][0, real], np.full(len(real), 1e-3)
        with np.errstate(all="ignore"):
            for _ in range(8):  # aim at steps of a tenth of a standard error
                points = np.tile(x, (len(real), 1))
                points[np.arange(len(real)), real] += steps
                gradients = self.target.evaluate(points, self.weights)[2][np.arange(len(real)), real]
                sizes = np.nan_to_num(np.sqrt(abs(gradients - base) * steps), nan=np.inf)
                if (found := (sizes > 1e-3) & (sizes < 1)).all():
                    break
                steps = np.where(found, steps, steps * np.clip(0.1 / sizes, 1e-4, 1e4))
            observations = max(self.target.data_size / len(self.reparam.kinds), 1)
            scales[real] = np.where(found, steps / sizes * np.sqrt(observations), 1.0)
        return scales

    def with_data(
        self, data: Mapping[str, NDArray], unit_weights: Mapping[str, NDArray] | None = None
    ) -> "Objective":
        """The same objective with some observed values, or the weights of some units, replaced."""
        other = copy(self)
        other.target = self._density(list(unit_weights or ())).bind(self.layout, data, unit_weights)
        if self.laplace is not None and isinstance(other.target, SplitTarget):
            other.laplace = self.laplace.of(other.target, self.weights)
        return other

    def __call__(self, x: NDArray) -> tuple[float, NDArray]:
        if self.laplace is not None:
            return self.laplace(x)
        values, _, gradients = self.target.evaluate(x[None], self.weights)
        return values[0], gradients[0]

    def is_probability(self) -> bool:
        """Whether this is the likelihood of discrete data, which cannot exceed 1."""
        continuous = any(rv.dtype.startswith("float") for rv in self.model.observed_RVs)
        return self.kind == "ml" and not self.model.potentials and not continuous

    def log_likelihood(self, x: NDArray) -> float:
        if self.laplace is None:
            return float(self.target.evaluate(x[None], self.weights)[1][0])
        mode = self.laplace.of(self.laplace.joint.target, _MARGINAL).mode(x)
        return -np.inf if mode is None else mode.integral

    def rounding_error(self, x: NDArray) -> float:
        """About what the objective loses at ``x`` where large log gamma functions cancel."""
        terms = self.work.terms
        parts = log_gammas([*terms.likelihood.values(), *(terms.prior[name] for name in self.latent)])
        if not parts:
            return 0.0
        evaluate = self.work.keep(
            ("log gammas", self.latent),
            lambda: interpret(list(terms.parameters.values()), terms.with_data(parts)),
        )
        point = self.layout.point(x)
        with np.errstate(all="ignore"):
            values = evaluate(*(point[name] for name in terms.parameters))
        return float(sum(np.nansum(np.spacing(abs(value))) for value in values))

    def mode(self, x: NDArray) -> Mode | None:
        """The mode of the latent variables given the parameters in ``x``, if there are any and they have one."""
        return None if self.laplace is None else self.laplace.mode(x)

    def with_latent_modes(self, x: NDArray) -> NDArray:
        """``x`` with any latent variables at their conditional mode."""
        return x if (mode := self.mode(x)) is None else mode.point[: len(x)]

    def is_hidden(self, variable: Variable) -> bool:
        """Whether a variable or expression depends on a free variable that is not a parameter."""
        return any(rv.name in self.hidden for rv in random_parents(self.model, [variable]))

    def is_effect(self, variable: Variable) -> bool:
        """Whether a variable or expression depends on latent variables, and otherwise on parameters alone."""
        hidden = {rv.name for rv in random_parents(self.model, [variable])}.intersection(self.hidden)
        return bool(hidden) and hidden <= set(self.latent)

    def wrap_angles(self, points: NDArray, centre: NDArray | None = None) -> NDArray:
        """``points`` with each circular parameter within half a turn of ``centre``, or else within its range."""
        points = points.copy() if self.circles else points
        for name, circle in self.circles.items():
            own = self.layout.mask([name])
            middle = circle.lower + circle.period / 2 if centre is None else centre[own]
            points[..., own] -= circle.period * np.round((points[..., own] - middle) / circle.period)
        return points
