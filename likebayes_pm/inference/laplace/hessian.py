r"""Minus the Hessian of a joint density in its latent variables, :math:`H = A^T W A`, and its derivatives.

:math:`A` is the Jacobian of the extended point (see `predictors`) in the latent variables. It depends on the
parameters alone. :math:`W` is minus the Hessian of the density given the predictors. Both come from the compiled
first derivatives, so the model's Ops need no others: :math:`A` exactly, and :math:`W` by central differences.
"""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph.traversal import ancestors
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot
from scipy import sparse

from likebayes_pm.core.graphs import shape_of
from likebayes_pm.inference.laplace.cholesky import Cholesky, Factors
from likebayes_pm.inference.laplace.predictors import SplitTarget
from likebayes_pm.inference.laplace.sparsity import Colouring, Pattern, Product, TooDenseError, find_pattern
from likebayes_pm.inference.model.density import Weights

MAX_COST = 3 * 10**8
"""Of one gradient, in array entries visited. That is about ten seconds, and a fit takes about fifty gradients."""

# Steps of central differences, in conditional standard deviations. Each leaves an error near 1e-8.
_SECOND_STEP, _THIRD_STEP = 1e-4, 1e-3
_MIN_WIDTH = (
    1e-3  # of a predictor, in its own units; as a variance vanishes, its steps would be lost in rounding
)
_FAR = 2.0**200  # at this latent value, all that does not depend on it rounds away from a predictor
_PATTERN_TOLERANCE = 1e-5  # relative; a larger misfit of a matrix means that its pattern lacks an entry
_MULTIPLICATIONS_IN_ENTRY = 20  # that take as long as one entry of a density
_OVERHEAD = 20_000  # the fixed cost of a gradient, in entries


def evaluation_cost(model: pm.Model) -> int:
    """About how many array entries one evaluation of the model's density visits."""
    nodes = [v.owner for v in ancestors([*model.basic_RVs, *model.potentials]) if v.owner is not None]
    nodes = [n for n in nodes if isinstance(n.op, Dot | Blockwise) or n.outputs[-1] in model.basic_RVs]
    matrices = {value for node in nodes for value in node.inputs if getattr(value, "ndim", 0) > 1}
    largest = max((prod(shape_of(matrix)) for matrix in matrices), default=0)
    return largest // 2 + sum(prod(shape_of(term)) for term in (*model.basic_RVs, *model.potentials))


@dataclass(frozen=True)
class Joint:
    """A joint density, whose coordinates ``inner`` are latent."""

    target: SplitTarget
    weights: Weights
    inner: NDArray

    @cached_property
    def moving(self) -> NDArray:
        """The coordinates of an extended point that move with the latent variables."""
        return np.concatenate([self.inner, np.arange(self.target.layout.size, self.target.extended_size)])

    def evaluate(self, point: NDArray) -> tuple[float, NDArray]:
        """The density at an extended point, and its gradient."""
        values, _, gradients = self.target.given.evaluate(point[None], self.weights)
        return values[0], gradients[0]

    def gradients(self, points: NDArray) -> NDArray:
        return self.target.given.weighted(self.weights)(points)[1]

    def far_points(self, x: NDArray, directions: NDArray) -> NDArray:
        """``x`` with the latent variables far out along each of ``directions``."""
        points = np.empty((len(directions), self.target.layout.size))
        points[:] = x[: self.target.layout.size]
        points[:, self.inner] = _FAR * directions
        return points

    def jacobian_times(self, x: NDArray, directions: NDArray) -> NDArray:
        """The products of A with ``directions``."""
        return self.target.extend(self.far_points(x, directions)) * (1 / _FAR)


class Structure:
    """The patterns of A and W near an extended ``point``, with those of an ``earlier`` structure.

    ``widths`` are the scales of its coordinates. Raises `TooDenseError` if a gradient would cost too much.
    """

    a: Colouring
    w: Colouring
    evaluation: int
    """The cost of one evaluation of the density, in array entries."""
    cost: float
    """That of one gradient of the approximation."""

    def __init__(
        self, joint: Joint, point: NDArray, widths: NDArray, earlier: "Structure | None" = None
    ) -> None:
        self.evaluation = (
            evaluation_cost(joint.target.layout.space.model) if earlier is None else earlier.evaluation
        )
        jacobian, curvature = self._patterns(joint, point, widths)
        if earlier is not None:
            jacobian, curvature = jacobian + earlier.a.pattern.ones, curvature + earlier.w.pattern.ones
        self.a, self.w = Colouring.of(Pattern(jacobian)), Colouring.of_symmetric(Pattern(curvature))
        self.wa = Product(self.w.pattern, self.a.pattern)
        self.h = Product(self.a.pattern.transposed, self.wa.pattern)
        self.cost = _OVERHEAD + (8 + 2 * self.a.count + 8 * self.w.count) * self.evaluation
        self._add_cost(5 * (self.wa.multiplications + self.h.multiplications))
        self.cholesky = Cholesky(self.h.pattern)
        self._add_cost(5 * self.cholesky.multiplications)

    def _add_cost(self, multiplications: float) -> None:
        self.cost += multiplications / _MULTIPLICATIONS_IN_ENTRY
        if self.cost > MAX_COST:
            raise TooDenseError

    def _patterns(
        self, joint: Joint, point: NDArray, widths: NDArray
    ) -> tuple[sparse.sparray, sparse.sparray]:
        size, moving, inner = len(point), joint.moving, joint.inner
        variables = joint.target.given.layout.owners
        irregular = np.random.default_rng(0).uniform(1, 2, len(moving))  # so that no two changes cancel
        [at_zero], gradient = joint.jacobian_times(point, np.zeros((1, len(inner)))), joint.evaluate(point)[1]
        steps = np.maximum(1e-2 * widths * irregular, 1e3 * np.spacing(abs(point[moving])))

        def predictors_changed(masks: NDArray) -> NDArray:
            return abs(joint.jacobian_times(point, masks * irregular[: len(inner)]) - at_zero) > 0

        def gradient_changed(masks: NDArray) -> NDArray:
            shifts = np.zeros((len(masks), size))
            shifts[:, moving] = masks * steps
            return (abs(joint.gradients(point + shifts) - gradient) > 0)[:, moving]

        max_evaluations = 3 * MAX_COST / self.evaluation
        if len(moving) > len(inner):
            jacobian = find_pattern(predictors_changed, size, variables[inner], max_evaluations).ones
        else:
            jacobian = Pattern.of(inner, np.arange(len(inner)), (size, len(inner))).ones
        found = find_pattern(gradient_changed, len(moving), variables[moving], max_evaluations)
        rows, columns = moving[found.rows], moving[found.columns]
        symmetric = np.concatenate([rows, columns, moving]), np.concatenate([columns, rows, moving])
        return jacobian, Pattern.of(*symmetric, (size, size)).ones

    @cached_property
    def check_direction(self) -> NDArray:
        """An arbitrary direction of the latent variables, along which to check the patterns."""
        return np.random.default_rng(0).uniform(1, 2, self.a.pattern.shape[1])

    def jacobian(self, joint: Joint, x: NDArray) -> "Jacobian":
        return Jacobian(self, self.a.read(lambda masks: joint.jacobian_times(x, masks)))

    def curvature(self, joint: Joint, point: NDArray, widths: NDArray) -> NDArray:
        """The values of W at an extended point."""
        steps = np.maximum(_SECOND_STEP * widths, 2e-15 * abs(point))
        steps = (point + steps) - point  # as rounding leaves them

        def differences(masks: NDArray) -> NDArray:
            shifts = masks * steps
            return joint.gradients(point - shifts) - joint.gradients(point + shifts)

        values = self.w.read(differences) / (2 * steps).take(self.w.columns)
        return values if self.w.count == 1 else (values + values.take(self.w.pattern.transposing)) / 2


class Jacobian:
    """A, for some values of the parameters."""

    def __init__(self, structure: Structure, values: NDArray) -> None:
        pattern = structure.a.pattern
        self.structure, self.values = structure, values
        self.matrix = pattern.matrix(values)
        self.transposed = pattern.transposed.matrix(values.take(pattern.transposing))


class Hessian:
    """H, from A and the values of W."""

    def __init__(self, jacobian: Jacobian, curvature: NDArray) -> None:
        self.structure, self.jacobian, self.curvature = jacobian.structure, jacobian, curvature
        self._wa = self.structure.wa(curvature, jacobian.values)
        self.values = self.structure.h(jacobian.transposed.data, self._wa)
        self.diagonal = np.maximum(abs(self.values[self.structure.h.pattern.diagonal]), 1e-300)

    def factorise(self, damping: float = 0.0) -> Factors | None:
        """The factors, with ``damping`` times the diagonal added. None unless that is positive definite."""
        values = self.values
        if damping:
            values = values.copy()
            values[self.structure.h.pattern.diagonal] += damping * self.diagonal
        return self.structure.cholesky.factorise(values)

    def widths(self, joint: Joint) -> NDArray:
        """The conditional standard deviation of each coordinate of the extended point; 1 for the parameters."""
        structure, size = self.structure, joint.target.layout.size
        variances = structure.a.pattern.matrix(self.jacobian.values**2) @ (1 / self.diagonal)
        own = self.curvature.take(structure.w.pattern.diagonal[len(joint.inner) :])
        variances[size:] += _MIN_WIDTH**2 / (1 + abs(own))
        variances[:size][structure.a.pattern.degrees[:size] == 0] = 1.0
        return np.sqrt(variances)

    def pullback(self, weights: NDArray) -> tuple[NDArray, NDArray]:
        """The gradients of ``weights @ values``, for symmetric weights, in the values of A and of W."""
        structure, jacobian = self.structure, self.jacobian
        in_wa = structure.h.pullback(jacobian.transposed.data, self._wa, weights)[1]
        in_w, in_a = structure.wa.pullback(self.curvature, jacobian.values, in_wa)
        return 2 * in_a, in_w  # the left factor of A'WA adds as much as the right

    def fits(
        self, joint: Joint, point: NDArray, direction: NDArray, product: NDArray, widths: NDArray
    ) -> bool:
        """Whether the patterns still hold, as they may not if a term was zero where they were found.

        ``product`` is minus W times ``direction``, as differences give it.
        """
        structure, moving = self.structure, joint.moving
        misfit = (structure.w.pattern.matrix(self.curvature) @ direction + product) * widths
        if abs(misfit[moving]).max() > 10 * _PATTERN_TOLERANCE:
            return False
        if len(moving) == len(joint.inner):
            return True
        probe = structure.check_direction * widths[joint.inner]
        misfit = (joint.jacobian_times(point, probe[None])[0] - self.jacobian.matrix @ probe) / widths
        return not abs(misfit[moving]).max() > _PATTERN_TOLERANCE


def second_derivative(joint: Joint, point: NDArray, direction: NDArray) -> NDArray:
    """The change of the gradient along ``direction``, whose entries are at most a standard deviation."""
    shift = _SECOND_STEP * direction
    return (joint.gradients((point + shift)[None])[0] - joint.gradients((point - shift)[None])[0]) / (
        2 * _SECOND_STEP
    )


def curvature_pullback(
    structure: Structure, joint: Joint, point: NDArray, widths: NDArray, weights: NDArray
) -> NDArray:
    """The gradient of ``weights @ W`` in the extended point: for each colour, a mixed second difference."""
    total = np.zeros(len(point))
    for masks, directions in structure.w.spread(weights / widths.take(structure.w.columns)):
        lengths = np.maximum(abs(directions / widths).max(axis=1), 1e-300)
        first, second = masks * (_THIRD_STEP * widths), directions * (_THIRD_STEP / lengths[:, None])
        along, across = first + second, first - second
        mixed = joint.gradients(point + along) - joint.gradients(point + across)
        mixed += joint.gradients(point - along) - joint.gradients(point - across)
        total -= lengths / (4 * _THIRD_STEP**2) @ mixed
    return total


def jacobian_pullback(structure: Structure, joint: Joint, x: NDArray, weights: NDArray) -> NDArray:
    """The gradient of ``weights @ A`` in the parameters. Its latent coordinates mean nothing."""
    total = np.zeros(joint.target.layout.size)
    if len(joint.moving) > len(joint.inner):
        for masks, spread in structure.a.spread(weights / _FAR):
            total += joint.target.pull_back(joint.far_points(x, masks), spread).sum(axis=0)
    return total
