"""The two bases for a PyTensor Op that runs Numba kernels: `KernelOp`, and `LikelihoodOp` for a likelihood.

A subclass states a signature and names its kernels. It then runs in every mode of PyTensor, JAX included.
"""

import importlib
import re
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph import Apply, FunctionGraph, Op, Variable, node_rewriter
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.tensor.exceptions import ShapeError
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize, register_specialize

from likebayes_pm._backend.graphs import register_kernel_op
from likebayes_pm.core.errors import ModelError

_TERM = r"([biuf][1248])\(([\w,]*)\)"
_SIGNATURE = re.compile(rf"{_TERM}(,{_TERM})*->({_TERM}(,{_TERM})*)?")


class Kernels(NamedTuple):
    """The kernels of an Op. Each takes the Op's inputs, and returns a tuple if it has several results."""

    value: Any
    """Returns the outputs."""
    pullback: Any = None
    """Also takes a weight shaped like each float output. Returns the gradients of the outputs' weighted sum."""
    total: Any = None
    """For a `LikelihoodOp`: returns the sum of the terms."""
    gradient: Any = None
    """For a `LikelihoodOp`: returns the sum of the terms, and then its gradients."""


class Slot(NamedTuple):
    """One input or output of a kernel: its dtype and the names of its axes."""

    dtype: str
    axes: tuple[str, ...]

    def __str__(self) -> str:
        return f"{np.dtype(self.dtype).str[1:]}({','.join(self.axes)})"

    def argument(self, value: Any) -> Any:
        """``value`` as the scalar, or the writable C array, that the kernel was compiled for."""
        array = np.asarray(value, self.dtype, order="C")
        if not self.axes:
            return array[()]
        return array if array.flags.writeable else array.copy()


_SCALAR = Slot("float64", ())


@cache
def parse_signature(signature: str) -> tuple[list[Slot], list[Slot]]:
    """The inputs and the outputs of a signature such as ``"f8(k,k),i8()->f8(k)"``."""
    compact = "".join(signature.split())
    if not _SIGNATURE.fullmatch(compact):
        raise ModelError(
            f"The signature {signature!r} cannot be read. Give each input and output a NumPy type code and "
            "the names of its axes, as in 'f8(k,k),i8()->f8(k)'."
        )

    def slots(side: str) -> list[Slot]:
        terms = re.findall(_TERM, side)
        return [Slot(np.dtype(code).name, tuple(re.findall(r"\w+", axes))) for code, axes in terms]

    inputs, outputs = compact.split("->")
    return slots(inputs), slots(outputs)


def write_signature(inputs: Sequence[Slot], outputs: Sequence[Slot]) -> str:
    return f"{','.join(map(str, inputs))}->{','.join(map(str, outputs))}"


class KernelOp(Op):
    """An Op that calls functions made with `kernel`.

    Attributes
    ----------
    signature : str
        A gufunc signature with a NumPy type code on each term. Inputs are cast to those types, and reach a
        kernel as C-contiguous arrays, or as scalars for ``()``. Axes of one name are not checked to be of
        one length, so the kernels must do that.
    kernels : Kernels
        They must not change their inputs, and must return new arrays or scalars.
    differentiable : tuple of int
        The positions of the inputs that have a gradient, in the order in which the kernels return them.
        Asking for a second derivative raises an error, so that no Hessian silently omits the Op.

    Settings fixed at compile time belong in ``__props__``, and ``signature`` and ``kernels`` may then be
    properties. To put off making one kernel until it is needed, override the method that returns it.

    Examples
    --------
    >>> import numpy as np
    >>> from likebayes_pm.extend import KernelOp, Kernels, kernel
    >>> @kernel
    ... def running_sum(x):
    ...     return np.cumsum(x)
    >>> @kernel
    ... def running_sum_pullback(x, weights):
    ...     return np.cumsum(weights[::-1])[::-1].copy()
    >>> class RunningSum(KernelOp):
    ...     signature = "f8(n)->f8(n)"
    ...     kernels = Kernels(running_sum, running_sum_pullback)
    ...     differentiable = (0,)
    >>> RunningSum().run([1, 2, 3])
    [array([1., 3., 6.])]
    """

    __props__: ClassVar[tuple[str, ...]] = ()
    signature: Any
    kernels: Any = Kernels(None)
    differentiable: Any = ()

    def kernel(self) -> Any:
        if self.kernels.value is None:
            raise ModelError(f"{self} has no kernel. Give its class `kernels = Kernels(value, pullback)`.")
        return self.kernels.value

    def pullback_kernel(self) -> Any:
        if self.kernels.pullback is None:
            raise NotImplementedError(f"{self} has no pullback among its Kernels, so it has no derivative.")
        return self.kernels.pullback

    def run(self, *inputs: Any) -> list[np.ndarray]:
        """The outputs for NumPy values, with no graph."""
        input_slots, output_slots = parse_signature(self.signature)
        results = self.kernel()(*(slot.argument(v) for v, slot in zip(inputs, input_slots, strict=True)))
        results = results if isinstance(results, tuple) else (results,)
        return [np.asarray(value, slot.dtype) for value, slot in zip(results, output_slots, strict=True)]

    @property
    def input_slots(self) -> list[Slot]:
        return parse_signature(self.signature)[0]

    @property
    def output_slots(self) -> list[Slot]:
        return parse_signature(self.signature)[1]

    def output_shapes(self, input_shapes: Sequence[Sequence[Any]]) -> list[tuple]:
        """The outputs' shapes as the signature implies them, with None for a length that no input shows."""
        lengths: dict[str, Any] = {}
        for slot, shape in zip(self.input_slots, input_shapes, strict=True):
            for axis, length in zip(slot.axes, shape, strict=True):
                if lengths.get(axis) is None:
                    lengths[axis] = length
        return [
            tuple(int(axis) if axis.isdigit() else lengths.get(axis) for axis in slot.axes)
            for slot in self.output_slots
        ]

    def among_all_inputs(self, gradients: Sequence[Variable]) -> list[Variable]:
        """Place the gradients of the differentiable inputs among all the inputs."""
        found = dict(zip(self.differentiable, gradients, strict=True))
        return [found[i] if i in found else disconnected_type() for i in range(len(self.input_slots))]

    # The rest is PyTensor's interface for an Op.

    @property
    def gufunc_signature(self) -> str:
        return re.sub(r"\w+\(", "(", self.signature.replace(" ", ""))

    def make_node(self, *inputs: Any) -> Apply:
        if len(inputs) != len(self.input_slots):
            raise TypeError(f"{self} was given {len(inputs)} inputs; its signature is {self.signature!r}.")
        tensors = []
        for position, (value, slot) in enumerate(zip(inputs, self.input_slots, strict=True)):
            tensor = pt.as_tensor_variable(value).astype(slot.dtype)
            if tensor.ndim != len(slot.axes):
                raise TypeError(f"Input {position} of {self} has {tensor.ndim} axes; expected {slot}.")
            tensors.append(tensor)
        shapes = self.output_shapes([tensor.type.shape for tensor in tensors])
        outputs = [
            pt.tensor(dtype=slot.dtype, shape=shape)
            for slot, shape in zip(self.output_slots, shapes, strict=True)
        ]
        return Apply(self, tensors, outputs)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        for cell, value in zip(output_storage, self.run(*inputs), strict=True):
            cell[0] = value

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[tuple]:
        found = self.output_shapes(shapes)
        if any(length is None for shape in found for length in shape):
            raise ShapeError(f"The shape of the output of {self} is known only when it runs.")
        return [tuple(pt.constant(n, dtype="int64") if isinstance(n, int) else n for n in s) for s in found]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i in self.differentiable] * len(node.outputs) for i in range(len(node.inputs))]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence) -> list:
        weights = [
            output.zeros_like() if isinstance(cotangent.type, DisconnectedType) else cotangent
            for output, cotangent in zip(outputs, cotangents, strict=True)
            if output.dtype.startswith("float")
        ]
        return self.among_all_inputs(Pullback(self)(*inputs, *weights, return_list=True))


class LikelihoodOp(KernelOp):
    """A `KernelOp` whose one output holds a log-likelihood term for each site, step or other unit.

    Its ``value`` and ``pullback`` kernels are enough. If it also has ``gradient``, a plain sum of the terms, as
    in a model's logp, becomes one call of that kernel, or of ``total`` where no gradient is wanted. Anything
    between the Op and the sum hides the match, so return the terms bare from the density, and let the kernels
    give ``-inf`` for impossible parameters.
    """

    def total_kernel(self) -> Any:
        return self.kernels.total

    def gradient_kernel(self) -> Any:
        return self.kernels.gradient


class DerivedOp(KernelOp):
    """An Op that runs another of the kernels of ``op``."""

    __props__ = ("op",)

    def __init__(self, op: Any) -> None:
        self.op = op
        self.differentiable = op.differentiable

    def gradient_slots(self) -> list[Slot]:
        return [self.op.input_slots[i] for i in self.op.differentiable]

    def pullback_kernel(self) -> Any:
        raise NotImplementedError(
            f"{self.op} has a gradient but no second derivative. "
            "For standard errors use likebayes_pm.fit_ml or fit_map, which differentiate the gradient."
        )


class Pullback(DerivedOp):
    """The reverse pass of ``op``: its vector-Jacobian product."""

    def __init__(self, op: KernelOp) -> None:
        super().__init__(op)
        op.pullback_kernel()  # raises now, and not in the middle of a compilation, if there is none
        cotangents = [slot for slot in op.output_slots if slot.dtype.startswith("float")]
        self.signature = write_signature(op.input_slots + cotangents, self.gradient_slots())
        self.differentiable = (*op.differentiable, *range(len(op.input_slots), len(self.input_slots)))

    def kernel(self) -> Any:
        return self.op.pullback_kernel()


class TotalAndGradient(DerivedOp):
    """The sum of the terms of ``op``, and its gradients."""

    def __init__(self, op: LikelihoodOp) -> None:
        super().__init__(op)
        self.signature = write_signature(op.input_slots, [_SCALAR, *self.gradient_slots()])

    def kernel(self) -> Any:
        return self.op.gradient_kernel()

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence) -> list:
        if not all(isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:]):
            return super().pullback(inputs, outputs, cotangents)  # refused, as a second derivative
        return self.among_all_inputs([cotangents[0] * gradient for gradient in outputs[1:]])


class Total(DerivedOp):
    """The sum of the terms of ``op``."""

    def __init__(self, op: LikelihoodOp) -> None:
        super().__init__(op)
        self.signature = write_signature(op.input_slots, [_SCALAR])

    def kernel(self) -> Any:
        return self.op.total_kernel()

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence) -> list:
        _, *gradients = TotalAndGradient(self.op)(*inputs, return_list=True)
        return self.among_all_inputs([cotangents[0] * gradient for gradient in gradients])


@register_canonicalize
@node_rewriter([Sum])
def sum_terms_in_kernel(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    terms = node.inputs[0].owner
    if terms is None or not isinstance(terms.op, LikelihoodOp) or node.outputs[0].ndim > 0:
        return None
    if terms.op.gradient_kernel() is None:
        return None
    return TotalAndGradient(terms.op)(*terms.inputs, return_list=True)[:1]


@register_specialize
@node_rewriter([TotalAndGradient])
def drop_unused_gradient(fgraph: FunctionGraph, node: Apply) -> dict[Variable, Variable] | None:
    if any(fgraph.clients[gradient] for gradient in node.outputs[1:]) or node.op.op.total_kernel() is None:
        return None
    return {node.outputs[0]: Total(node.op.op)(*node.inputs)}


class _ImportJaxCallbacks(GraphRewriter):
    """Changes nothing in the graph. As a rewrite it runs before every JAX compilation, and never otherwise."""

    def apply(self, fgraph: FunctionGraph) -> None:
        importlib.import_module("likebayes_pm.core.jax_callbacks")


register_kernel_op(KernelOp)
optdb.register("likebayes_jax_callbacks", _ImportJaxCallbacks(), "jax", position=0)
