"""Users' conditional probability tables, matched to a node's family by label."""

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.factory.supports import SIMPLEX
from likebayes_pm.io.tables.columns import find_column, is_default_index
from likebayes_pm.io.tables.reading import as_table
from likebayes_pm.networks.states import States, code_of, plain_label, spelling


def _unlabelled(axis: pd.Index, members: Sequence[str], states: States) -> bool:
    """Whether an axis over ``members`` only numbers its entries. If 0, 1, ... are the states, they are labels."""
    own = states.get(members[0], ()) if len(members) == 1 else ()
    return is_default_index(axis) and set(map(spelling, own)) != set(map(str, axis))


def labelled_entries(given: Any, family: Sequence[str], what: str, states: States) -> dict[tuple, Any] | None:
    """The values of a labelled table by (parent states..., state), or None for a bare array.

    A value is still a row of probabilities if the table labels its rows alone.
    """
    if isinstance(given, str | os.PathLike):
        given = as_table(given)
    if isinstance(given, xr.DataArray):
        given = given.to_series() if given.indexes else given.values
    if isinstance(given, pd.DataFrame):
        if parents := _parent_columns(given, family[:-1]):
            given = given.set_index(parents).rename_axis(list(family[:-1]))
        elif _unlabelled(given.index, family[:-1] or family, states) and is_default_index(given.columns):
            own = list(map(spelling, states.get(family[-1], ())))
            if _unlabelled(given.columns, family[-1:], states) or own == list(map(str, given.columns)):
                return None
        if len(family) == 1 and 1 in given.shape:
            given = given.iloc[0] if len(given) == 1 else given.iloc[:, 0]
        elif _unlabelled(given.columns, family[-1:], states):
            return _rows(given, family[:-1], what)
        else:
            given = given.rename_axis(columns=given.columns.name or family[-1]).stack()
    if isinstance(given, pd.Series):
        return None if _unlabelled(given.index, family, states) else _rows(given, family, what)
    if not isinstance(given, Mapping):
        return None
    entries: dict[tuple, Any] = {}
    for key, value in given.items():
        key = key if isinstance(key, tuple) else (key,)
        inner = labelled_entries(value, family[len(key) :], what, states) if len(key) < len(family) else None
        entries |= {key: value} if inner is None else {(*key, *rest): entry for rest, entry in inner.items()}
    return entries


def _parent_columns(table: pd.DataFrame, parents: Sequence[str]) -> list[Any]:
    """The columns that hold the parents' states, if there is one for each."""
    try:
        found = [find_column(table, parent) for parent in parents]
    except InputError:
        return []
    # A column of probabilities is a state, as "a" may be for a node whose parent is "A".
    named = all(
        name == parent or table[name].dtype.kind not in "iuf"
        for name, parent in zip(found, parents, strict=True)
    )
    return found if named else []


def _rows(table: Any, members: Sequence[str], what: str) -> dict[tuple, Any]:
    levels = [name if name in members else str(name).rpartition("::")[2] for name in table.index.names]
    if set(levels) == set(members) and len(levels) > 1:
        table = table.reorder_levels([levels.index(member) for member in members])
    elif any(name in members and name != member for name, member in zip(levels, members, strict=False)):
        raise InputError(f"{what} is indexed by {listing(levels)}. Index it by {listing(members)}.")
    if not table.index.is_unique:
        raise InputError(f"{what} repeats {table.index[table.index.duplicated()][0]!r}. Give each row once.")
    keys = (key if isinstance(key, tuple) else (key,) for key in table.index)
    return dict(zip(keys, table.to_numpy(), strict=True))


def own_states(given: Any, family: Sequence[str], what: str) -> Any:
    """The states that a table gives its node: their labels, or only their number."""
    entries = labelled_entries(given, family, what, {})
    if entries and (labels := [key[-1] for key in entries if len(key) == len(family)]):
        return list(dict.fromkeys(map(plain_label, labels)))
    return (as_numbers(next(iter(entries.values())) if entries else given, what).shape or (2,))[-1]


def table_values(given: Any, family: Sequence[str], states: States, what: str) -> NDArray:
    """A checked table with one axis for each member of ``family``: the parents, then the node."""
    labels = [states[member] for member in family]
    shape = tuple(map(len, labels))
    entries = labelled_entries(given, family, what, states)
    if entries is None:
        values = as_numbers(given, what)
        if values.shape == ():
            raise InputError(f"{what} is one number. Give the probability of each of {listing(labels[-1])}.")
        if values.shape not in {shape, (math.prod(shape[:-1]), shape[-1])}:
            raise InputError(f"{what} has shape {values.shape}. Give shape {shape}, over {listing(family)}.")
        return SIMPLEX.check(values.reshape(shape), what, labels)
    values = np.full(shape, np.nan)
    for key, value in entries.items():
        if len(key) > len(family) or np.shape(value) != shape[len(key) :]:
            raise InputError(
                f"{what} has {value!r} at {key!r}. Give a probability for each {listing(family)}."
            )
        cell = tuple(
            code_of(label, states[m], f"{m!r} in {what}") for label, m in zip(key, family, strict=False)
        )
        if not np.isnan(values[cell]).all():
            raise InputError(f"{what} repeats {key!r}. Give each entry once.")
        values[cell] = as_numbers(value, f"{what} at {key!r}")
    if np.isnan(values).any():
        cell = np.argwhere(np.isnan(values))[0]
        lacking = ", ".join(f"{m}={states[m][code]}" for m, code in zip(family, cell, strict=True))
        raise InputError(f"{what} has no probability for {lacking}. Give one for every combination.")
    return SIMPLEX.check(values, what, labels)


def table_frame(values: NDArray, family: Sequence[str], states: States) -> pd.DataFrame:
    """A table with a row for each combination of the parents' states and a column for each state."""
    *parents, node = family
    rows = list(itertools.product(*(states[parent] for parent in parents)))
    index = pd.MultiIndex.from_tuples(rows, names=parents) if parents else pd.Index([""])
    return pd.DataFrame(
        values.reshape(len(rows), -1),
        index.get_level_values(0) if len(parents) == 1 else index,
        pd.Index(states[node], name=node),
    )
