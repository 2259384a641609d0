"""What a backend does for PyTensor graphs. `stock.graphs` documents each name."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import pytensor
from pytensor.utils import hash_from_code

from likebayes_pm._backend.cache_files import cache_folder, spare_folder
from likebayes_pm._backend.choice import chosen_backend

if TYPE_CHECKING or chosen_backend() == "stock":
    from likebayes_pm._backend.stock.graphs import (
        BoundDensity,
        CompiledDensity,
        caching_ops,
        python_linker,
        register_kernel_op,
        register_simulator,
        rewriting_environment,
    )
else:
    from likebayes_pm._backend.fast.density import BoundDensity, CompiledDensity
    from likebayes_pm._backend.fast.ops import caching_ops, register_kernel_op, register_simulator
    from likebayes_pm._backend.fast.rewriting import python_linker, rewriting_environment

__all__ = [
    "BoundDensity",
    "CompiledDensity",
    "compiling",
    "python_linker",
    "register_kernel_op",
    "register_simulator",
    "rewriting_environment",
]

_BYTES_FOR_SOURCES = 2**17


@contextmanager
def compiling() -> Iterator[None]:
    """Have PyTensor keep what it generates in our cache. It would leave a temporary file for each source."""
    folder = pytensor.config.generated_src_dir or _sources_folder()
    with pytensor.config.change_flags(generated_src_dir=folder), caching_ops():
        yield


def _sources_folder() -> str:
    """A folder with room, since PyTensor fails if it cannot write a source; "" leaves it to temporary files."""
    for find in (cache_folder, spare_folder):
        if folder := find("sources"):
            with suppress(OSError), tempfile.TemporaryFile(dir=folder) as probe:
                probe.write(bytes(_BYTES_FOR_SOURCES))
                probe.flush()
                _remove_damaged_sources(folder)
                return os.fspath(folder)
    return ""


@cache
def _remove_damaged_sources(folder: Path) -> None:
    """PyTensor names a source by its hash, but reuses any file of that name and the right size."""
    for path in folder.glob("*.py"):
        with suppress(OSError):
            if hash_from_code(path.read_bytes()) != path.stem:
                path.unlink()
