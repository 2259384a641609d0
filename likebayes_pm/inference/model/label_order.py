"""Keeping results valid for a model that lists the labels of a dimension in another order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.factory.building import dimension
from likebayes_pm.core.labels import positions

_ON_RECORD = "_on_record"


def record_in_order(name: str, labels: Sequence[str]) -> None:
    """Have checksums list the current model's dimension ``name`` as ``labels``, whatever its own order.

    One model then has one checksum, however it was written.
    """
    model = pm.modelcontext(None)
    if model.coords[model.name_for(name)] != tuple(labels):
        dimension(name + _ON_RECORD, labels)


def recorded_labels(model: pm.Model, dim: str) -> Sequence[Any] | None:
    """The order that `record_in_order` gave to ``dim``; None if that is the model's own."""
    return model.coords.get(f"{dim}{_ON_RECORD}")


def as_recorded(model: pm.Model, name: str, value: NDArray) -> NDArray:
    """The value of the model's variable ``name``, in the order that its checksum takes."""
    for axis, dim in enumerate(model.named_vars_to_dims.get(name) or ()):
        if (labels := recorded_labels(model, dim)) is not None:
            value = value.take(positions(model.coords[dim], labels, name), axis=axis)
    return value


def in_model_order(model: pm.Model, values: Any) -> Any:
    """A Dataset or DataArray with its labels in the model's order. Anything else is returned as it is."""
    if not isinstance(values, xr.Dataset | xr.DataArray):
        return values
    orders = {}
    for dim, own in values.indexes.items():
        wanted = model.coords.get(dim) or ()
        if tuple(own) != wanted and len(own) == len(wanted) and set(own) == set(wanted):
            orders[dim] = np.array(positions(list(own), wanted, str(dim)))
    return values.isel(orders) if orders else values


def point_in_model_order(
    model: pm.Model, point: dict[str, NDArray], estimates: xr.Dataset
) -> dict[str, NDArray]:
    """`in_model_order` for plain arrays, which have the labels of ``estimates``."""
    return {
        name: in_model_order(model, estimates[name].copy(data=value)).values if np.ndim(value) else value
        for name, value in point.items()
    }
