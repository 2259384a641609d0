"""What lets a later process skip PyTensor's rewriting of a graph, and an interpreter that needs no C compiler."""

import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any

from pytensor import config
from pytensor.compile import optdb
from pytensor.graph.rewriting.db import RewriteDatabase
from pytensor.link.vm import Loop, VMLinker

from likebayes_pm._backend.source_digests import short_hash

_STAMPED = ("likebayes_pm", "pymc", "pytensor")
_VERSIONED = ("numpy", "scipy", "numba", "llvmlite")
_SETTINGS = re.compile(
    r"floatX|cast_policy|mode|linker|on_shape_error|(optimizer|optdb|numba|tensor|scan)(_.*)?"
)


def rewriting_environment() -> str | None:
    """PyTensor's settings, the libraries' versions, and the size and dates of the source files that rewrite.

    It is None if anyone else has registered a rewrite, whose code could change unnoticed.
    A later fit of a phylogeny takes 2.07 s, against 2.49 s with nothing kept.
    """
    installed = _installed()
    if installed is None or any(_package(rewrite) not in _STAMPED for rewrite in _rewrites(optdb)):
        return None
    return repr((installed, [str(getattr(config, name)) for name in _setting_names()]))


def _package(code: Any) -> str:
    return str(code.__module__).partition(".")[0]


def _rewrites(database: RewriteDatabase) -> Iterator[Any]:
    """The function or class behind each registered rewrite."""
    for name in database._names:
        for rewrite in database.__db__[name]:
            if isinstance(rewrite, RewriteDatabase):
                yield from _rewrites(rewrite)
            else:
                yield getattr(rewrite, "fn", type(rewrite))


@cache
def _setting_names() -> list[str]:
    return sorted(filter(_SETTINGS.fullmatch, config._config_var_dict))


@cache
def _installed() -> str | None:
    """A digest of the libraries; None if a file is newer than this process, which may be running its old code."""
    stamps: list[Any] = [sys.version, *(import_module(name).__version__ for name in _STAMPED + _VERSIONED)]
    started = import_module("likebayes_pm")._IMPORTED_AT
    folders = [import_module(package).__path__[0] for package in _STAMPED]
    try:
        files = [(file.path, file.stat()) for folder in folders for file in _sources(folder)]
    except OSError:  # an upgrade is under way
        return None
    if any(status.st_ctime_ns >= started for _, status in files):
        return None
    stamps += [(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in files]
    return short_hash(ascii(stamps))


def _sources(folder: str) -> Iterator[os.DirEntry]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path)


class _PythonLinker(VMLinker):
    """Skips the C runner that PyTensor imports, and at first compiles, even when told not to use it.

    This is not for speed: that compilation fails where there is a C++ compiler but Python's headers are missing.
    """

    def make_vm(self, nodes: Any, thunks: Any, inputs: Any, outputs: Any, storage: Any, *rest: Any) -> Any:
        if any(thunk.lazy for thunk in thunks):
            return super().make_vm(nodes, thunks, inputs, outputs, storage, *rest)
        spent, *_, updates = rest
        fresh = [storage[variable] for variable in self.no_recycling]
        return Loop(self.fgraph, nodes, thunks, fresh, storage, inputs, outputs, updates, spent)


def python_linker() -> Any:
    return _PythonLinker(use_cloop=False, c_thunks=False)
