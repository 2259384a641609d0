"""Which free variables are latent, so that maximum likelihood integrates them out.

A variable is latent if it is imputed, or if many of its entries share a hyperparameter: a parameter that reaches
the data only through their distribution. In a centred hierarchy that is a parameter of their prior. In a
non-centred one it is a scale that multiplies them, which `scalings` finds.
"""

from collections.abc import Sequence
from math import prod

from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from likebayes_pm.core.errors import ModelError, listing
from likebayes_pm.core.graphs import random_parents
from likebayes_pm.inference.roles import (
    is_censored,
    is_imputed,
    latent_variables,
    likelihood_potentials,
    role,
)
from likebayes_pm.inference.scalings import Scaling, find_scalings, is_location_scale
from likebayes_pm.inference.workspace import Workspace

_MIN_SCALAR_EFFECTS = 3  # fewer scalars than this under one scale are coefficients, as in gain * (a + b * x)


def find_latent(work: Workspace) -> tuple[str, ...]:
    """The names of the latent variables, declared or not. Raises if the model leaves a role open."""
    model = work.model
    work.require_continuous()
    hierarchy = _Hierarchy(work)
    verdicts = {rv: hierarchy.is_latent(rv) for rv in hierarchy.reached if role(model, rv) is None}
    if names := [rv.name for rv, verdict in verdicts.items() if verdict is None]:
        raise ModelError(
            f"The model does not show whether {listing(names)} is a latent level of a hierarchy or a parameter. "
            f"To integrate it out, call lb.declare(model, likelihood={names}); to estimate it freely, "
            f"lb.declare(model, prior={names})."
        )
    found = [rv for rv, verdict in verdicts.items() if verdict]
    for term in model.potentials:
        touched = [rv.name for rv in random_parents(model, [term]) if rv in found]
        if touched and role(model, term) == "prior":
            raise ModelError(
                f"The Potential {term.name!r} is declared a prior, but acts on the latent variable "
                f"{listing(touched)}, whose distribution is part of the likelihood. Call "
                f"lb.declare(model, likelihood={term.name!r}), or to estimate that variable freely, "
                f"lb.declare(model, prior={touched})."
            )
    latent = {*found, *latent_variables(model)}
    return tuple(rv.name for rv in model.free_RVs if rv in latent)


class _Hierarchy:
    """How the free variables of a model reach its likelihood."""

    def __init__(self, work: Workspace) -> None:
        self.work, self.model = work, work.model
        model = work.model
        self.likelihood_inputs = [*likelihood_potentials(model), *_inputs(model.observed_RVs)]
        dropped = [rv for rv in model.free_RVs if role(model, rv) == "prior"]
        censored = [rv for rv in model.free_RVs if is_censored(model, rv)]
        roots = [*self.likelihood_inputs, *latent_variables(model), *censored]
        above = set(ancestors(roots, blockers=[*dropped, *model.observed_RVs]))
        self.reached = [rv for rv in model.free_RVs if rv in above]
        self.all_inputs = [*self.likelihood_inputs, *_inputs([r for r in self.reached if r not in dropped])]
        self.scalings = find_scalings(work, self.all_inputs)

    def is_latent(self, rv: Variable) -> bool | None:
        """None if the model leaves it open."""
        if is_imputed(self.model, rv) or is_censored(self.model, rv):
            return True
        if parents := self._parents(rv):
            return self._centred_is_latent(rv, parents)
        scalings = [scaling for scaling in self.scalings if scaling.effect is rv]
        return bool(scalings) and self._non_centred_is_latent(rv, scalings)

    def _centred_is_latent(self, rv: Variable, parents: list[Variable]) -> bool | None:
        hyperparameters = [parent for parent in parents if self._is_hyperparameter(parent)]
        for parent in hyperparameters:
            children = [child for child in self.reached if parent in self._parents(child)]
            if sum(map(self._size, children)) > self._size(parent):
                return True
        if hyperparameters:
            return None
        if any(scaling.effect is rv for scaling in self.scalings):
            return self._non_centred_is_latent(rv, [s for s in self.scalings if s.effect is rv])
        in_spread = random_parents(self.model, rv.owner.inputs[-1:])
        return self._under_shared_parameters(rv, [parent for parent in parents if parent in in_spread])

    def _non_centred_is_latent(self, rv: Variable, scalings: list[Scaling]) -> bool | None:
        scales = list(dict.fromkeys(scaling.scale for scaling in scalings))
        hyperparameters = [scale for scale in scales if self._is_hyperparameter(scale)]
        if self._reaches(rv, self.all_inputs, avoiding=scalings):
            # It also acts unscaled, so the data fix its scale: a coefficient, unless each row has its own.
            rows = {self.work.unit_shape(name)[:1] for name in self.work.likelihood_names}
            per_row = self.work.shape(rv.name)[:1] in rows
            return bool(hyperparameters) and per_row and self._size(rv) >= _MIN_SCALAR_EFFECTS
        if not hyperparameters:
            return self._under_shared_parameters(rv, scales)
        verdicts = [self._pools(scale, rv) for scale in hyperparameters]
        return True if any(verdicts) else None if None in verdicts else False

    def _pools(self, scale: Variable, rv: Variable) -> bool | None:
        """Whether ``scale`` is common to enough entries of ``rv``, or of scalars like it, to be their spread."""
        under = [scaling for scaling in self.scalings if scaling.scale is scale]
        if self._size(rv) == 1:
            effects = {scaling.effect for scaling in under}
            scalars = all(self._size(effect) == 1 for effect in effects)
            return scalars and len(effects) >= _MIN_SCALAR_EFFECTS * self._size(scale)
        entries = min(self._size(rv), sum(scaling.entries for scaling in under if scaling.effect is rv))
        if is_location_scale(self.model, scale) and 1 < self._size(scale) < entries < 2 * self._size(scale):
            return None  # scores times loadings, in like numbers: either could be the latent side
        return entries > self._size(scale)

    def _under_shared_parameters(self, rv: Variable, parameters: list[Variable]) -> bool | None:
        """The verdict on a variable whose spread depends only on parameters that the data see directly.

        One such parameter makes a conditional prior, as when coefficients are measured in residual standard
        deviations. Two may as well split a variance, as a heritability does.
        """
        is_open = len(parameters) > 1 and self._size(rv) > 1 and is_location_scale(self.model, rv)
        return None if is_open else False

    def _is_hyperparameter(self, rv: Variable) -> bool:
        as_scale = [scaling for scaling in self.scalings if scaling.scale is rv]
        return not self._reaches(rv, self.likelihood_inputs, avoiding=as_scale)

    def _reaches(self, rv: Variable, outputs: list[Variable], avoiding: list[Scaling]) -> bool:
        blockers = [*self.model.basic_RVs, *(scaling.product for scaling in avoiding)]
        return rv in set(ancestors(outputs, blockers=blockers))

    def _parents(self, rv: Variable) -> list[Variable]:
        return [p for p in random_parents(self.model, rv.owner.inputs) if p in self.model.free_RVs]

    def _size(self, rv: Variable) -> int:
        return prod(self.work.shape(rv.name))


def _inputs(rvs: Sequence[Variable]) -> list[Variable]:
    return [value for rv in rvs for value in rv.owner.inputs]
