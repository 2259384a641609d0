"""Numba's code generator, spared the work whose result nothing uses.

Numba makes machine code for every function that it compiles, though one that only compiled functions call is
copied into each caller and never runs by itself. A model's graph has hundreds of these. While we compile, such
a function stays LLVM code until someone asks for its address. What does run is optimised as Numba would.

A first fit of a Poisson HMM takes 21.7 s, against 26.0 s with Numba's own generator.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
from numba.core import cgutils, codegen
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.pythonapi import PythonAPI
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.extending import overload
from numba.np import arrayobj

from likebayes_pm._backend.fast.interrupts import handler_raised

_ENVIRONMENT = "NumbaEnv"  # in the name of the global through which a function reaches Python objects


class _Library(codegen.JITCodeLibrary):
    _deferred: bool | None = None
    _bitcode: bytes | None = None

    def add_ir_module(self, ir_module: Any) -> None:
        # Any second module is a wrapper, through which Python or C will call the function.
        is_first_module = self._deferred is None
        declarations = sum(_ENVIRONMENT in name for name in ir_module.globals)
        # A function that uses its environment, and does not merely declare it, needs machine code to hold it.
        self._deferred = is_first_module and 0 < declarations == str(ir_module).count(_ENVIRONMENT)
        super().add_ir_module(ir_module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _finalize_final_module(self) -> None:
        # Functions that call each other in a cycle are tied together by their addresses.
        names = (variable.name for variable in self._final_module.global_variables)
        if self._deferred and not any(name.startswith(codegen.RuntimeLinker.PREFIX) for name in names):
            self._finalize_dynamic_globals()
            self._finalized = True
        else:
            self._deferred = False
            super()._finalize_final_module()

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        if self._deferred and any(f.name == name for f in self.get_defined_functions()):
            self._deferred = False
            self._finalize_final_module()
        return 0 if self._deferred else super().get_pointer_to_function(name)

    def _get_module_for_linking(self) -> Any:
        if self._bitcode is not None:
            self._shared_module, self._bitcode = llvm.parse_bitcode(self._bitcode), None
        return super()._get_module_for_linking()

    def serialize_using_object_code(self) -> tuple:
        self._ensure_finalized()
        return self.serialize_using_bitcode() if self._deferred else super().serialize_using_object_code()

    @classmethod
    def _unserialize(cls, generator: Any, state: tuple) -> "_Library":
        name, kind, data = state
        if kind == "object":
            return super()._unserialize(generator, state)
        library = generator.create_library(name)
        library.enable_object_caching()
        if kind == "bitcode":
            library._final_module, library._deferred = llvm.parse_bitcode(data), True
        else:  # from `dump_compiled`
            code, library._bitcode, symbols = data
            library._set_compiled_object(code)
            generator._engine._defined_symbols.update(symbols)
        library._finalize_final_module()
        return library


class _Generator(codegen.JITCPUCodegen):
    _library_class = _Library

    def set_env(self, name: str, environment: Any) -> None:
        if self._engine.is_symbol_defined(name):  # a deferred function has no use for it
            super().set_env(name, environment)


def _refuse_shapes(source: tuple, target: tuple) -> None:
    """In place of Numba's error for a slice assignment, whose message is slow to compile.

    A first fit of a Poisson HMM takes 21.7 s, against 25.7 s.
    """


@overload(_refuse_shapes)
def _(source: Any, target: Any) -> Any:
    def refuse(source: Any, target: Any) -> None:
        raise ValueError("An array was assigned to a slice of another shape.")

    return refuse


def _box_unless_interrupted(python: PythonAPI, kind: Any, value: Any, environment: Any) -> Any:
    """In place of Numba's conversion of a result for Python, which crashes if a Ctrl-C is pending.

    That conversion runs Python code, and with it the signal's handler, but does not expect an exception.
    """
    with cgutils.if_unlikely(python.builder, handler_raised(python.builder)):
        if python.context.enable_nrt:
            python.context.nrt.decref(python.builder, kind, value)
        python.builder.ret(python.get_null_object())
    return python.from_native_value(kind, value, environment)


@contextmanager
def lean_compiler() -> Iterator[Any]:
    """Compile with this generator for the length of a ``with`` block. Yields Numba's target context."""
    with global_compiler_lock:
        generator = cpu_target.target_context.codegen()
        usual = type(generator), arrayobj.raise_with_shape_context, PythonAPI.from_native_return
        generator.__class__ = _Generator
        arrayobj.raise_with_shape_context = _refuse_shapes
        PythonAPI.from_native_return = _box_unless_interrupted
        try:
            yield cpu_target.target_context
        finally:
            generator.__class__, arrayobj.raise_with_shape_context, PythonAPI.from_native_return = usual


def can_be_cached(result: CompileResult) -> bool:
    """False if the code holds addresses that are valid only in this process."""
    return not result.library.has_dynamic_globals and all(part.can_cache for part in result.lifted)


def dump_compiled(result: CompileResult) -> tuple:
    """What Numba caches of a function, and its symbols, so that loading need not parse its LLVM code."""
    (name, kind, data), *rest = result._reduce()
    if kind == "object":
        module = result.library._get_module_for_linking()
        symbols = [v.name for v in (*module.functions, *module.global_variables) if not v.is_declaration]
        kind, data = "listed", (*data, symbols)
    return (name, kind, data), *rest


def load_compiled(dumped: tuple) -> CompileResult:
    """Load a function without readying Numba's compiler.

    A later scan of a small VCF takes 0.72 s, against 0.91 s.
    """
    with lean_compiler() as context:
        rtsys.initialize(context)
        _, kind, data = dumped[0]
        if b"_numba_hashsecret" in (data if kind == "bitcode" else data[0]):
            context.refresh()  # the one symbol that only the compiler's own modules define
        return CompileResult._rebuild(context, *dumped)
