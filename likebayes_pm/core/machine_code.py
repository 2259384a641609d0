"""A graph as one native function, which only compiled code calls.

PyTensor would wrap the function for Python and so optimise it twice. A later process loads it from the cache
without rewriting the graph or visiting its Ops.
"""

import pickle
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
from numba.core import serialize
from numba.core.compiler_lock import global_compiler_lock
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph import Variable
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key
from pytensor.link.numba.linker import NumbaLinker

from likebayes_pm.core import store
from likebayes_pm.core.codegen import can_be_cached, dump_compiled, lean_compiler, load_compiled
from likebayes_pm.core.kernels import source_digest
from likebayes_pm.core.ops import LINKED, KernelOp
from likebayes_pm.core.terse_ops import TERSE


class _BareLinker(NumbaLinker):
    """Leaves as ``jit_fn`` the graph's function, not yet compiled, and PyTensor's cache key for it."""

    def fgraph_convert(self, fgraph: Any, **options: Any) -> tuple[Any, str | None]:
        return numba_funcify_and_cache_key(fgraph, **options)

    def jit_compile(self, function_and_key: tuple[Any, str | None]) -> tuple[Any, str | None]:
        return function_and_key


class MachineCode:
    """A function of C-contiguous arrays at ``address``, in Numba's calling convention for ``signature``."""

    def __init__(self, compiled: Any, key: str | None, kernels: Mapping[str, KernelOp]) -> None:
        self._compiled, self._key, self._kernels = compiled, key, kernels
        self.signature = compiled.signature
        self.address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        # Callees reach Python through these. An Op that was loaded without machine code could not set them.
        self._environments = compiled._find_referenced_environments()
        for environment in self._environments:
            compiled.library.codegen.set_env(environment.env_name, environment)

    def __reduce__(self) -> tuple:
        if self._key is None:
            raise pickle.PicklingError("This function cannot be cached.")
        return _reload, (self._key, self._kernels)


@global_compiler_lock
@store.tidy_sources()
def compile_graph(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> MachineCode:
    """Rewrite as ``pm.compile`` does, then compile, or load what the same rewritten graph gave before."""
    kernels: dict[str, KernelOp] = {}
    mode = Mode(_BareLinker(), get_mode("NUMBA").provided_optimizer.register((TERSE, 1000)))
    token = LINKED.set(kernels)
    try:
        function, key = pm.compile(inputs, outputs, mode=mode, on_unused_input="ignore").vm.jit_fn
    finally:
        LINKED.reset(token)
    kinds = tuple(numba.types.Array(numba.from_dtype(np.dtype(v.dtype)), v.ndim, "C") for v in inputs)
    name = (
        f"{key} {kinds} {pytensor.config.numba__fastmath}" if key and pytensor.config.numba__cache else None
    )
    if (found := _load(name, kernels)) is not None:
        return found
    with lean_compiler():
        function.compile(kinds)
        compiled = function.overloads[kinds]
        if not can_be_cached(compiled):
            name = None
        code = MachineCode(compiled, name, kernels)
        if name is not None:
            store.save(_cache_key(name), serialize.dumps(dump_compiled(compiled)))
    return code


def _cache_key(name: str) -> str:
    with lean_compiler() as context:
        processor = context.codegen().magic_tuple()
    makers = pytensor.__version__, numba.__version__, source_digest(Path(__file__).resolve())
    return f"{name} {processor} {makers} {sys.version}"


def _load(name: str | None, kernels: Mapping[str, KernelOp]) -> MachineCode | None:
    dumped = store.load(name and _cache_key(name))
    return None if dumped is None else MachineCode(load_compiled(pickle.loads(dumped)), name, kernels)


def _reload(name: str, kernels: Mapping[str, KernelOp]) -> MachineCode:
    if all(op.link()[1] == symbol for symbol, op in kernels.items()) and (code := _load(name, kernels)):
        return code
    raise pickle.UnpicklingError("The machine code is not in the cache.")
