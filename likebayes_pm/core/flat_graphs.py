"""The one way to tell that two PyTensor graphs have the same structure.

`flatten` lists a graph's steps without the names or identities of its variables. Within a process, compare or
hash the result. Between processes, compare its `digest`.
"""

import hashlib
import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, Op, Type, Variable
from pytensor.graph.fg import AbstractFunctionGraph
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


def digest(value: Any, admit: Callable[[Any], bool] = lambda part: True) -> str | None:
    """The SHA-256 of a `FlatGraph`, or of plain data that may hold some, which is the same in every process.

    Classes and functions count by their names alone. The result is None if one has no importable name, as a
    lambda has not, or if ``admit`` is false of any class, function, array or other object within ``value``.
    """
    file = io.BytesIO()
    try:
        _CanonicalPickler(file, admit).dump(value)
    except (pickle.PicklingError, AttributeError, TypeError, ValueError, RecursionError):
        return None
    return hashlib.sha256(file.getbuffer()).hexdigest()


class _CanonicalPickler(pickle.Pickler):
    """Equal pickles mean equal objects, provided that the code which they name is the same."""

    def __init__(self, file: io.BytesIO, admit: Callable[[Any], bool]) -> None:
        super().__init__(file, protocol=5)
        self.fast = True  # no memo, which would tell equal objects from identical ones
        self._admit = admit

    def reducer_override(self, value: Any) -> Any:
        if not self._admit(value):
            raise pickle.PicklingError(f"A {type(value).__name__} is not admitted.")
        if isinstance(value, AbstractFunctionGraph):
            return tuple, (flatten(value.inputs, value.outputs)[0],)
        if isinstance(value, Variable):
            raise pickle.PicklingError("An Op keeps a graph of its own.")
        if type(value) is np.ndarray:  # whose own pickle would say whether it can be written to
            entries = value.tolist() if value.dtype.hasobject else value.tobytes()
            return tuple, ((value.dtype.str, value.shape, entries),)
        return NotImplemented
