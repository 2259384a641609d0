"""The labels of a node's states, and the names that a node gives to its variable and dimension in a model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, listing

type States = dict[str, tuple[Any, ...]]

MAX_STATES = 10_000
_RESERVED_DIMENSIONS = {"chain", "draw", "sample", "row", "node", "rows", "observed_rows"}


def plain_label(label: Any) -> Any:
    """A label as a string, boolean or number of Python's own; 1.0 becomes 1."""
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label if isinstance(label, str | int | float) else str(label)


def spelling(label: Any) -> str:
    """What two labels share if they are the same: 1, 1.0 and "1", or True, "TRUE" and "true"."""
    text = str(plain_label(label))
    return text.title() if text in {"TRUE", "FALSE", "true", "false"} else text


def code_of(label: Any, states: Sequence[Any], what: str) -> int:
    """The position of ``label`` among ``states``."""
    if isinstance(label, str) and label in states:
        return states.index(label)
    spellings = [spelling(state) for state in states]
    if spelling(label) not in spellings:
        raise InputError(
            f"{what} is {plain_label(label)!r}, but its states are {listing(states, 20)}. Use one of them."
        )
    return spellings.index(spelling(label))


def state_labels(given: Any, node: str) -> tuple[Any, ...]:
    """A node's states from a list of labels, or from a number n for 0 to n - 1."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        return tuple(range(whole_number(given, f"The number of states of {node!r}", maximum=MAX_STATES)))
    labels = tuple(map(plain_label, sorted(given, key=str) if isinstance(given, set | frozenset) else given))
    if not 0 < len(labels) <= MAX_STATES:
        raise InputError(f"{node!r} has {len(labels):,} states. Give it from 1 to {MAX_STATES:,}.")
    if len(set(map(spelling, labels))) < len(labels):
        raise InputError(
            f"Two of the states of {node!r}, {listing(labels, 20)}, are the same. Spell each one way."
        )
    return labels if len({type(label) for label in labels}) == 1 else tuple(map(str, labels))


def by_node(given: Any, what: str) -> dict[str, Any]:
    """An optional mapping whose keys are nodes."""
    if given is not None and not isinstance(given, Mapping) and not hasattr(given, "items"):
        raise InputError(f"{what} is {given!r}. Give a mapping with the nodes' names as its keys.")
    return {} if given is None else {str(node): value for node, value in given.items()}


def _safe(node: str) -> str:
    return node.replace("/", "∕")  # PyMC and netCDF forbid the slash, so a look-alike stands in


def table_name(node: str) -> str:
    """The variable that holds the node's table."""
    return f"{_safe(node)}_probs"


def state_dimension(node: str) -> str:
    """The dimension over the node's states: the node's own name, unless that means something else."""
    return f"{_safe(node)}_state" if node in _RESERVED_DIMENSIONS or node.endswith("_probs") else _safe(node)
