"""The one rule for every parameter of every factory.

A number or array fixes it, ``pm.Gamma.dist(...)`` is its prior, a model variable builds a hierarchy, and
``"free"`` takes the default prior.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.transforms import SimplexTransform
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import ancestors

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.factory.building import claim, data
from likebayes_pm.core.factory.ordering import sorted_prior
from likebayes_pm.core.factory.supports import Support, default_transform, prior_bounds
from likebayes_pm.core.graphs import current_values, shape_of
from likebayes_pm.core.labels import by_label

type Parameter = Any
"""A number or array (by label if it has labels), a ``.dist()`` prior, a model variable, or ``"free"``."""

FREE = "free"


def is_free(given: Parameter) -> bool:
    """Whether the user left this parameter to its default prior."""
    return isinstance(given, str) and given == FREE


def is_prior(given: Parameter) -> bool:
    """Whether ``given`` is a distribution made with ``.dist()``, which no model has named."""
    return isinstance(given, Variable) and given.name is None and isinstance(given.owner_op, MeasurableOp)


def varies_by_row(given: Parameter, own_axes: int = 0) -> bool:
    """Whether ``given`` has an axis beyond the ``own_axes`` that its parameter has in any case."""
    if isinstance(given, Mapping):
        return own_axes == 0 or varies_by_row(next(iter(given.values()), None), own_axes - 1)
    return (given.ndim if isinstance(given, Variable) else np.array(given, dtype=object).ndim) > own_axes


def refuse_unused(given: Mapping[str, Parameter], used: Iterable[str], model: str) -> None:
    """Refuse a keyword that the chosen model lacks, such as ``kappa`` under JC69. None means not given."""
    used = list(used)
    for name, value in given.items():
        if name not in used and value is not None:
            raise InputError(
                f"{model} has no parameter {name}. Its parameters are {listing(used, 20)}; "
                f"leave {name}= out or choose a model that has it."
            )


def parameter(
    name: str,
    given: Parameter,
    *,
    default: Callable[[], Variable],
    support: Support,
    dims: Sequence[str] = (),
    ordered: bool = False,
) -> Variable:
    """Add one parameter to the current model and return it.

    Parameters
    ----------
    name
        The factory's keyword, which is also the variable's name.
    given
        What the user passed. None counts as ``"free"``.
    default
        Makes the default prior anew, with ``.dist()``. It is resized to ``dims`` but not checked.
    dims
        Dimensions from `likebayes_pm.core.factory.building.dimension`.
    ordered
        Keep a prior's draws in increasing order, renormalised. Pass it only for an exchangeable vector;
        see `likebayes_pm.core.factory.ordering.is_symmetric`.
    """
    dims = tuple(dims)
    if given is None or is_free(given):
        return _register(name, default(), dims, ordered, fresh=True)
    if isinstance(given, str):
        raise InputError(
            f"{name} is {given!r}. Give {support.description}, a prior made with .dist(), "
            'a variable of the model, or "free".'
        )
    if not isinstance(given, Variable):
        return data(name, fixed_value(name, given, support, dims), dims)
    _check_ownership(name, given)
    if not is_prior(given):
        return _model_variable(name, given, support, dims)
    if support.simplex and _shape(dims)[-1] == 2:
        given = _as_dirichlet(given)
    _check_prior(name, given, support, dims)
    return _register(name, given, dims, ordered)


def fixed_value(name: str, given: Any, support: Support, dims: Sequence[str]) -> np.ndarray:
    """Check a value that fixes a parameter, match it by label, and broadcast it to ``dims``."""
    labels = [pm.modelcontext(None).coords[dim] for dim in dims]
    shape = _shape(dims)
    values = as_numbers(by_label(given, labels, name, dims), name)
    if support.simplex and values.ndim == 0 and shape[-1] == 2:
        values = np.array([values, 1 - values])
    _check_shape(name, values.shape, dims, core=int(support.simplex))
    return support.check(np.broadcast_to(values, shape), name, labels)


def flat_dirichlet(dim: str) -> Variable:
    """The uniform prior on the simplex over ``dim``."""
    ones, node = pt.ones(pm.modelcontext(None).dim_lengths[dim]), _any_dirichlet()
    return node.clone_with_new_inputs(
        [pt.random.shared_rng(seed=None), node.inputs[1], ones]
    ).default_output()


@cache
def _any_dirichlet() -> Apply:
    """A node to copy. Making one infers its shape by rewriting, which is a large part of building a model."""
    return pm.Dirichlet.dist(pt.vector()).owner


def _shape(dims: Sequence[str]) -> tuple[int, ...]:
    model = pm.modelcontext(None)
    return tuple(int(n) for n in current_values([model.dim_lengths[dim] for dim in dims]))


def _check_shape(name: str, found: tuple[int, ...], dims: Sequence[str], core: int) -> None:
    """The last ``core`` axes must match exactly; the others must broadcast."""
    shape = _shape(dims)
    pairs = list(zip(found[::-1], shape[::-1], strict=False))
    fits = core <= len(found) <= len(shape)
    if not (fits and all(a == b or (a == 1 and axis >= core) for axis, (a, b) in enumerate(pairs))):
        needed = f"shape {shape}, over {listing(dims)}" if dims else "a single value"
        raise InputError(f"{name} has shape {found}, but this model needs {needed}. Resize it.")


def _check_ownership(name: str, given: Variable) -> None:
    """Every random variable behind ``given`` must be in this model, or be a component of a prior."""
    own = pm.modelcontext(None).root.basic_RVs
    strangers = [v for v in ancestors([given], blockers=own) if isinstance(v.owner_op, MeasurableOp)]
    strangers = [v for v in strangers if v not in own]
    if named := [v.name for v in strangers if v.name is not None]:
        raise InputError(
            f"{name} uses {listing(named)} from another model. Call the factory inside that model's "
            "`with` block, or pass a prior made with .dist()."
        )
    # A prior such as a mixture is rightly made of other unnamed distributions.
    is_compound = any(isinstance(v.owner_op, pm.SymbolicRandomVariable) for v in strangers)
    if strangers and not (is_prior(given) and (is_compound or strangers == [given])):
        raise InputError(
            f"{name} is computed from a distribution that has no name. Inside `with pm.Model():`, make that "
            f'a variable, such as pm.Normal("x"), and pass the expression as {name}=.'
        )


def _model_variable(name: str, given: Variable, support: Support, dims: tuple[str, ...]) -> Variable:
    if given in pm.modelcontext(None).root.free_RVs:
        _check_bounds(name, given, support)
    if support.simplex and given.ndim == 0 and _shape(dims)[-1] == 2:
        given = pt.stack([given, 1 - given])
    found = shape_of(given)
    _check_shape(name, found, dims, core=int(support.simplex))
    lengths = [pm.modelcontext(None).dim_lengths[dim] for dim in dims]
    return given if found == _shape(dims) else pt.broadcast_to(given, lengths)


def _as_dirichlet(dist: Variable) -> Variable:
    """Read a Beta or Uniform(0, 1) prior on the first of two probabilities as the same Dirichlet."""
    if isinstance(dist.owner.op, pm.Beta):
        return pm.Dirichlet.dist(
            pt.stack(pt.broadcast_arrays(*dist.owner.op.dist_params(dist.owner)), axis=-1)
        )
    if isinstance(dist.owner.op, pm.Uniform) and prior_bounds(dist) == (0, 1):
        return pm.Dirichlet.dist(np.ones(2))
    return dist


def _check_prior(name: str, dist: Variable, support: Support, dims: tuple[str, ...]) -> None:
    if not dist.dtype.startswith("float"):
        raise InputError(f"The prior of {name} is discrete. Give a continuous one on {support.description}.")
    if support.simplex and not isinstance(default_transform(dist), SimplexTransform):
        raise InputError(
            f"{name} holds probabilities that sum to 1, and its prior {_family(dist)} does not. "
            f"Use pm.Dirichlet.dist with {_shape(dims)[-1]} concentrations."
        )
    _check_bounds(name, dist, support)
    _check_shape(name, shape_of(dist), dims, core=dist.owner.op.ndim_supp)


def _check_bounds(name: str, dist: Variable, support: Support) -> None:
    bounds = prior_bounds(dist) if dist.dtype.startswith("float") else None
    if bounds is not None and (bounds[0] < support.lower or bounds[1] > support.upper):
        raise InputError(
            f"The prior of {name}, {_family(dist)}, runs from {bounds[0]:g} to {bounds[1]:g}, but {name} "
            f"must be {support.description}. Choose a prior on that range, or cut this one with "
            "pm.Truncated.dist."
        )


def _family(dist: Variable) -> str:
    return getattr(dist.owner.op, "_print_name", (type(dist.owner.op).__name__,))[0]


def _register(
    name: str, dist: Variable, dims: tuple[str, ...], ordered: bool, fresh: bool = False
) -> Variable:
    """Register a copy of ``dist``; or, if it is ``fresh`` and needs no resizing, itself."""
    model = pm.modelcontext(None)
    batch = [model.dim_lengths[dim] for dim in dims[: len(dims) - dist.owner.op.ndim_supp]]
    ready = fresh and dist.name is None and not batch and dist.ndim == len(dims)
    copy = dist if ready else change_dist_size(dist, batch)
    return model.register_rv(sorted_prior(copy) if ordered else copy, claim(name), dims=dims)
