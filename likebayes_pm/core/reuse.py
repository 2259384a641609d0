"""Reusing what was built from a graph for any other graph of the same structure.

Models from one factory differ only in their ``pm.Data``. Rewriting their graphs takes far longer than fitting a
small one, so it is done once in a process.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Variable, graph_replace
from pytensor.graph.traversal import toposort

from likebayes_pm.core.collector import collector_paused

_MOST_KEPT = 512
_kept: OrderedDict[Hashable, Any] = OrderedDict()


def _structure(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> tuple[Hashable, list[Variable]]:
    """A key that is equal for graphs that compute the same function, and the graph's shared variables."""
    numbers = {variable: position for position, variable in enumerate(inputs)}
    shared: list[Variable] = []

    def refer(variable: Variable) -> Hashable:
        if variable in numbers:
            return numbers[variable]
        if isinstance(variable, Constant):
            return variable.type, variable.signature()
        numbers[variable] = len(numbers)
        if isinstance(variable, SharedVariable):
            shared.append(variable)
        return variable.type, isinstance(variable, SharedVariable)

    steps = []
    for node in toposort(outputs, blockers=inputs):
        steps.append((node.op, *map(refer, node.inputs), *map(refer, node.outputs)))
    return (tuple(v.type for v in inputs), tuple(steps), tuple(map(refer, outputs))), shared


def reuse[T](
    purpose: Hashable,
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    build: Callable[[list[Variable], list[Variable]], T],
) -> tuple[T, list[Variable]]:
    """``build(inputs, outputs)``, or its result for an earlier graph like this one.

    ``build`` sees the shared variables as further inputs. They are returned too, and the caller passes their
    values on each use.
    """
    structure, shared = _structure(inputs, outputs)
    key = purpose, structure
    if (built := _kept.pop(key, None)) is None:
        holders = {variable: variable.type() for variable in shared}
        inner = [output for output in outputs if output.owner is not None]
        copies = dict(
            zip(inner, graph_replace(inner, holders, strict=False) if holders else inner, strict=True)
        )
        with collector_paused():
            built = build([*inputs, *holders.values()], [(holders | copies).get(v, v) for v in outputs])
    _kept[key] = built
    if len(_kept) > _MOST_KEPT:
        _kept.popitem(last=False)
    return built, shared
