"""Ops for log-likelihoods with one term a site or step, whose sum is computed faster than the terms."""

from collections.abc import Sequence
from typing import Any

from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, FunctionGraph, Variable, node_rewriter
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize, register_specialize

from likebayes_pm.core.ops import DerivedOp, KernelOp, Slot, no_second_derivative, write_signature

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
