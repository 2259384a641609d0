"""The frame of a factory: which model it adds to, and its dimensions and data."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.graph import Variable
from pytensor.scalar import Cast

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.model_text import print_readably

_last_steps: ContextVar[list[Callable[[], None]]] = ContextVar("last_steps")


@contextmanager
def building(name: str = "") -> Iterator[pm.Model]:
    """Enter the model that a factory adds to, and yield the one that it should return.

    That is the enclosing ``with pm.Model():`` if there is one, else a new model. ``name`` prefixes what is
    added, as in ``gene1::kappa``. If the factory fails, the enclosing model is left as it was.
    """
    if "/" in name or name.endswith(":"):
        raise InputError(f"name is {name!r}. A name cannot contain '/' or end in ':'; choose another.")
    outer = pm.Model.get_context(error_if_none=False)
    model = pm.Model() if outer is None else outer
    contents = [  # a copy of each of the model's lists and dicts, to restore after a failure
        (container, list(container.items()) if isinstance(container, dict) else list(container))
        for level in _lineage(model)
        for container in vars(level).values()
        if isinstance(container, list | dict)
    ]
    earlier = len(model.observed_RVs)
    last_steps: list[Callable[[], None]] = []
    token = _last_steps.set(last_steps)
    try:
        with pm.Model(name=name, model=model) if name else model:
            yield model
        for rv in model.observed_RVs[earlier:]:
            _observe_uncast(model, rv)
        for step in last_steps:
            step()
        print_readably(model)
    except Exception:
        for container, before in contents:
            container.clear()
            # PyMC's own subclasses would pass each entry on to the parent model a second time.
            if isinstance(container, dict):
                dict.update(container, before)
            else:
                list.extend(container, before)
        raise
    finally:
        _last_steps.reset(token)


def after_building(step: Callable[[], None]) -> None:
    """Call ``step`` once the factory under way has succeeded; for a change that could not be undone."""
    _last_steps.get().append(step)


def _observe_uncast(model: pm.Model, rv: Variable) -> None:
    """Undo the cast to int32 and back that PyMC puts on observed integers, which would wrap large counts."""
    cast = source = model.rvs_to_values[rv]
    while isinstance(getattr(source.owner_op, "scalar_op", None), Cast):
        source = source.owner.inputs[0]
    if source is not cast and source.dtype == rv.dtype:
        for level in _lineage(model):
            dict.pop(level.values_to_rvs, cast, None)
        rv.tag.observations = model.rvs_to_values[rv] = source
        model.values_to_rvs[source] = rv


def _lineage(model: pm.Model) -> Iterator[pm.Model]:
    while model is not None:
        yield model
        model = model.parent


def claim(name: str) -> str:
    """The prefixed form of ``name``, after checking that the current model does not use it yet."""
    model = pm.modelcontext(None)
    full = model.name_for(name)
    if full in model.root.named_vars or full in model.coords:
        raise InputError(
            f"The model already has something named {full!r}. Give this factory its own name=, "
            f"or pass the existing variable as {name}= to share it."
        )
    return full


def dimension(name: str, labels: Iterable[Any] | int) -> str:
    """Add a labelled dimension to the current model and return its prefixed name.

    A number stands for the labels 0, 1, 2 and so on. Labels must be distinct strings or numbers.
    """
    model = pm.modelcontext(None)
    values = tuple(range(labels)) if isinstance(labels, int | np.integer) else tuple(labels)
    if not isinstance(labels, int | np.integer | range) and len(set(values)) < len(values):
        unique, counts = np.unique([str(value) for value in values], return_counts=True)
        raise InputError(f"The {name} labels {listing(unique[counts > 1])} occur twice. Make them distinct.")
    full = model.name_for(name)
    if (existing := model.coords.get(full)) is not None and existing != values:
        raise InputError(
            f"The model already has the dimension {full!r}, with the labels {listing(existing)}, but these data "
            f"have {listing(values)}. Give both the same labels in the same order, or this factory its own name=."
        )
    if existing is None:
        model.add_coord(claim(name), values)
    return full


def length(dim: str) -> Variable:
    """The symbolic length of a dimension, which follows ``pm.set_data``."""
    return pm.modelcontext(None).dim_lengths[dim]


def data(name: str, value: Any, dims: Sequence[str] | None = None) -> Variable:
    """Add ``pm.Data`` that keeps its dtype; ``pm.Data`` itself would narrow int64 counts to int32.

    Use it for the settings of a default prior too. They are then recorded, and other values need no new
    compilation. Those taken from the data come from `likebayes_pm.core.factory.scales`.
    """
    variable = pytensor.shared(np.array(value, order="C"), claim(name))
    pm.modelcontext(None).register_data_var(variable, dims=None if dims is None else tuple(dims))
    return variable
