"""Our Ops as JAX functions that call back to the same Numba kernels and simulators."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph import Apply
from pytensor.link.jax.dispatch import jax_funcify

from likebayes_pm._backend.pymc_names import register_jax_sampler
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.ops import KernelOp, Pullback, Total, TotalAndGradient


def _is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def _needs_frozen_data(op: Any) -> ModelError:
    return ModelError(
        f"JAX must know the shape of the output of {op}, which depends on the data. Compile "
        "pymc.model.transform.optimization.freeze_dims_and_data(model), or use the default Numba backend."
    )


def _output_types(op: KernelOp, inputs: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
    shapes = op.output_shapes([np.shape(value) for value in inputs])
    if any(None in shape for shape in shapes):
        if any(_is_traced(value) and value.dtype.kind != "f" for value in inputs):
            raise _needs_frozen_data(op)  # made-up integers could send a kernel out of bounds
        trial = [np.full(value.shape, 0.5) if _is_traced(value) else value for value in inputs]
        shapes = [output.shape for output in op.run(*trial)]
    return [jax.ShapeDtypeStruct(s, slot.dtype) for s, slot in zip(shapes, op.output_slots, strict=True)]


def _fill(inputs: Sequence[Any], positions: Sequence[int], values: Sequence[Any]) -> list[Any]:
    replacements = dict(zip(positions, values, strict=True))
    return [replacements.get(i, value) for i, value in enumerate(inputs)]


def _call(op: KernelOp, inputs: Sequence[Any]) -> list[Any]:
    """Run the kernel, with no derivative. Constants, such as the data, stay on this side of the callback."""
    traced = [i for i, value in enumerate(inputs) if _is_traced(value)]
    constants = [None if _is_traced(value) else np.array(value) for value in inputs]
    if not traced:
        return op.run(*constants)
    return jax.pure_callback(
        lambda *values: op.run(*_fill(constants, traced, [np.asarray(value) for value in values])),
        _output_types(op, inputs),
        *(inputs[i] for i in traced),
        vmap_method="sequential",
    )


def _call_with_gradient(op: KernelOp, inputs: Sequence[Any]) -> list[Any]:
    traced = [i for i, value in enumerate(inputs) if _is_traced(value)]
    constants = [None if _is_traced(value) else value for value in inputs]

    @jax.custom_vjp
    def function(*values: Any) -> list[Any]:
        return _call(op, _fill(constants, traced, values))

    def forward(*values: Any) -> tuple[list[Any], Any]:
        if isinstance(op, Total):  # one pass gives the sum and its gradient
            total, *gradients = _call(TotalAndGradient(op.op), _fill(constants, traced, values))
            return [total], gradients
        return function(*values), values

    def backward(kept: Any, cotangents: Sequence[Any]) -> tuple:
        if isinstance(op, Total):
            gradients = [cotangents[0] * gradient for gradient in kept]
        else:
            weights = [
                c for c, slot in zip(cotangents, op.output_slots, strict=True) if "float" in slot.dtype
            ]
            gradients = _call(Pullback(op), [*_fill(constants, traced, kept), *weights])
        found = dict(zip(op.differentiable, gradients, strict=True))
        return tuple(found.get(i) for i in traced)

    function.defvjp(forward, backward)
    return function(*(inputs[i] for i in traced))


@jax_funcify.register(KernelOp)
def _kernel_function(op: KernelOp, **_: Any) -> Callable:
    def run_kernel(*inputs: Any) -> Any:
        values = [
            jax.lax.stop_gradient(value) if _is_traced(value) and i not in op.differentiable else value
            for i, value in enumerate(inputs)
        ]
        varying = any(_is_traced(values[i]) for i in op.differentiable)
        outputs = (_call_with_gradient if varying else _call)(op, values)
        outputs = [jnp.asarray(output) for output in outputs]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return run_kernel


@register_jax_sampler(SimulatedRV)
def _simulator_function(op: SimulatedRV, node: Apply) -> Callable:
    shape = node.outputs[1].type.shape
    if None in shape:
        raise _needs_frozen_data(op)

    def simulate(key: Any, *parameters: Any) -> np.ndarray:
        rng = np.random.default_rng(np.asarray(key))
        size = shape[: len(shape) - op.ndim_supp]
        return op.rng_fn(rng, *map(np.asarray, parameters), size).astype(op.dtype)

    def draw(key: Any, size: Any, dtype: str, *parameters: Any) -> Any:
        result = jax.ShapeDtypeStruct(shape, dtype)
        return jax.pure_callback(simulate, result, key, *parameters, vmap_method="sequential")

    return draw
