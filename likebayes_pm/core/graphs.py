"""Reading and evaluating PyTensor graphs without waiting for Numba."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pickle import PicklingError
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, Constant, Variable, graph_replace, vectorize_graph
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.link.vm import VMLinker
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Eye
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import SpecifyShape

from likebayes_pm._backend.graphs import python_linker
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.flat_graphs import FlatGraph, flatten
from likebayes_pm.core.reuse import reuse

_FAILED_CHECKS_TO_MINUS_INF = "local_check_parameter_to_ninf_switch"
_BATCH_BYTES = 2**21  # of output, for the draws that are evaluated at once
_WORKING_BYTES = 2**25  # of the largest array that those draws need on the way


def _mode(*rewrites: str) -> Mode:
    return Mode(python_linker(), RewriteDatabaseQuery(rewrites, exclude=["cxx_only"]))


class _Evaluator:
    """A PyTensor function that can be pickled as its rewritten graph."""

    def __init__(self, inputs: list[Variable], outputs: list[Variable], mode: Mode, **options: Any) -> None:
        self.lock = threading.Lock()  # the function keeps its inputs in storage of its own
        self.function = pytensor.function(
            inputs, outputs, mode=mode, on_unused_input="ignore", allow_input_downcast=True, **options
        )

    def __reduce__(self) -> tuple:
        maker = self.function.maker
        if not isinstance(maker.linker, VMLinker):
            raise PicklingError("The graph was rewritten for Numba.")
        return _relink, (flatten(maker.fgraph.inputs, maker.fgraph.outputs)[0],)


def _relink(graph: FlatGraph) -> _Evaluator:
    return _Evaluator(*graph.variables(), _mode(), accept_inplace=True)


def _evaluator(stable: bool, inputs: list[Variable], outputs: list[Variable]) -> _Evaluator:
    if any(map(_has_loop, ancestors(outputs))):
        return _Evaluator(
            inputs, outputs, pytensor.compile.get_mode("NUMBA").including(_FAILED_CHECKS_TO_MINUS_INF)
        )
    rewrites = ["minimum_compile", "merge", "py_only", "inline_ofg_expansion"]
    if stable:
        rewrites += ["canonicalize", "stabilize", "specialize", "ShapeOpt", _FAILED_CHECKS_TO_MINUS_INF]
    return _Evaluator(inputs, outputs, _mode(*rewrites))


def _evaluator_of_draws(
    stable: bool, count: int, inputs: list[Variable], outputs: list[Variable]
) -> _Evaluator:
    """The first ``count`` inputs gain an axis."""
    identities = [v for v in ancestors(outputs) if isinstance(v.owner_op, Eye)]
    if not set(inputs[:count]).isdisjoint(ancestors(identities)):
        # An identity matrix that takes its size from a parameter's shape would be built anew for each draw, and
        # PyTensor's rewrites then log a traceback. This takes the size from the data instead.
        outputs = list(rewrite_graph(outputs, include=("ShapeOpt", "useless", "canonicalize"), clone=True))
    batched = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in inputs[:count]}
    return _evaluator(stable, [*batched.values(), *inputs[count:]], vectorize_graph(outputs, batched))


def _has_loop(variable: Variable) -> bool:
    op = variable.owner.op if variable.owner else None
    op = getattr(op, "core_op", op)
    return isinstance(op, Scan) or (
        isinstance(op, HasInnerGraph) and any(map(_has_loop, ancestors(op.inner_outputs)))
    )


def interpret(
    inputs: Sequence[Variable], outputs: Sequence[Variable], *, stable: bool = False
) -> Callable[..., list[NDArray]]:
    """A function that evaluates ``outputs`` through NumPy and our kernels, ready in milliseconds.

    Use ``stable`` for densities: it applies PyTensor's numerical rewrites, and turns a failed parameter
    check into ``-inf``. A graph with a ``scan`` is too slow to interpret and is compiled instead.
    """
    return _interpret(_evaluator, inputs, outputs, stable)


def _interpret(
    build: Callable[..., _Evaluator], inputs: Sequence[Variable], outputs: Sequence[Variable], *settings: Any
) -> Callable[..., list[NDArray]]:
    """``settings`` go to ``build``, and the first says whether the graph is stabilised."""
    outputs = [pt.as_tensor(output, allow_xtensor_conversion=True) for output in outputs]
    purpose = build.__name__, *settings
    built, shared = reuse(purpose, inputs, outputs, partial(build, *settings), stored=settings[0])

    def evaluate(*values: Any) -> list[NDArray]:
        with built.lock, np.errstate(all="ignore"):
            return built.function(*values, *(variable.get_value(borrow=True) for variable in shared))

    return evaluate


def interpret_draws(
    inputs: Sequence[Variable], outputs: Sequence[Variable], *, stable: bool = False
) -> Callable[..., list[NDArray]]:
    """Like `interpret`, but every input and output gains a first axis over draws."""
    if not inputs:
        constant = interpret([], outputs, stable=stable)
        return lambda: [value[None] for value in constant()]
    try:
        function = _interpret(_evaluator_of_draws, inputs, outputs, stable, len(inputs))
    except (NotImplementedError, TypeError, ValueError):  # some Op cannot be vectorised
        return _draw_by_draw(interpret(inputs, outputs, stable=stable))

    step = 1  # draws at a time; grows once the size of a draw's output is known
    working_bytes = _working_bytes(inputs, outputs)

    def evaluate(*values: NDArray) -> list[NDArray]:
        nonlocal step
        count = len(values[0])
        arrays: list[NDArray] = []
        start, max_step = 0, max(1, _WORKING_BYTES // working_bytes())
        while start < count:
            rows = slice(start, start + min(step, max_step))
            parts = function(*(value[rows] for value in values))
            if not arrays:
                shapes = [p.shape[p.ndim - o.ndim :] for p, o in zip(parts, outputs, strict=True)]
                arrays = [np.empty((count, *s), p.dtype) for s, p in zip(shapes, parts, strict=True)]
            for array, part in zip(arrays, parts, strict=True):
                array[rows] = part
            start = rows.stop
            step = max(1, _BATCH_BYTES // max(1, sum(array[0].nbytes for array in arrays)))
        return arrays

    return evaluate


def _working_bytes(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Callable[[], int]:
    """A function that estimates, under the present data, the largest array that one draw needs.

    That can be far larger than the output: a sum has a term for each row of the data, and a Gaussian process
    factorises a matrix with a row and a column for each.
    """
    data = [v for v in ancestors(outputs) if isinstance(v, Constant | SharedVariable)]
    varying, sides = set(inputs), []
    for node in toposort(outputs):
        if varying.isdisjoint(node.inputs):
            continue
        varying.update(node.outputs)
        if isinstance(node.op, Blockwise):
            for operand, axes in zip(node.inputs, node.op.inputs_sig, strict=True):
                if operand in varying and len(axes) == 2 and axes[0] == axes[1]:  # a square matrix
                    sides.append(operand.type.shape[-1])

    def estimate() -> int:
        rows = max(
            (length for array in map(_stored, data) for length in getattr(array, "shape", ())), default=1
        )
        return 8 * max([1, rows, *((side or rows) ** 2 for side in sides)])

    return estimate


def _stored(variable: Any) -> Any:
    return variable.data if isinstance(variable, Constant) else variable.get_value(borrow=True)


def _draw_by_draw(function: Callable[..., list[NDArray]]) -> Callable[..., list[NDArray]]:
    def evaluate(*values: NDArray) -> list[NDArray]:
        rows = [function(*draw) for draw in zip(*values, strict=True)]
        return [np.stack(column) for column in zip(*rows, strict=True)]

    return evaluate


def current_values(variables: Sequence[Any]) -> list[NDArray]:
    """The values now of variables that depend on constants and ``pm.Data`` alone."""
    variables = [pt.as_tensor(variable, allow_xtensor_conversion=True) for variable in variables]
    computed = [v for v in variables if not isinstance(v, Constant | SharedVariable)]
    found = dict(zip(computed, interpret([], computed)(), strict=True)) if computed else {}
    return [found[v] if v in found else np.asarray(_stored(v)) for v in variables]


def unwrap(variable: Variable) -> Variable:
    """Look through the Ops that keep a value as it is: views, shape annotations and added leading axes."""
    while variable.owner is not None:
        op = variable.owner.op
        if not (
            isinstance(op, ViewOp | SpecifyShape) or (isinstance(op, DimShuffle) and op.is_left_expand_dims)
        ):
            break
        variable = variable.owner.inputs[0]
    return variable


def require_model(model: Any) -> None:
    if not isinstance(model, pm.model.core.BaseModel):
        raise InputError(
            f"Expected a pm.Model, but got {type(model).__name__}. Pass what a factory returned."
        )


def random_parents(model: pm.Model, variables: Iterable[Variable]) -> list[Variable]:
    """The model's random variables that ``variables`` are computed from directly, in the model's order."""
    rvs = model.basic_RVs
    found = set(ancestors(list(variables), blockers=rvs))
    return [rv for rv in rvs if rv in found]


def substitute(outputs: Sequence[Variable], replacements: Mapping[Variable, Variable]) -> list[Variable]:
    """Copy ``outputs`` with some variables replaced. Replacements that do not occur are ignored."""
    present = set(ancestors(outputs, blockers=list(replacements)))
    used = {old: new for old, new in replacements.items() if old in present}
    inner = [output for output in outputs if output not in replacements]
    copies = dict(zip(inner, graph_replace(inner, used, strict=False), strict=True)) if used and inner else {}
    return [replacements.get(output, copies.get(output, output)) for output in outputs]


def rebuild(
    outputs: Sequence[Variable], change: Callable[[Apply, list[Variable]], Variable | None]
) -> list[Variable]:
    """``outputs`` with some nodes replaced, and copies of whatever is computed from those.

    ``change`` sees each original node with its new inputs, and returns what replaces its value, or None.
    """
    copies: dict[Variable, Variable] = {}
    for node in toposort(outputs):
        inputs = [copies.get(variable, variable) for variable in node.inputs]
        if (new := change(node, inputs)) is not None:
            copies[node.out] = node.out.type.filter_variable(new, allow_convert=True)
        elif inputs != node.inputs:
            copies |= zip(node.outputs, node.clone_with_new_inputs(inputs, strict=False).outputs, strict=True)
    return [copies.get(output, output) for output in outputs]


def own_graph(model: pm.Model, rv: Variable) -> list[Variable]:
    """``rv`` and what it is made of, such as a mixture's components, short of the model's other variables."""
    others = set(model.basic_RVs) - {rv}
    return [variable for variable in ancestors([rv], blockers=others) if variable not in others]


def in_terms_of_values(model: pm.Model, outputs: Sequence[Variable]) -> tuple[list[Variable], list[Variable]]:
    """Cut ``outputs`` loose from the model's random variables.

    Returns a fresh input for each free variable, on its own scale and in the model's order, and the outputs
    as functions of these. Observed variables are replaced by their data.
    """
    inputs = [rv.type(name=rv.name) for rv in model.free_RVs]
    replacements = dict(zip(model.free_RVs, inputs, strict=True))
    replacements |= {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    return inputs, substitute([pt.as_tensor(o, allow_xtensor_conversion=True) for o in outputs], replacements)


def shape_of(variable: Variable) -> tuple[int, ...]:
    """The shape now of a variable, which may be random."""
    if None not in variable.type.shape:
        return tuple(variable.type.shape)
    [shape] = interpret([], [variable.shape], stable=True)()
    return tuple(int(n) for n in shape)
