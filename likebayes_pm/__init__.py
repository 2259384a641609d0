"""The textbook models of evolutionary genomics as PyMC models, and likelihood and Bayesian routes on any.

Each subpackage lists its public names in its ``__init__.pyi``. They are gathered here and imported on
first use, so ``import likebayes_pm`` does not import PyMC.
"""

import importlib as _importlib
import time as _time
from typing import Any

from likebayes_pm import alignment, cli, core, counts, hmm, inference, io, markov, networks, phylo, results
from likebayes_pm.core.home import find_room_for_pytensor as _find_room_for_pytensor

__version__ = "0.3.0"
_IMPORTED_AT = _time.time_ns()
_find_room_for_pytensor()

_HOMES = {
    name: package
    for package in (core, inference, io, counts, markov, hmm, phylo, alignment, networks, results, cli)
    for name in package.__all__
}
__all__ = sorted(_HOMES)
_NAMESPACES = (
    "alignment",
    "counts",
    "extend",
    "hmm",
    "inference",
    "io",
    "markov",
    "networks",
    "phylo",
    "results",
)


def __getattr__(name: str) -> Any:
    if name == "extend":  # it imports PyMC
        return _importlib.import_module("likebayes_pm.extend")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_HOMES[name], name)


def __dir__() -> list[str]:
    return [*__all__, *_NAMESPACES]
