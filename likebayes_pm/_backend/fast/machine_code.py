"""A graph as one native function, which only compiled code calls.

PyTensor would wrap the function for Python and so optimise it twice. A later process loads it from the cache
without rewriting the graph or visiting its Ops. `density` gives the time saved.
"""

import pickle
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
from numba.core import serialize
from numba.core.compiler_lock import global_compiler_lock
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph import Op, Variable
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key
from pytensor.link.numba.linker import NumbaLinker

from likebayes_pm._backend.cache_files import load_object, save_object
from likebayes_pm._backend.fast.codegen import can_be_cached, dump_compiled, lean_compiler, load_compiled
from likebayes_pm._backend.fast.kernels import address_of
from likebayes_pm._backend.fast.ops import LINKED_OPS, caching_ops, link_op
from likebayes_pm._backend.source_digests import source_digest


class _BareLinker(NumbaLinker):
    """Leaves as ``jit_fn`` the graph's function, not yet compiled, and PyTensor's cache key for it."""

    def fgraph_convert(self, fgraph: Any, **options: Any) -> tuple[Any, str | None]:
        return numba_funcify_and_cache_key(fgraph, **options)

    def jit_compile(self, function_and_key: tuple[Any, str | None]) -> tuple[Any, str | None]:
        return function_and_key


class MachineCode:
    """A function of C-contiguous arrays at ``address``, in Numba's calling convention for ``signature``."""

    def __init__(self, compiled: Any, key: str | None, linked_ops: Mapping[str, Op]) -> None:
        self._compiled, self._key, self._linked_ops = compiled, key, linked_ops
        self.signature = compiled.signature
        self.address = address_of(compiled)
        # Callees reach Python through these. An Op that was loaded without machine code could not set them.
        self._environments = compiled._find_referenced_environments()
        for environment in self._environments:
            compiled.library.codegen.set_env(environment.env_name, environment)

    def __reduce__(self) -> tuple:
        if self._key is None:
            raise pickle.PicklingError("This function cannot be cached.")
        return _reload, (self._key, self._linked_ops)


@global_compiler_lock
@caching_ops()
def compile_graph(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> MachineCode:
    """Rewrite as ``pm.compile`` does, then compile, or load what the same rewritten graph gave before."""
    linked_ops: dict[str, Op] = {}
    mode = Mode(_BareLinker(), get_mode("NUMBA").provided_optimizer)
    token = LINKED_OPS.set(linked_ops)
    try:
        function, key = pm.compile(inputs, outputs, mode=mode, on_unused_input="ignore").vm.jit_fn
    finally:
        LINKED_OPS.reset(token)
    kinds = tuple(numba.types.Array(numba.from_dtype(np.dtype(v.dtype)), v.ndim, "C") for v in inputs)
    name = (
        f"{key} {kinds} {pytensor.config.numba__fastmath}" if key and pytensor.config.numba__cache else None
    )
    if (found := _load(name, linked_ops)) is not None:
        return found
    with lean_compiler():
        function.compile(kinds)
        compiled = function.overloads[kinds]
        if not can_be_cached(compiled):
            name = None
        code = MachineCode(compiled, name, linked_ops)
        if name is not None:
            save_object(_cache_key(name), serialize.dumps(dump_compiled(compiled)))
    return code


def _cache_key(name: str) -> str:
    with lean_compiler() as context:
        processor = context.codegen().magic_tuple()
    versions = pytensor.__version__, numba.__version__, source_digest(__file__)
    return f"{name} {processor} {versions} {sys.version}"


def _load(name: str | None, linked_ops: Mapping[str, Op]) -> MachineCode | None:
    dumped = load_object(name and _cache_key(name))
    return None if dumped is None else MachineCode(load_compiled(pickle.loads(dumped)), name, linked_ops)


def _reload(name: str, linked_ops: Mapping[str, Op]) -> MachineCode:
    if all(link_op(op).symbol == symbol for symbol, op in linked_ops.items()) and (
        code := _load(name, linked_ops)
    ):
        return code
    raise pickle.UnpicklingError("The machine code is not in the cache.")
