"""Kernels with a checksummed cache, which call each other by symbol."""

import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding
import numba
from numba.core import caching, cgutils, serialize
from numba.core.sigutils import normalize_signature
from numba.extending import intrinsic

from likebayes_pm._backend.cache_files import cache_folder, read_entry, write_entry
from likebayes_pm._backend.fast.codegen import can_be_cached, dump_compiled, lean_compiler, load_compiled
from likebayes_pm._backend.source_digests import short_hash, source_digest

_ADDRESSES: dict[str, list[int]] = {}
"""For each kernel's name and signature, where its code is. A notebook can define one name several times."""


def jit(function: Callable, cache_key: str | None, *, inner: bool, allocates: bool, **options: Any) -> Any:
    """As `stock.kernels.jit`."""
    dispatcher = numba.njit(**_savings(inner, allocates) | options)(function)
    if numba.config.DISABLE_JIT:
        return dispatcher
    if cache_key is not None:
        dispatcher._cache = CompiledCache("kernels", cache_key)
    dispatcher.compile = lean_compiler()(dispatcher.compile)
    _skip_search_for_plugins(dispatcher)
    if inner:
        _compile_once_for_all_constants(dispatcher)
    return dispatcher


def _savings(inner: bool, allocates: bool) -> dict[str, bool]:
    """Options that leave out the wrappers that nothing calls, and reference counting.

    A first tree search takes 27.9 s, against 40.6 s.
    """
    options = {"no_cfunc_wrapper": True, "no_cpython_wrapper": inner}
    if inner or not allocates:
        options["_nrt"] = allocates
    return options


def _skip_search_for_plugins(dispatcher: Any) -> None:
    """Numba would search every installed package. `codegen.load_compiled` gives the time that both save."""
    dispatcher._compilation_chain_init_hook = lambda: None


def _compile_once_for_all_constants(dispatcher: Any) -> None:
    """Numba would compile the kernel again for each constant that a caller passes.

    A first tree search takes 26.1 s, against 32.4 s.
    """
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda types, keywords: resolve(tuple(map(_general, types)), keywords)


def _general(kind: Any) -> Any:
    if isinstance(kind, numba.types.BaseAnonymousTuple):
        return numba.types.Tuple([_general(item) for item in kind])
    return numba.types.unliteral(kind)


def link(kernel: Any, argument_types: Sequence[Any]) -> Any:
    """As `stock.kernels.link`, but by symbol. The result has that symbol's name as its ``symbol``.

    Numba copies a callee into each caller and optimises it again there, and PyTensor wraps an Op several times
    over. Called by symbol, a kernel is compiled once, and a cached graph always runs the one installed now.
    A first fit of a phylogeny takes 21.8 s, against 34.0 s.
    """
    kernel.compile(tuple(argument_types))
    compiled = kernel.overloads[tuple(argument_types)]
    signature = compiled.signature
    symbol = _add_symbol(f"{kernel.__module__}.{kernel.__qualname__}{signature}", address_of(compiled))

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        callee = cgutils.get_or_insert_function(builder.module, function_type(context, signature), symbol)
        arguments = cgutils.unpack_tuple(builder, values[0])
        status, result = context.call_conv.call_function(
            builder, callee, signature.return_type, signature.args, arguments
        )
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return result

    @intrinsic
    def call(_: Any, arguments: Any) -> Any:
        return signature.return_type(arguments), generate

    call.symbol = symbol
    return call


def _add_symbol(name: str, address: int) -> str:
    """A symbol for this address, which is the same in every process that defines ``name`` as often."""
    known = _ADDRESSES.setdefault(name, [])
    if address not in known:
        known.append(address)
    symbol = f"likebayes_{short_hash(name)}_{known.index(address)}"
    llvmlite.binding.add_symbol(symbol, address)
    return symbol


def address_of(compiled: Any) -> int:
    """Where the machine code of one overload is."""
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def function_type(context: Any, signature: Any) -> Any:
    """The LLVM type of a Numba function with this signature."""
    return context.call_conv.get_function_type(signature.return_type, signature.args)


class CompiledCache(caching.NullCache):
    """The overloads of one Numba function on disk, in the cache folder of that ``kind``.

    Numba's cache numbers the overloads in an index, so processes that write at once can swap their code, and it
    runs a damaged file. Here each has a checksummed file of its own, named for all that it depends on.
    """

    def __init__(self, kind: str, cache_key: str) -> None:
        self._kind, self._cache_key = kind, cache_key

    def _key(self, arguments: tuple, context: Any) -> str:
        generator = context.codegen()  # Numba's own or the lean one, for one kind of processor
        compiler = numba.__version__, sys.version, type(generator).__name__, generator.magic_tuple()
        return f"{self._cache_key} {[str(kind) for kind in arguments]} {compiler} {source_digest(__file__)}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        arguments = tuple(normalize_signature(signature)[0])
        content = read_entry(cache_folder(self._kind), self._key(arguments, context))
        if content is None:
            return None
        try:
            saved_arguments, dumped = pickle.loads(content)
        except (ImportError, AttributeError):  # it names a class that has since moved
            return None
        return load_compiled(dumped) if saved_arguments == arguments else None  # two types can share a name

    def save_overload(self, signature: Any, result: Any) -> None:
        if can_be_cached(result):
            arguments = tuple(normalize_signature(signature)[0])
            content = serialize.dumps((arguments, dump_compiled(result)))
            write_entry(cache_folder(self._kind), self._key(arguments, result.target_context), content)
