"""Which free variables are latent (random effects), so that maximum likelihood integrates them out.

A variable is latent if it is imputed, or if many of its entries share a hyperparameter: a parameter that reaches
the data only through their distribution. In a centred hierarchy that is a parameter of their prior.

In a non-centred one it is a scale that multiplies them. In ``tau * z[group]``, ``chol @ z`` or ``sqrt_psd * z``,
a change of the other factor can be undone by changing ``z``, so the data say nothing of it but through the
distribution of ``z``. In ``z[group] * exp(-rate * time)`` it cannot. The graph proposes the products, and a few
evaluations of each tell the two kinds apart.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.transforms import ZeroSumTransform
from pytensor.graph import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot

from likebayes_pm.core.errors import ModelError, listing
from likebayes_pm.core.graphs import interpret, random_parents
from likebayes_pm.core.protocols import Point
from likebayes_pm.inference.model.roles import (
    is_censored,
    is_imputed,
    latent_variables,
    likelihood_potentials,
    role,
)
from likebayes_pm.inference.model.workspace import Workspace

_MULTIPLYING = ps.Mul | ps.TrueDiv
_LINEAR = _MULTIPLYING | ps.Add | ps.Sub | ps.Neg | ps.Switch | ps.Cast | ps.Identity | ps.Second
_TOLERANCE = 1e-6  # relative; a smaller difference is rounding
_SAMPLED_ENTRIES = 50
_MAX_JACOBIAN = 5 * 10**7  # entries of a product's Jacobian


@dataclass(frozen=True)
class Scaling:
    """``product`` is linear in ``effect``, of which it reads so many ``entries``; ``scale`` only rescales it."""

    product: Variable
    effect: Variable
    scale: Variable
    entries: int


def is_location_scale(model: pm.Model, rv: Variable) -> bool:
    """Whether a free variable has a proper prior on the whole real line, or on the vectors that sum to zero."""
    transform = model.rvs_to_transforms[rv]
    unbounded = transform is None or isinstance(transform, ZeroSumTransform)
    return unbounded and not isinstance(rv.owner.op, pm.Flat)


def find_scalings(work: Workspace, outputs: Sequence[Variable]) -> list[Scaling]:
    """The scalings between the free variables and ``outputs``."""
    products = list(_products(work.model, outputs))
    if not products:
        return []
    layout, rng = work.space().layout(), np.random.default_rng(0)
    # Two points near the initial one, at which no factor vanishes by accident.
    here, there = (
        layout.point(layout.centre + rng.uniform(*ends, layout.size)) for ends in [(0.1, 0.2), (0.3, 0.5)]
    )
    with np.errstate(all="ignore"):
        return [
            scaling
            for product, effect in products
            for scaling in _Product(work, product, effect, here, rng).scalings(there)
        ]


def _products(model: pm.Model, outputs: Sequence[Variable]) -> Iterator[tuple[Variable, Variable]]:
    """Each product of random factors, with each variable that it may be linear in."""
    random = set(model.free_RVs)
    linear_in = {rv: {rv} for rv in model.free_RVs if is_location_scale(model, rv)}
    for node in toposort(outputs, blockers=model.basic_RVs):
        factors = [value for value in node.inputs if value in random]
        if not factors or any(output in model.basic_RVs for output in node.outputs):
            continue
        random.update(node.outputs)
        if isinstance(node.op, Elemwise) and not isinstance(node.op.scalar_op, _LINEAR):
            continue
        effects = set().union(*(linear_in.get(factor, ()) for factor in factors))
        for output in node.outputs:
            if isinstance(output, pt.TensorVariable) and output.dtype.startswith("float"):
                linear_in[output] = effects
                if len(factors) > 1 and _multiplies(node):
                    yield from ((output, rv) for rv in model.free_RVs if rv in effects)


def _multiplies(node: Apply) -> bool:
    if isinstance(node.op, Elemwise):
        return isinstance(node.op.scalar_op, _MULTIPLYING)
    return isinstance(node.op, Dot | Blockwise | HasInnerGraph)


def _alike(first: NDArray, second: NDArray) -> bool:
    return bool(np.linalg.norm(first - second) <= _TOLERANCE * np.linalg.norm(first))


class _Product:
    """One product as a function of one variable, the effect, near ``point``."""

    def __init__(
        self, work: Workspace, product: Variable, effect: Variable, point: Point, rng: np.random.Generator
    ) -> None:
        self.model, self.product, self.effect, self.point, self.rng = work.model, product, effect, point, rng
        terms = work.terms
        self._function = work.keep(
            ("product", product),
            lambda: interpret(list(terms.parameters.values()), terms.with_data(terms.express([product]))),
        )
        self.shape = np.shape(point[effect.name])
        self.probe = rng.normal(size=self.shape)

    def _value(self, effect: NDArray, changes: Point) -> NDArray:
        point = self.point | changes | {self.effect.name: effect}
        return self._function(*(point[rv.name] for rv in self.model.free_RVs))[0].ravel()

    def _response(self, effect: NDArray, changes: Point) -> NDArray:
        """What the effect adds to the product, with some of the other variables changed."""
        return self._value(effect, changes) - self._value(np.zeros(self.shape), changes)

    def scalings(self, elsewhere: Point) -> list[Scaling]:
        response = self._response(self.probe, {})
        if not response.any() or not _alike(-2 * response, self._response(-2 * self.probe, {})):
            return []
        others = [rv for rv in random_parents(self.model, [self.product]) if rv.name in self.point]
        others.remove(self.effect)
        moved = {rv: self._response(self.probe, {rv.name: elsewhere[rv.name]}) for rv in others}
        factors = [rv for rv in others if not _alike(response, moved[rv])]
        # An offset fixes the factor's size, as x does in slope * (x - threshold).
        zeros = {
            rv.name: np.zeros_like(self.point[rv.name])
            for rv in others
            if rv not in factors and is_location_scale(self.model, rv)
        }
        if not _alike(response, self._value(self.probe, zeros)):
            return []
        return [
            Scaling(self.product, self.effect, rv, self._entries)
            for rv in factors
            if self._is_proportional(rv, response) or self._can_match(response, moved[rv])
        ]

    def _is_proportional(self, factor: Variable, response: NDArray) -> bool:
        return _alike(2 * response, self._response(self.probe, {factor.name: 2 * self.point[factor.name]}))

    def _can_match(self, response: NDArray, changed: NDArray) -> bool:
        """Whether some value of the effect gives the product that a change of another factor gave."""
        if not np.isfinite(changed).all():
            return False
        projected = response * (response @ changed) / (response @ response)
        if len(changed) <= self._entries or _alike(changed, projected):
            return True
        if len(changed) * self.probe.size > _MAX_JACOBIAN:
            return False
        return _alike(changed, self._jacobian @ np.linalg.lstsq(self._jacobian, changed)[0])

    def _derivative(self, entry: int) -> NDArray:
        return self._response(1.0 * (np.arange(self.probe.size) == entry).reshape(self.shape), {})

    @cached_property
    def _jacobian(self) -> NDArray:
        jacobian = np.column_stack([self._derivative(entry) for entry in range(self.probe.size)])
        return jacobian / np.maximum(abs(jacobian).max(axis=0), 1e-300)

    @cached_property
    def _entries(self) -> int:
        """About how many entries of the effect the product reads."""
        sample = self.rng.permutation(self.probe.size)[:_SAMPLED_ENTRIES]
        return round(self.probe.size * np.mean([self._derivative(entry).any() for entry in sample]))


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
        if scalings := [scaling for scaling in self.scalings if scaling.effect is rv]:
            return self._non_centred_is_latent(rv, scalings)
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
        if any(verdicts):
            return True
        return None if None in verdicts else False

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
