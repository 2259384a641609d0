"""A model's free variables as one unconstrained vector, and the maps to and from their own scales."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable
from pytensor.tensor.math import Dot

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.graphs import interpret, interpret_draws, random_parents, shape_of, substitute, unwrap
from likebayes_pm.core.protocols import Point
from likebayes_pm.inference.model.terms import Terms

LOCATION_SCALE = (pm.Normal, pm.StudentT, pm.Laplace, pm.Cauchy, pm.Logistic)


class NonCentred(Transform):
    """Measures a variable from its prior location, in units of its prior scale: the cure for a funnel."""

    name = "standardised"
    ndim_supp = 0

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return (value - inputs[-2]) / inputs[-1]

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return inputs[-2] + inputs[-1] * value

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.log(inputs[-1]) + pt.zeros_like(value)


class Whitened(Transform):
    """The multivariate `NonCentred`. Its coordinates stay standard normal even as the covariance turns singular."""

    name = "whitened"
    ndim_supp = 1

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.matvec(pt.linalg.pinv(_root(inputs[-1])), value - inputs[-2])

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return inputs[-2] + (_root(inputs[-1]) * value[..., None, :]).sum(axis=-1)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        diagonal = pt.diagonal(_root(inputs[-1]), axis1=-2, axis2=-1)
        return pt.log(abs(diagonal)).sum(axis=-1) + pt.zeros_like(value[..., 0])


def _root(covariance: Variable) -> Variable:
    """The first factor of a covariance that is a product, as PyMC makes it from ``chol=``."""
    return unwrap(covariance).owner.inputs[0]


def covariance_root(model: pm.Model, rv: Variable) -> Variable | None:
    """The Cholesky factor that a free multivariate normal was given, if it was given one."""
    if not isinstance(rv.owner.op, pm.MvNormal) or model.rvs_to_transforms[rv] is not None:
        return None
    product = unwrap(rv.owner.inputs[-1]).owner
    if product is None or not isinstance(getattr(product.op, "core_op", product.op), Dot):
        return None
    root, transposed = product.inputs
    is_transpose = getattr(transposed.owner_op, "is_matrix_transpose", False)
    is_square = is_transpose and transposed.owner.inputs[0] is root and len(set(shape_of(root)[-2:])) == 1
    return root if is_square else None


def funnels(model: pm.Model) -> list[Variable]:
    """The location-scale variables whose scale is itself a parameter."""
    return [
        rv
        for rv in model.free_RVs
        if isinstance(rv.owner.op, LOCATION_SCALE)
        and model.rvs_to_transforms[rv] is None
        and random_parents(model, rv.owner.inputs[-1:])
    ]


class Space:
    """The symbolic maps. They hold for any data; `layout` gives the sizes under the present data.

    Circular variables named in ``unwrapped`` range over the whole line. Those in ``whitened`` must have a
    `covariance_root`.
    """

    def __init__(
        self,
        model: pm.Model,
        terms: Terms,
        non_centred: bool = False,
        unwrapped: Collection[str] = (),
        whitened: Collection[str] = (),
    ) -> None:
        self.model, self.terms = model, terms
        self.rvs = list(model.free_RVs)
        self.transforms = {
            rv: None if rv.name in unwrapped else model.rvs_to_transforms[rv] for rv in self.rvs
        }
        self.transforms |= dict.fromkeys(funnels(model) if non_centred else (), NonCentred())
        self.transforms |= {model[name]: Whitened() for name in whitened}
        self.inputs = [model.rvs_to_values[rv].type(name=f"x{i}") for i, rv in enumerate(self.rvs)]
        self._own_scale = self.maps(self.transforms)[0]

    def maps(
        self, transforms: Mapping[Variable, Any]
    ) -> tuple[dict[Variable, Variable], dict[str, Variable]]:
        """Each of `Terms.parameters` as a function of ``inputs``, and the log Jacobians by name."""
        own_scale: dict[Variable, Variable] = {}
        log_jacobians = {}
        for rv, value in zip(self.rvs, self.inputs, strict=True):
            own, transform = value, transforms[rv]
            if transform is not None:
                graphs = [
                    transform.backward(value, *rv.owner.inputs),
                    transform.log_jac_det(value, *rv.owner.inputs),
                ]
                own, log_jacobians[rv.name] = substitute(self.terms.express(graphs), own_scale)
            own_scale[self.terms.parameters[rv.name]] = rv.type.filter_variable(own, allow_convert=True)
        return own_scale, log_jacobians

    def express(self, variables: Sequence[Variable]) -> list[Variable]:
        """Rewrite expressions of `Terms.parameters` in terms of the unconstrained ``inputs``."""
        return substitute(variables, self._own_scale)

    def function(self, variables: Sequence[Variable], stable: bool = False) -> Callable[..., list[NDArray]]:
        """Expressions of the model's variables, as a function of draws of the unconstrained parts."""
        outputs = self.terms.with_data(self.express(self.terms.express(variables)))
        return interpret_draws(self.inputs, outputs, stable=stable)

    @cached_property
    def backward(self) -> Callable[..., list[NDArray]]:
        return self.function(self.rvs)

    @cached_property
    def forward(self) -> Callable[..., list[NDArray]]:
        outputs = [rv if t is None else t.forward(rv, *rv.owner.inputs) for rv, t in self.transforms.items()]
        return interpret_draws(
            list(self.terms.parameters.values()), self.terms.with_data(self.terms.express(outputs))
        )

    @cached_property
    def _centre(self) -> Callable[..., list[NDArray]]:
        values = make_initial_point_expression(
            free_rvs=self.rvs,
            rvs_to_transforms=self.transforms,
            initval_strategies=self.model.rvs_to_initial_values,
            return_transformed=True,
        )
        return interpret([], values, stable=True)

    def layout(self) -> "Layout":
        return Layout(self, self._centre() if self.rvs else [])


class Layout:
    """Where each variable sits in the vector. Draws are the rows of a matrix."""

    def __init__(self, space: Space, centre: Sequence[NDArray]) -> None:
        self.space = space
        self.names = [rv.name for rv in space.rvs]
        self.shapes = [part.shape for part in centre]
        self.slices = [slice(*ends) for ends in pairwise(accumulate(map(prod, self.shapes), initial=0))]
        self.centre = np.concatenate([np.zeros(0), *(part.ravel() for part in centre)])
        """PyMC's initial point."""
        self.size = len(self.centre)

    @property
    def owners(self) -> NDArray:
        """For each coordinate, the index of the variable that it belongs to."""
        return np.repeat(np.arange(len(self.shapes)), [prod(shape) for shape in self.shapes])

    def mask(self, names: Collection[str]) -> NDArray:
        """Which coordinates belong to these variables."""
        chosen = np.array([name in names for name in self.names], dtype=bool)
        return np.repeat(chosen, [prod(shape) for shape in self.shapes])

    def split(self, draws: NDArray) -> list[NDArray]:
        pairs = zip(self.slices, self.shapes, strict=True)
        return [draws[:, where].reshape(len(draws), *shape) for where, shape in pairs]

    def constrain(self, draws: NDArray) -> Point:
        """Each variable's draws on its own scale."""
        if not self.names:
            return {}
        return dict(zip(self.names, self.space.backward(*self.split(draws)), strict=True))

    def unconstrain(self, values: Mapping[str, NDArray]) -> NDArray:
        """The inverse of `constrain`."""
        parts = self.space.forward(*(values[name] for name in self.names))
        return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1).astype(float)

    def point(self, vector: NDArray) -> Point:
        """`constrain` for a single vector."""
        return {name: value[0] for name, value in self.constrain(vector[None]).items()}

    def vector(self, point: Mapping[str, Any]) -> NDArray:
        """A point inside the support, at or next to ``point``. Variables left out take their initial values."""
        values = self.point(self.centre)
        nudged = dict(values)
        for name, value in point.items():
            if name not in values:
                continue
            try:
                value = np.broadcast_to(np.asarray(value, dtype=float), values[name].shape)
            except ValueError:
                raise InputError(
                    f"The start of {name} has shape {np.shape(value)}. Give shape {values[name].shape}."
                ) from None
            nudged[name] = value + 1e-13 * (values[name] - value)
            values[name] = value
        exact, inside = self.unconstrain({name: np.stack([values[name], nudged[name]]) for name in values})
        return exact if np.isfinite(exact).all() else inside
