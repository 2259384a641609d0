"""A PyTensor graph as a flat list of steps, without names or identities, to compare or to pickle."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, Op, Type, Variable
from pytensor.graph.traversal import toposort


class Literal:
    """A constant, equal to any other of its type and value."""

    def __init__(self, constant: Constant) -> None:
        self.kind, self.data = constant.type, constant.data
        self._signature = constant.type, constant.signature()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self._signature == other._signature

    def __hash__(self) -> int:
        return hash(self._signature)

    def __reduce__(self) -> tuple:
        return _literal, (self.kind, self.data)


def _literal(kind: Type, data: Any) -> Literal:
    return Literal(kind.make_constant(data))


class Fresh(NamedTuple):
    """The first mention of a variable. Later ones give its number in the order of first mentions."""

    kind: Type
    shared: bool


type Mention = int | Fresh | Literal


class FlatGraph(NamedTuple):
    """Graphs that are equal in this form compute the same function."""

    inputs: tuple[Type, ...]
    steps: tuple[tuple[Op, tuple[Mention, ...], tuple[Mention, ...]], ...]
    outputs: tuple[Mention, ...]

    def variables(self) -> tuple[list[Variable], list[Variable]]:
        """The inputs and outputs of a new graph of this form, which must have no shared variables."""
        known = [kind() for kind in self.inputs]

        def variable(mention: Mention) -> Variable:
            if isinstance(mention, Literal):
                return mention.kind.make_constant(mention.data)
            if isinstance(mention, Fresh):
                known.append(mention.kind())
                return known[-1]
            return known[mention]

        for op, inputs, outputs in self.steps:
            Apply(op, list(map(variable, inputs)), list(map(variable, outputs)))
        return known[: len(self.inputs)], list(map(variable, self.outputs))


def flatten(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> tuple[FlatGraph, list[Variable]]:
    """The graph from ``inputs`` to ``outputs``, and its shared variables in the order of their mention."""
    numbers = {variable: position for position, variable in enumerate(inputs)}
    shared: list[Variable] = []

    def mention(variable: Variable) -> Mention:
        if variable in numbers:
            return numbers[variable]
        if isinstance(variable, Constant):
            return Literal(variable)
        numbers[variable] = len(numbers)
        if isinstance(variable, SharedVariable):
            shared.append(variable)
        return Fresh(variable.type, isinstance(variable, SharedVariable))

    steps = tuple(
        (node.op, tuple(map(mention, node.inputs)), tuple(map(mention, node.outputs)))
        for node in toposort(outputs, blockers=inputs)
    )
    return FlatGraph(tuple(v.type for v in inputs), steps, tuple(map(mention, outputs))), shared
