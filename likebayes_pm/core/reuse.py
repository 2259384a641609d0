"""Reusing what was built from a graph for any other graph of the same structure.

Models from one factory differ only in their ``pm.Data``. Rewriting their graphs takes far longer than fitting a
small one, so it is done once in a process, and what is slowest is kept on disk for later processes.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from pytensor.graph import Variable, graph_replace

from likebayes_pm.core import store
from likebayes_pm.core.collector import collector_paused
from likebayes_pm.core.flat_graphs import flatten
from likebayes_pm.core.graph_keys import lasting_key

_MOST_KEPT = 512
_kept: OrderedDict[Hashable, Any] = OrderedDict()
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
    key = purpose, graph
    with _rewriting:
        if (built := _kept.pop(key, None)) is None:
            with collector_paused():
                name = lasting_key(purpose, graph) if stored else None
                if (built := store.load(name)) is None:
                    with store.tidy_sources():
                        built = build(*_as_inputs(shared, inputs, outputs))
                    store.save(name, built)
        _kept[key] = built
        if len(_kept) > _MOST_KEPT:
            _kept.popitem(last=False)
    return built, shared


def _as_inputs(
    shared: list[Variable], inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> tuple[list[Variable], list[Variable]]:
    holders = {variable: variable.type() for variable in shared}
    inner = [output for output in outputs if output.owner is not None]
    copies = dict(zip(inner, graph_replace(inner, holders, strict=False) if holders else inner, strict=True))
    return [*inputs, *holders.values()], [(holders | copies).get(v, v) for v in outputs]
