"""The base of everything that `save` can write."""

from dataclasses import dataclass, field
from typing import Any

LIVE = {"saved": False}
"""Field metadata for what is not saved, such as a model; the field must have a default."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result:
    """A frozen dataclass that survives `save` and `load` whole.

    A subclass must be a public name of ``likebayes_pm``, since a file records it by that name. Its fields
    may hold None, booleans, numbers, strings, NumPy arrays, pandas and xarray objects, other results, and
    tuples, lists, frozensets and dicts of these.
    """

    def settle(self) -> None:
        """Compute whatever is lazy and needs the model. `save` calls this first."""


def live_field() -> Any:
    """A field that is None after `load`. If it is called ``model``, ``load(path, model)`` fills it in."""
    return field(default=None, metadata=LIVE)
