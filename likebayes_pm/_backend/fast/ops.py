"""Our Ops and random variables inside compiled graphs, and the cache of every Op that is compiled for us."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numba
import numpy as np
import pytensor
from numba.core import caching, dispatcher
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify

from likebayes_pm._backend.fast.kernels import CompiledCache, link
from likebayes_pm._backend.source_digests import short_hash, source_digest

LINKED_OPS: ContextVar[dict[str, Any]] = ContextVar("linked_ops")
"""Set this to a dict to learn, by symbol, the Ops whose kernels a graph calls once compiled."""

_compiling_for_us = ContextVar("compiling_for_us", default=False)


def register_kernel_op(op_class: type) -> None:
    register_funcify_and_cache_key(op_class)(_call_by_symbol)


def link_op(op: Any) -> Any:
    """Compile or load the kernel of ``op``, and return the function through which graphs call it."""
    return link(op.kernel(), [_numba_type(slot.dtype, len(slot.axes)) for slot in op.input_slots])


def _numba_type(dtype: str, ndim: int) -> Any:
    scalar = numba.from_dtype(np.dtype(dtype))
    return numba.types.Array(scalar, ndim, "C") if ndim else scalar


def _call_by_symbol(op: Any, **_: Any) -> tuple[Any, str]:
    """The Op's Numba function, and a cache key that follows its source."""
    call = link_op(op)
    LINKED_OPS.get({})[call.symbol] = op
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
        f"def run_kernel({', '.join(names)}):",
        f"{', '.join(results)} = call(({', '.join(arguments)},))  # {call.symbol}",
        f"return {', '.join(outputs)}",
    ]
    source = "\n    ".join(lines)
    function = compile_numba_function_src(
        source, "run_kernel", {"__name__": __name__, "np": np, "call": call}
    )
    return numba_njit(function), short_hash(source)


def register_simulator(rv_class: type) -> None:
    numba_core_rv_funcify.register(rv_class, _call_simulator)


def _call_simulator(op: Any, node: Any) -> tuple[Any, None]:
    """Let a compiled graph call back to ``op.simulate``, seeded from the graph's own generator."""
    draw_type = _numba_type(op.dtype, op.ndim_supp)

    def simulate(seed: Any, parameters: tuple) -> Any:
        draw = op.simulate(np.random.default_rng(seed), *map(np.array, parameters))
        return np.require(draw, op.dtype, ["C", "W"])[()]

    def draw_one(rng: np.random.Generator, *parameters: Any) -> Any:
        seed = rng.integers(0, 2**62)
        with numba.objmode(draw=draw_type):
            draw = simulate(seed, parameters)
        return draw

    return numba_njit(draw_one), None


@contextmanager
def caching_ops() -> Iterator[None]:
    """Keep the Ops that PyTensor compiles in our cache.

    Its own is never checked or pruned, and is shared with programs that could not load what `codegen` makes.
    """
    token = _compiling_for_us.set(True)
    try:
        yield
    finally:
        _compiling_for_us.reset(token)


def _function_cache(function: Callable) -> Any:
    """The cache of a ``numba.njit(cache=True)`` function: Numba's own, unless it is an Op compiled for us."""
    if not (_compiling_for_us.get() and function in CACHED_SRC_FUNCTIONS):
        return caching.FunctionCache(function)
    versions = f"{pytensor.__version__} {source_digest(__file__)}"
    return CompiledCache("ops", f"{function.__qualname__} {CACHED_SRC_FUNCTIONS[function]} {versions}")


dispatcher.FunctionCache = _function_cache
