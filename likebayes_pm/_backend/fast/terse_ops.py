"""Two of PyTensor's Ops with fixed error messages. Numba takes seconds to compile one that holds a number."""

from typing import Any

from pytensor.graph import Apply, FunctionGraph, Variable, node_rewriter
from pytensor.graph.rewriting.basic import WalkingGraphRewriter
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor.basic import Split
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.type_other import NoneTypeT

from likebayes_pm._backend.fast.ops import from_source


class TerseSplit(Split):
    pass


class TerseSpecifyShape(SpecifyShape):
    pass


@node_rewriter([Split, SpecifyShape])
def _make_terse(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    if type(node.op) not in (Split, SpecifyShape):
        return None
    op = TerseSplit(node.op.len_splits, node.op.axis) if isinstance(node.op, Split) else TerseSpecifyShape()
    return Apply(op, node.inputs, [output.type() for output in node.outputs]).outputs


TERSE = WalkingGraphRewriter(_make_terse)
"""The rewrite that puts them in. It belongs after all others."""


@register_funcify_and_cache_key(TerseSplit)
def _split(op: TerseSplit, **_: Any) -> tuple[Any, str]:
    parts = range(op.len_splits)
    wrong = [f"end{op.len_splits} != x.shape[{op.axis}]", *(f"sizes[{i}] < 0" for i in parts)]
    fail = "raise ValueError('The sizes of a split do not add up to the length of the axis.')"
    lines = [f"if len(sizes) != {op.len_splits}: {fail}", "end0 = 0"]
    lines += [f"end{i + 1} = end{i} + np.int64(sizes[{i}])" for i in parts]
    lines += [f"if {' or '.join(wrong)}: {fail}"]
    lines += ["return " + ", ".join(f"x[{':, ' * op.axis}end{i}:end{i + 1}]" for i in parts)]
    return from_source("split", ["x", "sizes"], lines)


@register_funcify_and_cache_key(TerseSpecifyShape)
def _specify_shape(op: TerseSpecifyShape, node: Apply, **_: Any) -> tuple[Any, str]:
    lengths = node.inputs[1:]
    lines = [
        f"if x.shape[{axis}] != n{axis}: raise AssertionError('Axis {axis} of a value has the wrong length.')"
        for axis, length in enumerate(lengths)
        if not isinstance(length.type, NoneTypeT)
    ]
    return from_source("specify_shape", ["x", *(f"n{i}" for i in range(len(lengths)))], [*lines, "return x"])
