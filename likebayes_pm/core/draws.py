"""Parameter values from any kind of result, in one form: arrays with a first axis over draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import as_numbers, check_memory
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.graphs import current_values, in_terms_of_values, interpret_draws, random_parents
from likebayes_pm.core.labels import by_label, positions

_BYTES = 16  # for each number: draws are copied once on their way into a result


def require_room(draws: int, numbers_each: int) -> None:
    """Refuse draws that would not fit in memory, before any is made."""
    what = f"{draws:,} draws of {numbers_each:,} numbers"
    check_memory(_BYTES * draws * numbers_each, what, "Ask for fewer draws, or keep fewer Deterministics.")


def dims_of(model: pm.Model, name: str, ndim: int) -> tuple[str, ...]:
    """A variable's dimensions, with ArviZ's names for those that the model leaves unnamed."""
    dims = model.named_vars_to_dims.get(name) or (None,) * ndim
    return tuple(dim or f"{name}_dim_{axis}" for axis, dim in enumerate(dims))


def labels_of(model: pm.Model, name: str) -> list[Sequence[Any] | None]:
    """The labels along each axis of a variable; None for an axis without any."""
    return [model.coords.get(dim) for dim in dims_of(model, name, model[name].ndim)]


def labelled(model: pm.Model, arrays: Mapping[str, NDArray], leading: Sequence[str] = ()) -> xr.Dataset:
    """Label arrays of the model's variables, whose first axes are ``leading``. A density may lack the last."""
    variables = {
        name: ((*leading, *dims_of(model, name, np.ndim(array) - len(leading)))[: np.ndim(array)], array)
        for name, array in arrays.items()
    }
    sizes = {d: n for dims, array in variables.values() for d, n in zip(dims, np.shape(array), strict=True)}
    coords = {}
    for dim, size in sizes.items():
        labels = model.coords.get(dim)
        coords[dim] = list(labels) if labels is not None and len(labels) == size else np.arange(size)
    return xr.Dataset(variables, coords)


def parameter_draws(
    model: pm.Model, result: Any, rvs: Sequence[Variable] | None = None, max_draws: int | None = None
) -> dict[str, NDArray]:
    """The values of ``rvs`` (by default every free variable) in ``result``, matched by name and label.

    ``result`` is a posterior (chain after chain, thinned evenly to ``max_draws``) or an `Analysis` with one,
    a `Fit` or a mapping from names to values (one draw), or None if there is no free variable.
    """
    rvs = model.free_RVs if rvs is None else rvs
    if result is None and rvs:
        raise InputError(
            f"The model has the free parameters {listing(rv.name for rv in rvs)}. "
            "Pass the result of fit_ml, fit_map or sample, or fix them in the factory."
        )
    if not isinstance(result, xr.DataTree | xr.Dataset):
        result = getattr(result, "posterior", result)  # of an `Analysis`
    if isinstance(result, xr.DataTree):
        result = result["posterior"].dataset if "posterior" in result.children else result.dataset
    values = getattr(result, "point", result)
    estimates: Any = None if values is result else getattr(result, "estimates", None)
    indexes = {} if estimates is None else estimates.indexes
    if any(tuple(labels) != model.coords.get(dim) for dim, labels in indexes.items()):
        # A fit's point has no labels, and the model lists its entries in another order.
        values = {name: estimates[name].copy(data=v) if np.ndim(v) else v for name, v in values.items()}
    if rvs and not hasattr(values, "keys"):
        raise InputError(
            f"This {type(result).__name__} holds no values of the parameters. Pass a fit, posterior or analysis."
        )
    if missing := [rv.name for rv in rvs if rv.name not in values]:
        raise InputError(
            f"No value was given for {listing(missing)}; there are values for {listing(values)}. "
            "Use a result of this same model, or give every free parameter."
        )
    return {rv.name: _draws_of(model, rv, values[rv.name], max_draws) for rv in rvs}


def count_draws(draws: Mapping[str, NDArray]) -> int:
    """How many draws there are. A model without free variables has the one."""
    return len(next(iter(draws.values()), [0]))


def _draws_of(model: pm.Model, rv: Variable, value: Any, max_draws: int | None) -> NDArray:
    labels, dims = labels_of(model, rv.name), dims_of(model, rv.name, rv.ndim)
    if not (isinstance(value, xr.DataArray) and "draw" in value.dims):
        return as_numbers(by_label(value, labels, rv.name, dims), rv.name)[None]
    if "chain" not in value.dims:
        value = value.expand_dims("chain")
    value = value.transpose("chain", "draw", *(dims if set(dims) <= set(value.dims) else [...]))
    array = value.values.reshape(value.shape[0] * value.shape[1], *value.shape[2:])
    for axis, (dim, wanted) in enumerate(zip(value.dims[2:], labels, strict=False), start=1):
        if wanted is not None and dim in value.indexes and tuple(value.indexes[dim]) != tuple(wanted):
            array = array.take(positions(list(value.indexes[dim]), wanted, rv.name), axis=axis)
    if max_draws is not None and len(array) > max_draws:
        array = array[np.linspace(0, len(array) - 1, max_draws).round().astype(int)]
    return array


def evaluate_at(
    model: pm.Model,
    result: Any,
    variables: Sequence[Variable],
    max_draws: int | None = None,
    stable: bool = False,
) -> list[NDArray]:
    """Evaluate expressions of the model's variables at each draw of ``result``; see `parameter_draws`."""
    inputs, outputs = in_terms_of_values(model, variables)
    needed = [rv for rv in random_parents(model, variables) if rv in model.free_RVs]
    draws = parameter_draws(model, result, needed, max_draws)
    if not needed:
        return [value[None] for value in current_values(outputs)]
    return interpret_draws([v for v in inputs if v.name in draws], outputs, stable=stable)(*draws.values())
