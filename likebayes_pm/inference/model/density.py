"""The one compiled function behind every route: a weighted log density and its gradient.

With weights on the likelihood, the prior and the Jacobian, it is the objective of ML and of MAP, the target
of the sampler, and every tempered density between prior and posterior. Whatever depends on the data alone is
computed once, outside it, so other data needs no new compilation.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.dist_math import check_parameters
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.type import DenseTensorType

from likebayes_pm._backend.graphs import BoundDensity, CompiledDensity
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.flat_graphs import FlatGraph, flatten
from likebayes_pm.core.graphs import current_values, interpret, substitute
from likebayes_pm.core.reuse import reuse
from likebayes_pm.inference.model.simplex import by_kernel
from likebayes_pm.inference.model.space import Layout, NonCentred, Space, Whitened
from likebayes_pm.inference.model.terms import total

_LARGE_CONSTANT = 64  # entries; larger constants become inputs, which keeps them out of the compiled code
_MAX_KEPT_WEIGHTS = 8  # tempering passes through many, and never returns to one


class Weights(NamedTuple):
    """What each part of the log density is multiplied by."""

    likelihood: float
    prior: float
    jacobian: float
    latent: float
    """The density of the variables that the likelihood integrates out."""


POSTERIOR = Weights(1.0, 1.0, 1.0, 1.0)
LIKELIHOOD = Weights(1.0, 0.0, 0.0, 0.0)
MODE = Weights(1.0, 1.0, 0.0, 1.0)


def _data_only(outputs: Sequence[Variable], varying: Sequence[Variable]) -> list[Variable]:
    """The largest parts of the graph that ``varying`` does not enter, in a reproducible order."""
    dependent = set(varying)
    waiting = list(outputs)
    for node in toposort(outputs):
        if dependent.intersection(node.inputs):
            dependent.update(node.outputs)
            waiting += node.inputs
    found: dict[Variable, None] = {}
    for variable in waiting:  # grows while it is read
        if variable in dependent or variable in found:
            continue
        dense = isinstance(variable.type, DenseTensorType)
        if isinstance(variable, Constant):
            if dense and variable.data.size > _LARGE_CONSTANT:
                found[variable] = None
        elif variable.owner is None and not dense:
            raise ModelError(f"Data of type {variable.type} cannot be a pm.Data here. Pass it as a constant.")
        elif variable.owner is None or (
            dense and not isinstance(variable.owner.op, Shape | Shape_i | MakeVector)
        ):
            found[variable] = None
        else:
            waiting += variable.owner.inputs
    return list(found)


def _weigh(weight: Variable, term: Variable) -> Variable:
    """A term with weight 0 may be infinite, as the prior is at a boundary that ML reaches."""
    return pt.switch(pt.eq(weight, 0), 0.0, weight * term)


class _Program:
    """The compiled function of a graph, and the step that computes its data-only inputs."""

    def __init__(
        self, model: pm.Model, parameters: int, inputs: list[Variable], parts: list[Variable]
    ) -> None:
        point, given = inputs[:parameters], inputs[parameters:]
        parts = [pt.as_tensor(part) for part in rewrite_pregrad(parts)]
        fixed = _data_only(parts, point)
        placeholders = [variable.type() for variable in fixed]
        parts = substitute(parts, dict(zip(fixed, placeholders, strict=True)))
        weights = [pt.dscalar(name) for name in Weights._fields]
        value = pt.add(*map(_weigh, weights, parts))
        try:
            gradients = pt.grad(value, point, disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError) as error:
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise ModelError(
                f"This needs the gradient of the model's density, which PyTensor cannot take: {cause}. Write "
                "that part with differentiable operations, or draw with pm.sample and pass the draws to loo."
            ) from error
        output = pt.concatenate([pt.stack([value, parts[0]]), *(gradient.ravel() for gradient in gradients)])
        with model:  # whose check_bounds setting pm.compile reads
            compiled = CompiledDensity(
                [*point, *weights, *placeholders], output.astype("float64"), parameters
            )
        self.__setstate__((compiled, flatten(given, fixed)[0]))

    def __getstate__(self) -> tuple[CompiledDensity, FlatGraph]:
        return self.compiled, self._data_graph

    def __setstate__(self, state: tuple[CompiledDensity, FlatGraph]) -> None:
        self.compiled, self._data_graph = state
        self._given, self._fixed = self._data_graph.variables()
        self._computed = [variable for variable in self._fixed if variable.owner is not None]
        checked = any(isinstance(v.owner_op, CheckParameterValue) for v in ancestors(self._computed))
        self._precompute = interpret(self._given, self._computed, stable=checked) if self._computed else None

    def arrays(self, given: Sequence[NDArray]) -> list[NDArray]:
        """The function's inputs after the point and the weights."""
        values = {variable: variable.data for variable in self._fixed if isinstance(variable, Constant)}
        values |= zip(self._given, given, strict=True)
        if self._precompute is not None:
            values |= zip(self._computed, self._precompute(*given), strict=True)
        return [values[variable] for variable in self._fixed]


class Density:
    """A model's weighted density. Likelihood terms named in ``weighted`` take a weight for each unit."""

    def __init__(
        self,
        space: Space,
        weighted: Mapping[str, Variable],
        latent: Sequence[str],
        unit_shape: Callable[[str], tuple[int, ...]],
    ) -> None:
        self.space, self._weighted, self._unit_shape = space, list(weighted), unit_shape
        terms = space.terms
        unit_weights = {name: pt.tensor(shape=term.type.shape) for name, term in weighted.items()}
        likelihood = [
            _weigh(unit_weights[name], weighted[name]) if name in weighted else term
            for name, term in terms.likelihood.items()
        ]
        express, priors, log_jacobians = by_kernel(space)
        for rv, transform in space.transforms.items():
            if getattr(transform, "counts_in_mode", False):  # node ages, whose own mode is degenerate
                priors[rv.name] = priors[rv.name].sum() + log_jacobians.pop(rv.name).sum()
        prior = [term for name, term in priors.items() if name not in latent]
        jacobians = [jacobian for name, jacobian in log_jacobians.items() if name not in latent]
        latent_terms = []
        for (rv, transform), value in zip(space.transforms.items(), space.inputs, strict=True):
            standard_normal = -(value**2 + np.log(2 * np.pi)) / 2
            if isinstance(transform, Whitened):  # density times Jacobian, without inverting the covariance
                latent_terms.append(standard_normal)
            elif (
                rv.name in latent and isinstance(transform, NonCentred) and isinstance(rv.owner.op, pm.Normal)
            ):
                [scale] = terms.express(rv.owner.inputs[-1:])
                latent_terms.append(check_parameters(standard_normal, scale >= 0, msg="sigma >= 0"))
            elif rv.name in latent:
                latent_terms += [part[rv.name] for part in (priors, log_jacobians) if rv.name in part]
        self.inputs, self.unit_weights = list(space.inputs), list(unit_weights.values())
        self.parts = express([total(group) for group in (likelihood, prior, jacobians, latent_terms)])
        """One for each of the `Weights`, as functions of ``inputs``, the data and ``unit_weights``."""

    def with_graph(self, inputs: list[Variable], parts: list[Variable]) -> "Density":
        """Another function of the same data, compiled in the same way."""
        other = copy(self)
        other.inputs, other.parts = inputs, parts
        vars(other).pop("_compiled", None)
        return other

    @cached_property
    def _compiled(self) -> tuple[_Program, list[Variable]]:
        """The program, and the shared variables that it reads."""
        model = self.space.model
        return reuse(
            ("density", len(self.inputs), model.check_bounds),
            [*self.inputs, *self.space.terms.data.values(), *self.unit_weights],
            self.parts,
            partial(_Program, model, len(self.inputs)),
            stored=True,
        )

    def bind(
        self,
        layout: Layout,
        data: Mapping[str, NDArray] | None = None,
        unit_weights: Mapping[str, NDArray] | None = None,
    ) -> "Target":
        """The density under the model's present data, or with some observed values or weights replaced."""
        terms, data, chosen = self.space.terms, data or {}, unit_weights or {}
        given = [
            data[n] if n in data else current_values([terms.observed[v]])[0] for n, v in terms.data.items()
        ]
        given += [chosen[n] if n in chosen else np.ones(self._unit_shape(n)) for n in self._weighted]
        program, shared = self._compiled
        given += [variable.get_value(borrow=True) for variable in shared]
        return Target(program.compiled, layout, program.arrays(given))


class Target:
    """A density with its data: the thing that optimisers and samplers evaluate."""

    def __init__(self, compiled: CompiledDensity, layout: Layout, arrays: Sequence[NDArray]) -> None:
        self.layout = layout
        self._compiled, self._arrays = compiled, arrays
        self._by_weights: dict[Weights, BoundDensity] = {}

    @property
    def data_size(self) -> int:
        """The number of entries in the longest array of data."""
        return max((np.size(array) for array in self._arrays), default=1)

    def weighted(self, weights: Weights) -> BoundDensity:
        """The density under one choice of weights, as a function of the point."""
        if weights not in self._by_weights:
            if len(self._by_weights) > _MAX_KEPT_WEIGHTS:
                self._by_weights.clear()
            self._by_weights[weights] = self._compiled.bind(
                self.layout.shapes, [*map(np.array, weights), *self._arrays]
            )
        return self._by_weights[weights]

    def evaluate(self, points: NDArray, weights: Weights = POSTERIOR) -> tuple[NDArray, NDArray, NDArray]:
        """For each row of ``points``: the weighted density, the log-likelihood and the density's gradient.

        A value that is undefined comes back as ``-inf``.
        """
        values, gradients = self.weighted(weights)(points)
        values[np.isnan(values)] = -np.inf
        return values[:, 0], values[:, 1], gradients

    def raise_errors(self, point: NDArray) -> None:
        """Evaluate at one point, so that an exception which `evaluate` hides reaches the user."""
        self.weighted(POSTERIOR).raise_errors(point)
