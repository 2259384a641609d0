"""Kernels as ordinary ``numba.njit`` functions."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numba
from numba.extending import intrinsic, overload

from likebayes_pm._backend.cache_files import cache_folder
from likebayes_pm._backend.intrinsics import second_has_changed
from likebayes_pm._backend.source_digests import short_hash, source_digest

_choosing_folder = threading.Lock()
_CAPTURED: dict[str, Any] = {}
"""By cache key, the kernels that closures have captured."""


def jit(function: Callable, cache_key: str | None, *, inner: bool, allocates: bool, **options: Any) -> Any:
    """``numba.njit(**options)(function)``, cached on disk under ``cache_key`` unless that is None.

    ``inner`` promises that only compiled code calls the function. Without ``allocates``, it promises to make
    and return no array. A backend may ignore both promises.
    """
    return _njit(function, None if inner else cache_key, None, options)  # callers hold an inner kernel's code


def link(kernel: Any, argument_types: Sequence[Any]) -> Any:
    """A function through which other kernels call ``kernel``, with one tuple of these types as its argument."""

    def call(arguments: tuple) -> Any:
        return kernel(*arguments)

    cache_key = kernel.cache_key and f"call {kernel.cache_key} {argument_types}"
    call.__qualname__ += "_" + short_hash(f"{kernel.__qualname__} {argument_types}")
    return _njit(call, cache_key, (numba.types.Tuple(argument_types),), {"fastmath": False})


def _njit(function: Callable, cache_key: str | None, signature: Any, options: dict[str, Any]) -> Any:
    """Numba's cache misses an edit to a helper in another file, so each cache key gets a folder of its own."""
    if cache_key is None or (root := cache_folder("stock")) is None:
        return numba.njit(signature, **options)(function)
    folder = str(root / short_hash(cache_key + source_digest(__file__)))
    _pickle_captured_kernels_by_name(function)
    with _choosing_folder, suppress(RuntimeError):  # raised if Numba can write nowhere
        usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, folder
        try:
            # Numba falls back on other folders without saying so, and those could hold stale code.
            if str(numba.njit(cache=True)(function).stats.cache_path).startswith(folder):
                return numba.njit(signature, cache=True, **options)(function)
        finally:
            numba.config.CACHE_DIR = usual
    return numba.njit(signature, **options)(function)


def _pickle_captured_kernels_by_name(function: Callable) -> None:
    """Numba files a closure under a pickle of what it captures, and a kernel's own is new in each process."""
    for cell in function.__closure__ or ():
        if key := getattr(cell.cell_contents, "cache_key", None):
            _CAPTURED[key] = cell.cell_contents
            cell.cell_contents.__reduce_ex__ = lambda protocol, key=key: (_captured_kernel, (key,))


def _captured_kernel(cache_key: str) -> Any:
    return _CAPTURED[cache_key]


def check_signals() -> None:
    """In a kernel, raise the `KeyboardInterrupt` of a Ctrl-C. Call it in each loop that can run for seconds.

    It reads the clock, in a few nanoseconds, and takes the GIL only when the second has changed. The last
    second is kept in the caller's frame, so the call belongs in the function that holds the long loop. Signals
    reach only the main thread. As after any exception, Numba does not free the arrays that the kernel made.
    """


@overload(check_signals, inline="always")
def _compile_check_signals() -> Callable:
    def check() -> None:
        if _is_due():
            _run_signal_handlers()

    return check


@intrinsic
def _is_due(_: Any) -> Any:
    return numba.types.boolean(), lambda context, builder, signature, values: second_has_changed(builder)


@numba.njit
def _run_signal_handlers() -> None:
    with numba.objmode():
        check_signals()  # on entering any Python function, the interpreter runs the pending handlers
