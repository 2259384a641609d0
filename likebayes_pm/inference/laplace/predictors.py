r"""A joint density, split at its linear predictors.

The predictors :math:`\eta` are the largest parts of the graph that are affine in the latent variables :math:`z`,
such as ``X @ beta + sd * z[group]``. With them as further arguments, the density :math:`f(x)` is
:math:`g(x, \eta(x))`. The Hessian of :math:`g` is then usually diagonal, however the effects are crossed, and one
difference of its gradient gives all of it.

Any choice of predictors gives the same answer. A model with none is differenced in :math:`z` alone.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.sparse import math as sparse_math
from pytensor.tensor import basic, subtensor
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from likebayes_pm.core.graphs import interpret, substitute
from likebayes_pm.inference.model.density import LIKELIHOOD, POSTERIOR, Density, Target, Weights
from likebayes_pm.inference.model.space import Layout
from likebayes_pm.inference.model.terms import total

_ENTRYWISE = Elemwise | DimShuffle | SpecifyShape | ViewOp
_ADDING = (
    ps.Add
    | ps.Sub
    | ps.Neg
    | ps.Identity
    | ps.Second
    | ps.Switch
    | DimShuffle
    | SpecifyShape
    | ViewOp
    | Reshape
    | Sum
    | basic.Alloc
    | basic.Join
    | basic.MakeVector
    | subtensor.Subtensor
    | subtensor.IncSubtensor
    | subtensor.AdvancedSubtensor
    | subtensor.AdvancedIncSubtensor
)
_MULTIPLYING = ps.Mul | Dot | Einsum | sparse_math.StructuredDot | sparse_math.Dot
_MAX_TERMS = (
    32  # latent values in a typical entry of a predictor; with more, its Jacobian costs more than it saves
)
_DENSITY_PROBES = 8


def _is_affine(node: Apply, latent_inputs: Sequence[int]) -> bool:
    """Whether a node is affine in the inputs at these positions, all together."""
    op = getattr(node.op, "core_op", node.op)
    op = op.scalar_op if isinstance(op, Elemwise) else op
    if len(node.outputs) > 1 or getattr(node.out.type, "dtype", None) != "float64":
        return False
    if isinstance(op, ps.Switch) and 0 in latent_inputs:
        return False
    if isinstance(op, ps.TrueDiv):
        return list(latent_inputs) == [0]
    if isinstance(op, CumOp):
        return op.mode == "add"
    return isinstance(op, _ADDING) or (isinstance(op, _MULTIPLYING) and len(latent_inputs) == 1)


def affine_parts(
    outputs: Sequence[Variable], latent: Collection[Variable], opaque: Collection[Variable]
) -> list[Variable]:
    """The variables that are affine in ``latent``, and free of ``opaque``, and that something else is not.

    One that is merely computed entry by entry from another of them, or from a latent variable, is left out.
    """
    nodes = [node for node in toposort(outputs) if not isinstance(node.op, Shape | Shape_i)]
    affine, dependent, ends = set(latent), {*latent, *opaque}, set()
    for node in nodes:
        if positions := [i for i, value in enumerate(node.inputs) if value in dependent]:
            dependent.update(node.outputs)
            if all(node.inputs[i] in affine for i in positions) and _is_affine(node, positions):
                affine.add(node.out)
            else:
                ends.update(affine.intersection(node.inputs))
    origins, found = {variable: variable for variable in latent}, []
    for node in (node for node in nodes if node.outputs[0] in affine):
        sources = {origins.get(value) for value in node.inputs if value in affine}
        if isinstance(node.op, _ENTRYWISE) and len(sources) == 1 and None not in sources:
            origins[node.out] = sources.pop()
        elif node.out in ends:
            origins[node.out] = node.out
            found.append(node.out)
    return found


class SplitDensity:
    """A `Density` as two compiled functions: the predictors, and the density given them."""

    def __init__(self, density: Density, layout: Layout, latent: Collection[str]) -> None:
        space = density.space
        effects = [value for name, value in zip(layout.names, space.inputs, strict=True) if name in latent]
        candidates = affine_parts(density.parts, effects, density.unit_weights)
        self._candidates = interpret(space.inputs, space.terms.with_data(candidates))
        self._kept = self._are_sparse(layout, layout.mask(latent))
        predictors = [variable for variable, kept in zip(candidates, self._kept, strict=True) if kept]
        arguments = [variable.type() for variable in predictors]
        inputs = [*space.inputs, *arguments]
        self._given = density.with_graph(
            inputs, substitute(density.parts, dict(zip(predictors, arguments, strict=True)))
        )
        # The gradient of this sum is the predictors' pullback in x, followed by the predictors themselves.
        weighted = total([weight * variable for weight, variable in zip(arguments, predictors, strict=True)])
        self._predictors = density.with_graph(inputs, [weighted, *[pt.zeros(())] * 3]) if predictors else None

    def _values(self, layout: Layout, x: NDArray) -> list[NDArray]:
        return [np.array(value) for value in self._candidates(*(part[0] for part in layout.split(x[None])))]

    def _are_sparse(self, layout: Layout, latent: NDArray) -> list[bool]:
        """Whether each candidate has few terms, by how much of it changes when a few latent values move."""
        rng = np.random.default_rng(0)
        x = layout.centre + rng.uniform(0.1, 0.3, layout.size)
        moves = latent * (rng.random((_DENSITY_PROBES, layout.size)) < 1 / _MAX_TERMS)
        base, *moved = (self._values(layout, point) for point in (x, *(x + moves)))
        return [
            value.size > 0 and np.mean([other[i] != value for other in moved]) < 1 - np.exp(-1)
            for i, value in enumerate(base)
        ]

    def bind(
        self,
        layout: Layout,
        data: Mapping[str, NDArray] | None = None,
        unit_weights: Mapping[str, NDArray] | None = None,
    ) -> "SplitTarget":
        """As `Density.bind`."""
        centre = [part[0] for part in layout.split(layout.centre[None])]
        if self._predictors is None:
            return SplitTarget(layout, self._given.bind(layout, data, unit_weights), None)
        values = [
            value for value, kept in zip(self._values(layout, layout.centre), self._kept, strict=True) if kept
        ]
        extended = Layout(layout.space, [*centre, *values])
        given, predictors = (
            part.bind(extended, data, unit_weights) for part in (self._given, self._predictors)
        )
        return SplitTarget(layout, given, predictors)


class SplitTarget(Target):
    """A `SplitDensity` with its data. An extended point is ``x`` followed by the predictors."""

    def __init__(self, layout: Layout, given: Target, predictors: Target | None) -> None:
        self.layout, self.given, self._predictors = layout, given, predictors
        self.extended_size = given.layout.size

    @property
    def data_size(self) -> int:
        return max(part.data_size for part in (self.given, self._predictors) if part is not None)

    def extend(self, points: NDArray) -> NDArray:
        """Each row of ``points``, followed by the predictors there."""
        extended = np.zeros((len(points), self.extended_size))
        extended[:, : self.layout.size] = points
        if self._predictors is not None:
            extended = self._predictors.weighted(LIKELIHOOD)(extended)[1]
            extended[:, : self.layout.size] = points
        return extended

    def pull_back(self, points: NDArray, gradients: NDArray) -> NDArray:
        """The gradients in ``x``, from ``gradients`` at the extended ``points``."""
        size = self.layout.size
        if self._predictors is None:
            return gradients
        arguments = gradients.copy()
        arguments[:, :size] = points[:, :size]
        return gradients[:, :size] + self._predictors.weighted(LIKELIHOOD)(arguments)[1][:, :size]

    def evaluate(self, points: NDArray, weights: Weights = POSTERIOR) -> tuple[NDArray, NDArray, NDArray]:
        values, log_likelihoods, gradients = self.given.evaluate(self.extend(points), weights)
        return values, log_likelihoods, self.pull_back(points, gradients)

    def raise_errors(self, point: NDArray) -> None:
        [extended] = self.extend(point[None])
        for part in (self._predictors, self.given):
            if part is not None:
                part.raise_errors(extended)
