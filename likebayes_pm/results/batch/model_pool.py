"""Fitting many models of one structure at the cost of compiling one."""

from collections.abc import Hashable
from typing import Any

import cloudpickle

from likebayes_pm.results.fingerprints import model_structure

_MAX_COPIES = 32


class ModelPool:
    """Private copies of models. A route keeps what it compiled on the copy, which then takes other data."""

    def __init__(self) -> None:
        self._copies: dict[tuple[Hashable, str], tuple[Any, list[Any]]] = {}

    def equivalent(self, name: Hashable, model: Any) -> Any:
        """A model equal to ``model``, until the next call with this ``name``."""
        from likebayes_pm._backend.pymc_names import set_coords  # a batch without models needs no PyMC

        digest, data = model_structure(model)
        kept = self._copies.pop((name, digest), None)
        copy, slots = kept or cloudpickle.loads(cloudpickle.dumps((model, data)))
        for slot, variable in zip(slots, data, strict=True):
            slot.set_value(variable.get_value())
            slot.tag = variable.tag  # a prior's scale records there which data it came from
        set_coords(copy, model.coords)
        self._copies[name, digest] = copy, slots  # now the most recently used
        if len(self._copies) > _MAX_COPIES:
            del self._copies[next(iter(self._copies))]
        return copy
