"""Reusing what was built from a graph for any other graph of the same structure.

Models from one factory differ only in their ``pm.Data``. Rewriting their graphs takes far longer than fitting a
small one, so it is done once in a process, and what is slowest is kept on disk for later processes.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph import Variable, graph_replace

from likebayes_pm._backend.cache_files import load_object, save_object
from likebayes_pm._backend.graphs import compiling, rewriting_environment
from likebayes_pm.core.flat_graphs import FlatGraph, digest, flatten

_MAX_IN_MEMORY = 512
_MAX_STORED_CONSTANT = 1024  # entries; anything larger is someone's data, which has no place in a cache
_LIBRARIES = ("likebayes_pm", "pymc", "pytensor", "numpy", "scipy", "numba", "llvmlite")
_PYTHON = ("builtins", "collections", "copyreg", "functools")

_in_memory: OrderedDict[Hashable, Any] = OrderedDict()
_rewriting = threading.RLock()  # plain PyMC and the samplers' own threads come here outside any route


def reuse[T](
    purpose: Hashable,
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    build: Callable[[list[Variable], list[Variable]], T],
    stored: bool = False,
) -> tuple[T, list[Variable]]:
    """``build(inputs, outputs)``, or its result for an earlier graph like this one.

    ``build`` sees the shared variables as further inputs. They are returned too, and the caller passes their
    values on each use. A ``stored`` result is pickled to disk, so it must depend on nothing but ``purpose``
    and the graph.
    """
    graph, shared = flatten(inputs, outputs)
    with _rewriting:
        built = _in_memory.pop((purpose, graph), None)
        if built is None:
            key = disk_key(purpose, graph) if stored else None
            built = load_object(key)
            if built is None:
                with compiling():
                    built = build(*_as_inputs(shared, inputs, outputs))
                save_object(key, built)
        _in_memory[purpose, graph] = built  # now the most recently used
        if len(_in_memory) > _MAX_IN_MEMORY:
            _in_memory.popitem(last=False)
    return built, shared


def disk_key(purpose: Hashable, graph: FlatGraph) -> str | None:
    """A digest that differs whenever the result of rewriting ``graph`` might; None if that cannot be told."""
    environment = rewriting_environment()
    return None if environment is None else digest((environment, purpose, graph), admit=_may_be_stored)


def _may_be_stored(part: Any) -> bool:
    """False for a user's data, and for a user's code, which could change unnoticed."""
    if isinstance(part, type | FunctionType | BuiltinFunctionType):
        return str(part.__module__).partition(".")[0] in _LIBRARIES + _PYTHON
    if isinstance(part, np.ndarray):
        return part.size <= _MAX_STORED_CONSTANT
    return not isinstance(part, FromFunctionOp)  # which is pickled as the mere name of a user's function


def _as_inputs(
    shared: list[Variable], inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> tuple[list[Variable], list[Variable]]:
    """The graph with a further input in place of each shared variable."""
    placeholders = {variable: variable.type() for variable in shared}
    computed = [output for output in outputs if output.owner is not None]
    copies = graph_replace(computed, placeholders, strict=False) if placeholders else computed
    replaced = placeholders | dict(zip(computed, copies, strict=True))
    return [*inputs, *placeholders.values()], [replaced.get(output, output) for output in outputs]
