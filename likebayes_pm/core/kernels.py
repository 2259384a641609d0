"""The decorator for every Numba kernel, with a disk cache that cannot go stale.

Numba's own cache misses an edit to a helper in another file. Here an entry is stamped with a digest of the
kernel's module and of every module of this package that it imports, however indirectly.
"""

import hashlib
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching
from numba.core.sigutils import normalize_signature

from likebayes_pm.core.codegen import dump_compiled, lean_compiler, load_compiled

_PACKAGE = Path(__file__).resolve().parents[1]
_IMPORT = re.compile(r"^from likebayes_pm((?:\.\w+)*) import (\([^)]*\)|.*)", re.MULTILINE)

FAST = frozenset({"arcp", "contract", "reassoc", "nsz"})
"""Flags for ``kernel(fastmath=FAST)``: sums may be reordered and vectorised, but NaN and inf still work."""


def kernel(function: Callable | None = None, /, **options: Any) -> Any:
    """Compile a function with Numba and cache it on disk. ``options`` go to ``numba.njit``.

    By default the kernel releases the GIL, keeps strict IEEE arithmetic, and divides by zero as NumPy does.
    A closure is cached apart for each set of captured values, so a function that returns a kernel can fix a
    size at compile time. Captured values must be other kernels or have a stable ``repr``.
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


def cache_directory() -> Path:
    """Where compiled kernels are kept: ``LIKEBAYES_CACHE_DIR``, or else the user's cache folder."""
    return Path(os.environ.get("LIKEBAYES_CACHE_DIR") or platformdirs.user_cache_dir("likebayes_pm"))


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


class _Locator(caching._CacheLocator):
    def __init__(self, module: str, path: Path) -> None:
        self._module, self._py_file = module, path

    @classmethod
    def from_function(cls, function: Callable, path: str) -> "_Locator":
        return cls(function.__module__, Path(path).resolve())

    def get_cache_path(self) -> str:
        return str(cache_directory() / f"numba-{numba.__version__}-{sys.implementation.cache_tag}")

    def get_source_stamp(self) -> str:
        return source_digest(self._py_file)

    def get_disambiguator(self) -> str:
        # Part of the file name, so that two installed versions never overwrite each other's entries.
        return short_hash(self._module + self.get_source_stamp())


class _CacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)

    def reduce(self, result: Any) -> tuple:
        return dump_compiled(result)

    def rebuild(self, context: Any, dumped: tuple) -> Any:
        return load_compiled(dumped)


class KernelCache(caching.FunctionCache):
    """Numba's function cache, keyed by source digest and qualified name."""

    _impl_class = _CacheImpl

    def _index_key(self, signature: Any, codegen: Any) -> tuple:
        return signature, codegen.magic_tuple()

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            result = self._load_overload(signature, context)
            # Two processes that add overloads at once can file one under the other's number.
            if result is None or result.signature.args == tuple(normalize_signature(signature)[0]):
                return result
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # a full or read-only disk costs only another compilation
            super().save_overload(signature, result)
