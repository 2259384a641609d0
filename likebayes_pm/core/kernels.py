"""The decorator for every Numba kernel, with a disk cache that cannot go stale.

Numba's own cache misses an edit to a helper in another file. Here an entry is stamped with a digest of the
kernel's module and of every module of this package that it imports, however indirectly.
"""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.sigutils import normalize_signature

from likebayes_pm._backend.cache_files import cache_folder, read_entry, write_entry
from likebayes_pm.core.codegen import can_be_cached, dump_compiled, lean_compiler, load_compiled

_PACKAGE = Path(__file__).resolve().parents[1]
_IMPORT = re.compile(r"^from likebayes_pm((?:\.\w+)*) import (\([^)]*\)|.*)", re.MULTILINE)

FAST = frozenset({"arcp", "contract", "reassoc", "nsz"})
"""Flags for ``kernel(fastmath=FAST)``: sums may be reordered and vectorised, but NaN and inf still work."""


def kernel(function: Callable | None = None, /, **options: Any) -> Any:
    """Compile a function with Numba and cache it on disk. ``options`` go to ``numba.njit``.

    By default the kernel releases the GIL, keeps strict IEEE arithmetic, and divides by zero as NumPy does.
    A closure is cached apart for each set of captured values, so a function that returns a kernel can fix a
    size at compile time. Captured values must be other kernels or have a stable ``repr``.
    A loop that can run for seconds calls `likebayes_pm.core.interrupts.check_signals`.
    """
    if function is None:
        return lambda function: kernel(function, **options)
    if isinstance(options.get("fastmath"), frozenset):
        options["fastmath"] = set(options["fastmath"])
    if function.__closure__:
        captured = [cell.cell_contents for cell in function.__closure__]
        names = repr([getattr(value, "__qualname__", value) for value in captured])
        function.__qualname__ += "_" + short_hash(names)
    defaults = {"nogil": True, "fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = numba.njit(**defaults | options)(function)
    if not numba.config.DISABLE_JIT:
        dispatcher._cache = KernelCache(function)
        dispatcher.compile = lean_compiler()(dispatcher.compile)
        dispatcher._compilation_chain_init_hook = lambda: None  # it searches every package for plug-ins
    return dispatcher


def inner_kernel(function: Callable | None = None, /, **options: Any) -> Any:
    """A kernel that only kernels call, which compiles sooner. ``options`` are those of `kernel`.

    It counts no references, so it must not make or return an array unless it is given ``_nrt=True``.
    """
    if function is None:
        return lambda function: inner_kernel(function, **options)
    dispatcher = kernel(function, **{"_nrt": False, "no_cpython_wrapper": True} | options)
    if resolve := getattr(dispatcher, "get_call_template", None):
        # Numba would compile it again for each constant that a caller passes.
        dispatcher.get_call_template = lambda args, keywords: resolve(tuple(map(_general, args)), keywords)
    return dispatcher


def _general(kind: Any) -> Any:
    if isinstance(kind, numba.types.BaseAnonymousTuple):
        return numba.types.Tuple([_general(item) for item in kind])
    return numba.types.unliteral(kind)


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@cache
def _source(path: Path) -> tuple[str, tuple[Path, ...]]:
    """A module's digest, and the files of this package that it imports at its top level."""
    text = path.read_text(encoding="utf-8")
    imported = []
    for module, names in _IMPORT.findall(text):
        home = _PACKAGE.joinpath(*module.split("."))
        imported += [home.with_suffix(".py"), *(home / f"{name}.py" for name in re.findall(r"\w+", names))]
    return short_hash(text), tuple(file for file in imported if file.is_file())


@cache
def source_digest(path: Path) -> str:
    """A digest that changes when the module at ``path``, or any of ours that it relies on, is edited."""
    digests: dict[Path, str] = {}
    waiting = [path]
    while waiting:
        file = waiting.pop()
        if file not in digests:
            digests[file], imported = _source(file)
            waiting += imported
    return short_hash(" ".join(sorted(digests.values())))


class CompiledCache(caching.NullCache):
    """The overloads of one Numba function on disk, in the cache folder of that ``kind``.

    Numba's cache numbers the overloads in an index, so processes that write at once can swap their code, and it
    runs a damaged file. Here each has a checksummed file of its own, named for all that it depends on.
    """

    def __init__(self, kind: str, identity: str) -> None:
        self._kind, self._identity = kind, identity

    def _key(self, arguments: tuple, context: Any) -> str:
        generator = context.codegen()  # Numba's own or the lean one, for one kind of processor
        makers = numba.__version__, sys.version, type(generator).__name__, generator.magic_tuple()
        return f"{self._identity} {[str(kind) for kind in arguments]} {makers}"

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


class KernelCache(CompiledCache):
    """The cache of a function of ours, keyed by its qualified name and its source digest."""

    def __init__(self, function: Callable) -> None:
        digest = source_digest(Path(function.__code__.co_filename).resolve())
        super().__init__("kernels", f"{function.__module__} {function.__qualname__} {digest}")
