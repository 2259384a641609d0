"""Kernels: the Numba functions that do the numerical work, with a disk cache that cannot go stale."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from likebayes_pm._backend.kernels import check_signals, jit, link
from likebayes_pm._backend.source_digests import PACKAGE, short_hash, source_digest

__all__ = ["FAST", "check_signals", "inner_kernel", "kernel", "linked"]

FAST = frozenset({"arcp", "contract", "reassoc", "nsz"})
"""Flags for ``kernel(fastmath=FAST)``: sums may be reordered and vectorised, but NaN and inf still work."""

_DEFAULTS: dict[str, Any] = {"nogil": True, "fastmath": False, "error_model": "numpy"}


def kernel(
    function: Callable | None = None, /, *, cache: bool | None = None, allocates: bool = True, **options: Any
) -> Any:
    """Compile a function with Numba when it is first called. Use it as ``@kernel`` or ``@kernel(...)``.

    By default the kernel releases the GIL, keeps strict IEEE arithmetic, and divides by zero as NumPy does.
    A loop that can run for seconds should call `check_signals`, or Ctrl-C will wait for it.

    Parameters
    ----------
    cache : bool, optional
        Keep the machine code on disk until the kernel's file changes, or a file of likebayes_pm that it imports.
        This is the default only for likebayes_pm's own kernels. Yours may use it if they call nothing from
        your other files, and read no global whose value differs between runs.
    allocates : bool
        False promises that the kernel makes and returns no array, which saves counting references.
    **options
        These go to ``numba.njit``.

    Notes
    -----
    A closure is compiled apart for each set of captured values, so a function that returns a kernel can fix a
    size at compile time. Captured values must be other kernels or have a stable ``repr``.
    """
    if function is None:
        return partial(kernel, cache=cache, allocates=allocates, **options)
    return _compile(function, cache, inner=False, allocates=allocates, **options)


def inner_kernel(
    function: Callable | None = None, /, *, cache: bool | None = None, allocates: bool = False, **options: Any
) -> Any:
    """A `kernel` that only kernels call, which compiles sooner. To make an array it needs ``allocates=True``."""
    if function is None:
        return partial(inner_kernel, cache=cache, allocates=allocates, **options)
    return _compile(function, cache, inner=True, allocates=allocates, **options)


def linked(large_kernel: Any, argument_types: Sequence[Any]) -> Any:
    """``large_kernel`` for other kernels to call as ``call((a, b, ...))``, without compiling it into each.

    The arguments must have exactly the Numba types ``argument_types``.
    """
    call = link(large_kernel, argument_types)
    call.cache_key = large_kernel.cache_key and f"{large_kernel.cache_key} {tuple(argument_types)}"
    return call


def _compile(function: Any, cache: bool | None, **options: Any) -> Any:
    if isinstance(options.get("fastmath"), frozenset):
        options["fastmath"] = set(options["fastmath"])
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    if captured:
        function.__qualname__ += "_" + short_hash(repr(list(map(_describe, captured))))
    source = function.__code__.co_filename
    if cache is None:
        cache = Path(source).resolve().is_relative_to(PACKAGE)
    captures_uncached_kernel = any(getattr(value, "cache_key", "") is None for value in captured)
    cache_key = None
    if cache and Path(source).is_file() and not captures_uncached_kernel:
        cache_key = f"{function.__module__} {function.__qualname__} {source_digest(source)}"
    compiled = jit(function, cache_key, **_DEFAULTS | options)
    compiled.cache_key = cache_key
    return compiled


def _describe(captured: Any) -> Any:
    """A captured kernel counts with its source, since the closure's own file may not import it."""
    return getattr(captured, "cache_key", None) or getattr(captured, "__qualname__", captured)
