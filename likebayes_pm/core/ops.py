"""PyTensor Ops over Numba kernels.

A subclass states a signature and names its kernels. It then runs natively in the Numba backend, and
through the same kernels in every other mode.

Ops for log-likelihoods with one term a site or step, whose sum is computed faster than the terms.
"""

import re
from collections.abc import Sequence
from contextvars import ContextVar
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph import Apply, FunctionGraph, Op, Variable, node_rewriter
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor.exceptions import ShapeError
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize, register_specialize

import likebayes_pm.core.jax_support  # noqa: F401  (lets JAX run these Ops)
from likebayes_pm.core.linking import external_call
from likebayes_pm.core.terse_ops import from_source

LINKED: ContextVar[dict[str, "KernelOp"]] = ContextVar("linked")
"""Set this to a dict to learn, by symbol, the Ops whose kernels a graph calls once compiled."""


class Slot(NamedTuple):
    """One input or output of a kernel: its dtype and the names of its axes."""

    dtype: str
    axes: tuple[str, ...]

    def __str__(self) -> str:
        return f"{np.dtype(self.dtype).str[1:]}({','.join(self.axes)})"

    def argument(self, value: Any) -> Any:
        """``value`` as the scalar, or the writable C array, that the kernel was compiled for."""
        array = np.asarray(value, self.dtype, order="C")
        return array[()] if not self.axes else array if array.flags.writeable else array.copy()

    def numba_type(self) -> Any:
        scalar = numba.from_dtype(np.dtype(self.dtype))
        return numba.types.Array(scalar, len(self.axes), "C") if self.axes else scalar


@cache
def parse_signature(signature: str) -> tuple[list[Slot], list[Slot]]:
    inputs, outputs = (
        [
            Slot(np.dtype(code).name, tuple(re.findall(r"\w+", axes)))
            for code, axes in re.findall(r"(\w+)\(([^)]*)\)", side)
        ]
        for side in signature.split("->")
    )
    return inputs, outputs


def write_signature(inputs: Sequence[Slot], outputs: Sequence[Slot]) -> str:
    return f"{','.join(map(str, inputs))}->{','.join(map(str, outputs))}"


class Kernels(NamedTuple):
    """The kernels of an Op. Only a `LikelihoodOp` has the last two."""

    value: Any
    pullback: Any = None
    """From the inputs, then a cotangent for each float output, to the gradient of each differentiable input."""
    total: Any = None
    """From the inputs to the sum of the terms."""
    gradient: Any = None
    """From the inputs to that sum, followed by its gradient for each differentiable input."""


class KernelOp(Op):
    """An Op that calls one kernel made with `likebayes_pm.core.kernels.kernel`.

    ``signature`` is a gufunc signature with a NumPy type code on each term: ``"f8(k,k),i8()->f8(k)"``.
    Inputs are cast to those types and reach the kernel as C-contiguous arrays, or as scalars for ``()``.
    The kernel must not change its inputs. It returns new arrays (or scalars), as a tuple if several.
    Axis lengths are not checked against each other, so the kernel must do that itself.

    An Op with ``differentiable`` inputs also has a pullback among its `Kernels`. There are no second
    derivatives: asking for one raises, so that no Hessian silently omits the Op.

    Settings fixed at compile time belong in ``__props__``; ``signature`` and ``kernels`` may then be
    properties.
    """

    __props__: ClassVar[tuple[str, ...]] = ()
    signature: Any
    kernels: Any
    differentiable: Any = ()

    def kernel(self) -> Any:
        return self.kernels.value

    def pullback_kernel(self) -> Any:
        if not hasattr(self, "kernels") or self.kernels.pullback is None:
            raise NotImplementedError(f"{self} has a first derivative only.")
        return self.kernels.pullback

    @property
    def input_slots(self) -> list[Slot]:
        return parse_signature(self.signature)[0]

    @property
    def output_slots(self) -> list[Slot]:
        return parse_signature(self.signature)[1]

    @property
    def gufunc_signature(self) -> str:
        return re.sub(r"\w+\(", "(", self.signature.replace(" ", ""))

    def make_node(self, *inputs: Any) -> Apply:
        tensors, lengths = [], dict[str, int]()
        for position, (value, slot) in enumerate(zip(inputs, self.input_slots, strict=True)):
            tensor = pt.as_tensor_variable(value).astype(slot.dtype)
            if tensor.ndim != len(slot.axes):
                raise TypeError(f"Input {position} of {self} has {tensor.ndim} axes; expected {slot}.")
            lengths |= {
                axis: n for axis, n in zip(slot.axes, tensor.type.shape, strict=True) if n is not None
            }
            tensors.append(tensor)
        outputs = [
            pt.tensor(dtype=slot.dtype, shape=[int(a) if a.isdigit() else lengths.get(a) for a in slot.axes])
            for slot in self.output_slots
        ]
        return Apply(self, tensors, outputs)

    def run(self, *inputs: Any) -> list[np.ndarray]:
        """Evaluate on NumPy values, with the one compiled overload that graphs use too."""
        input_slots, output_slots = parse_signature(self.signature)
        results = self.kernel()(*(slot.argument(v) for v, slot in zip(inputs, input_slots, strict=True)))
        results = results if isinstance(results, tuple) else (results,)
        return [np.asarray(value, slot.dtype) for value, slot in zip(results, output_slots, strict=True)]

    def link(self) -> tuple[Any, str]:
        """Compile or load the kernel for graphs to call; see `likebayes_pm.core.linking.external_call`."""
        return external_call(self.kernel(), [slot.numba_type() for slot in self.input_slots])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        for cell, value in zip(output_storage, self.run(*inputs), strict=True):
            cell[0] = value

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[tuple]:
        lengths: dict[str, Any] = {}
        for slot, shape in zip(self.input_slots, shapes, strict=True):
            lengths = dict(zip(slot.axes, shape, strict=True)) | lengths
        try:
            return [
                tuple(pt.constant(int(a), dtype="int64") if a.isdigit() else lengths[a] for a in slot.axes)
                for slot in self.output_slots
            ]
        except KeyError as error:
            raise ShapeError(f"The length of axis {error} is known only when {self} runs.") from None

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i in self.differentiable] * len(node.outputs) for i in range(len(node.inputs))]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence) -> list:
        weights = [
            output.zeros_like() if isinstance(cotangent.type, DisconnectedType) else cotangent
            for output, cotangent in zip(outputs, cotangents, strict=True)
            if output.dtype.startswith("float")
        ]
        return self.scatter(Pullback(self)(*inputs, *weights, return_list=True))

    def scatter(self, gradients: Sequence[Variable]) -> list[Variable]:
        """Place the gradients of the differentiable inputs among all the inputs."""
        found = dict(zip(self.differentiable, gradients, strict=True))
        return [found[i] if i in found else disconnected_type() for i in range(len(self.input_slots))]


class DerivedOp(KernelOp):
    """An Op that runs another of the kernels of ``op``."""

    __props__ = ("op",)

    def __init__(self, op: Any) -> None:
        self.op = op
        self.differentiable = op.differentiable

    def gradient_slots(self) -> list[Slot]:
        return [self.op.input_slots[i] for i in self.op.differentiable]


class Pullback(DerivedOp):
    """The reverse pass of ``op``."""

    def __init__(self, op: KernelOp) -> None:
        super().__init__(op)
        cotangents = [slot for slot in op.output_slots if slot.dtype.startswith("float")]
        self.signature = write_signature(op.input_slots + cotangents, self.gradient_slots())
        self.differentiable = (*op.differentiable, *range(len(op.input_slots), len(self.input_slots)))

    def kernel(self) -> Any:
        return self.op.pullback_kernel()

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence) -> list:
        raise no_second_derivative(self.op)


def no_second_derivative(op: KernelOp) -> NotImplementedError:
    return NotImplementedError(
        f"{op} has a gradient but no second derivative. "
        "For standard errors use likebayes_pm.fit_ml or fit_map, which differentiate the gradient."
    )


@register_funcify_and_cache_key(KernelOp)
def _native_function(op: KernelOp, node: Apply, **_: Any) -> tuple[Any, str]:
    call, symbol = op.link()
    LINKED.get({})[symbol] = op
    names = [f"x{i}" for i in range(len(op.input_slots))]
    arguments = [
        f"np.ascontiguousarray({name})" if slot.axes else f"{name}.item()"
        for name, slot in zip(names, op.input_slots, strict=True)
    ]
    results = [f"y{i}" for i in range(len(op.output_slots))]
    outputs = [
        name if slot.axes else f"np.array({name}, np.{slot.dtype})"
        for name, slot in zip(results, op.output_slots, strict=True)
    ]
    lines = [
        f"{', '.join(results)} = call(({', '.join(arguments)},))  # {symbol}",
        f"return {', '.join(outputs)}",
    ]
    return from_source("run_kernel", names, lines, call=call)


_SCALAR = Slot("float64", ())


class LikelihoodOp(KernelOp):
    """A `KernelOp` whose one output holds pointwise log-likelihood terms.

    A plain sum of the terms, as in a model's logp, is rewritten to one call of its ``gradient`` kernel, or
    of ``total`` if no gradient is wanted. Anything between the Op and the sum hides the match, so
    return the terms bare from the density and let the kernels give ``-inf`` for bad parameters.
    """

    def total_kernel(self) -> Any:
        return self.kernels.total

    def gradient_kernel(self) -> Any:
        return self.kernels.gradient


class TotalAndGradient(DerivedOp):
    def __init__(self, op: LikelihoodOp) -> None:
        super().__init__(op)
        self.signature = write_signature(op.input_slots, [_SCALAR, *self.gradient_slots()])

    def kernel(self) -> Any:
        return self.op.gradient_kernel()

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence) -> list:
        if not all(isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:]):
            raise no_second_derivative(self.op)
        return self.scatter([cotangents[0] * gradient for gradient in outputs[1:]])


class Total(DerivedOp):
    def __init__(self, op: LikelihoodOp) -> None:
        super().__init__(op)
        self.signature = write_signature(op.input_slots, [_SCALAR])

    def kernel(self) -> Any:
        return self.op.total_kernel()

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence) -> list:
        _, *gradients = TotalAndGradient(self.op)(*inputs, return_list=True)
        return self.scatter([cotangents[0] * gradient for gradient in gradients])


@register_canonicalize
@node_rewriter([Sum])
def sum_terms_in_kernel(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    terms = node.inputs[0].owner
    if terms is None or not isinstance(terms.op, LikelihoodOp) or node.outputs[0].ndim > 0:
        return None
    return TotalAndGradient(terms.op)(*terms.inputs, return_list=True)[:1]


@register_specialize
@node_rewriter([TotalAndGradient])
def drop_unused_gradient(fgraph: FunctionGraph, node: Apply) -> dict[Variable, Variable] | None:
    if any(fgraph.clients[gradient] for gradient in node.outputs[1:]):
        return None
    return {node.outputs[0]: Total(node.op.op)(*node.inputs)}
