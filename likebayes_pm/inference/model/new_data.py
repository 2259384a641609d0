"""Putting other data into a model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from likebayes_pm._backend.pymc_names import set_coords
from likebayes_pm.core.checks import as_numbers, refuse_entries
from likebayes_pm.core.errors import InputError, choose, listing
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import NewData
from likebayes_pm.inference.model.workspace import workspace


def _read(model: pm.Model, data: Any, observed: str | None, more: dict[str, Any]) -> NewData:
    containers = {variable.name for variable in model.data_vars}
    if data is None:
        return NewData(more)
    found = {likelihood.rv.name: likelihood for likelihood in likelihoods(model)}
    if isinstance(data, Mapping) and data and set(data) <= containers:
        return NewData({**data, **more})
    if observed is None and len(found) != 1:
        raise InputError(
            f"The model observes {listing(found)}. Say which the data are for with observed=, or give a mapping "
            f"from the names of its pm.Data ({listing(containers)}) to values."
        )
    return found[choose("observed", observed or next(iter(found)), found)].new_data(data, **more)


@route
def set_data(model: pm.Model, data: Any = None, *, observed: str | None = None, **more: Any) -> pm.Model:
    """Put other data into a model, with no new compilation.

    Lengths, totals and labels follow the data. The priors stay as they are.

    Parameters
    ----------
    model
        The model to change. It is unchanged if the data is refused.
    data
        For a factory's model, any form that the factory takes. For your own model, the new observations.
    observed
        Which likelihood is meant, if the model has several: its factory's ``name``, or the observed variable's.
    **more
        The factory's other data arguments, such as ``exposure=``; or any other ``pm.Data`` of your own, by
        name.

    Returns
    -------
    pymc.Model
        The same model.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.poisson([3, 5, 2, 4, 6])
    >>> print(lb.fit_ml(lb.set_data(model, [10, 14])).point["rate"].round(1))
    12.0
    """
    work = workspace(model)
    new = _read(model, data, observed, more)
    before = work.snapshot()
    try:
        _write(model, new)
    except Exception:
        before.apply()
        raise
    return model


def _write(model: pm.Model, new: NewData) -> None:
    containers = {variable.name: variable for variable in model.data_vars}
    lengths = {dim: len(labels) for dim, labels in new.coords.items()}
    labels = {dim: tuple(values) for dim, values in new.coords.items()}
    for name, given in new.values.items():
        container = containers[choose("data", name, containers)]
        value = np.asarray(given)
        if value.dtype != container.dtype:
            value = as_numbers(given, name)
            if not container.dtype.startswith("float"):
                advice = f"The model holds {container.dtype} there; give whole numbers."
                refuse_entries(value.astype(container.dtype) != value, value, name, advice)
        if value.ndim != container.ndim:
            raise InputError(
                f"{name} has {value.ndim} axes, and the model's has {container.ndim}. Reshape it."
            )
        container.set_value(value.astype(container.dtype, order="C"), borrow=True)
        axes = given.axes if isinstance(given, pd.Series | pd.DataFrame) else [None] * value.ndim
        for dim, size, index in zip(model.named_vars_to_dims.get(name, ()), value.shape, axes, strict=False):
            if dim is not None and lengths.setdefault(dim, size) != size:
                raise InputError(
                    f"{name} has {size} entries along {dim}, and other data has {lengths[dim]}. Match them."
                )
            if dim is not None and dim not in labels and (old := model.coords[dim]) is not None:
                labels[dim] = old if len(old) == size else tuple(range(size) if index is None else index)
    for dim, size in lengths.items():
        if hasattr(model.dim_lengths[dim], "set_value"):
            model.dim_lengths[dim].set_value(size)
    set_coords(model, labels)
    for name, container in containers.items():
        shape = current_values([container])[0].shape
        for dim, size in zip(model.named_vars_to_dims.get(name, ()), shape, strict=False):
            if lengths.get(dim, size) != size:
                raise InputError(
                    f"The new data has {lengths[dim]} entries along {dim}, but {name} has {size}. Give {name} too."
                )


@contextmanager
def with_data(model: pm.Model, data: Any, observed: str | None, more: dict[str, Any]) -> Iterator[None]:
    """`set_data` for the length of a ``with`` block."""
    with workspace(model).snapshot().restored():
        if data is not None or more:
            set_data(model, data, observed=observed, **more)
        yield
