"""Names under which the work done on a graph can be found by a later process.

A key covers the graph, PyTensor's settings, and every source file of likebayes_pm, PyMC and
PyTensor. A graph that involves anyone else's code, such as a user's Op or rewrite, gets no key.
"""

import hashlib
import io
import os
import pickle
import re
import sys
from collections.abc import Hashable, Iterator
from functools import cache
from importlib import import_module
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np
from pytensor import config
from pytensor.compile import optdb
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph import Variable
from pytensor.graph.fg import AbstractFunctionGraph
from pytensor.graph.rewriting.db import RewriteDatabase

from likebayes_pm.core.flat_graphs import FlatGraph, flatten

_STAMPED = ("likebayes_pm", "pymc", "pytensor")
_VERSIONED = ("numpy", "scipy", "numba", "llvmlite")
_KNOWN = frozenset([*_STAMPED, *_VERSIONED, "builtins", "collections", "copyreg", "functools"])
_SETTINGS = re.compile(
    r"floatX|cast_policy|mode|linker|on_shape_error|(optimizer|optdb|numba|tensor|scan)(_.*)?"
)
_LARGEST_CONSTANT = 1024  # entries; anything larger is someone's data, which has no place in a cache


def lasting_key(purpose: Hashable, graph: FlatGraph) -> str | None:
    """A digest that differs whenever the result of rewriting ``graph`` might; None if that cannot be told."""
    if (installed := _installed()) is None or not all(map(_is_known, _rewrites(optdb))):
        return None
    settings = [str(getattr(config, name)) for name in _setting_names()]
    file = io.BytesIO()
    try:
        _Describer(file).dump((installed, settings, purpose, graph))
    except (pickle.PicklingError, AttributeError, TypeError, ValueError, RecursionError):
        return None
    return hashlib.sha256(file.getbuffer()).hexdigest()


class _Describer(pickle.Pickler):
    """Equal pickles mean equal objects, provided that the code which they name is the same."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.fast = True  # no memo, which would tell equal objects from identical ones

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType | BuiltinFunctionType):
            if not _is_known(value):
                raise pickle.PicklingError(f"{value} may change unnoticed.")
        elif isinstance(value, FromFunctionOp):
            raise pickle.PicklingError(f"{value} is pickled as the mere name of a user's function.")
        elif isinstance(value, AbstractFunctionGraph):
            return tuple, (flatten(value.inputs, value.outputs)[0],)
        elif isinstance(value, Variable):
            raise pickle.PicklingError("An Op keeps a graph of its own.")
        elif type(value) is np.ndarray:  # whose own pickle would say whether it can be written to
            if value.size > _LARGEST_CONSTANT or value.dtype.hasobject:
                raise pickle.PicklingError("The graph holds data.")
            return tuple, ((value.dtype.str, value.shape, value.tobytes()),)
        return NotImplemented


def _is_known(code: Any) -> bool:
    return str(code.__module__).partition(".")[0] in _KNOWN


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
    try:
        files = [
            (f.path, f.stat()) for package in _STAMPED for f in _sources(import_module(package).__path__[0])
        ]
    except OSError:  # an upgrade is under way
        return None
    if any(status.st_ctime_ns >= started for _, status in files):
        return None
    stamps += [(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in files]
    return hashlib.sha256(repr(stamps).encode(errors="surrogatepass")).hexdigest()


def _sources(folder: str) -> Iterator[os.DirEntry]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path)
