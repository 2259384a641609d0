"""What is kept on disk of PyTensor's work: pickled graphs, and the source and compiled code of Ops."""

import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import pytensor
from numba.core import caching, dispatcher
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS

from likebayes_pm._backend.cache_files import cache_folder, read_entry, spare_folder, write_entry
from likebayes_pm.core.kernels import CompiledCache, source_digest

_ROOM_FOR_SOURCES = 2**17  # bytes

_compiling_for_us = ContextVar("compiling_for_us", default=False)


def _folder() -> Path | None:
    return cache_folder("graphs")


def load(key: str | None) -> Any:
    """What was saved under ``key``, or None."""
    if key is not None and (content := read_entry(_folder(), key)) is not None:
        with suppress(pickle.UnpicklingError):
            return pickle.loads(content)
    return None


def save(key: str | None, value: Any) -> None:
    if key is None:
        return
    try:
        content = pickle.dumps(value, protocol=5)
    except (pickle.PicklingError, AttributeError, TypeError, RecursionError):
        return
    write_entry(_folder(), key, content)


@contextmanager
def tidy_sources() -> Iterator[None]:
    """Have PyTensor keep in our cache the sources that it generates and the Ops that it compiles.

    It would leave a temporary file for each source, and its own cache of Ops is never checked or pruned.
    Our Ops also refer to this package, which other users of that cache may not have.
    """
    folder = pytensor.config.generated_src_dir or _sources_folder()
    token = _compiling_for_us.set(True)
    try:
        with pytensor.config.change_flags(generated_src_dir=folder):
            yield
    finally:
        _compiling_for_us.reset(token)


def _sources_folder() -> str:
    """A folder with room, since PyTensor fails if it cannot write a source; "" leaves it to temporary files."""
    for find in (cache_folder, spare_folder):
        if folder := find("sources"):
            with suppress(OSError), tempfile.TemporaryFile(dir=folder) as probe:
                probe.write(bytes(_ROOM_FOR_SOURCES))
                probe.flush()
                return os.fspath(folder)
    return ""


def _function_cache(function: Callable) -> Any:
    """The cache of a ``numba.njit(cache=True)`` function: Numba's own, unless it is an Op compiled for us."""
    if not (_compiling_for_us.get() and function in CACHED_SRC_FUNCTIONS):
        return caching.FunctionCache(function)
    makers = f"{pytensor.__version__} {source_digest(Path(__file__).resolve())}"
    return CompiledCache("ops", f"{function.__qualname__} {CACHED_SRC_FUNCTIONS[function]} {makers}")


dispatcher.FunctionCache = _function_cache
