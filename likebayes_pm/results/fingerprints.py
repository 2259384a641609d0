"""Digests of data, settings, models and code: the same in every process, and different after any change.

In doubt a digest differs, which costs a second computation; it never wrongly stays the same.
"""

import copyreg
import dis
import hashlib
import importlib.util
import os
import site
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

_PACKAGE = Path(__file__).resolve().parents[1]
INSTALLED = tuple(
    os.path.join(os.path.realpath(folder), "")
    for folder in (
        str(_PACKAGE),
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
)
"""The folders of libraries, as opposed to users' own files."""


def fingerprint(*values: Any) -> str:
    """A digest of ``values`` and of the installed code of likebayes_pm.

    A path counts with its file's content. A user's function counts with its code and the values and
    functions that it refers to. A ``pm.Model`` counts with its graph, priors, labels and present data.
    """
    try:
        return _Walk().digest((_own_code(), values))
    except RecursionError:
        return uuid.uuid4().hex


def model_structure(model: Any) -> tuple[str, list[Any]]:
    """A digest of a model without its labels and shared values, and the variables that hold those values."""
    walk = _Walk(with_data=False)
    try:
        return walk.digest(model), walk.shared
    except RecursionError:
        return uuid.uuid4().hex, []


def file_digest(path: str | PurePath) -> str | None:
    """The digest of a file's bytes, or None if there is no such regular file to read."""
    if not os.path.isfile(path):
        return None
    try:
        status = os.stat(path)
        # Many results may rest on one large file. A small one can be rewritten within a tick of the clock.
        digest = _digest_of_version if status.st_size > 2**20 else _digest_of_version.__wrapped__
        return digest(os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError:
        return None


@cache
def _digest_of_version(path: str, *version: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _own_code() -> str:
    # The version number alone would miss an upgrade from the repository.
    return _hash(*(file.read_bytes() for file in sorted(_PACKAGE.rglob("*.py"))))


def _hash(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        digest.update(b"%d:" % len(data))
        digest.update(data)
    return digest.hexdigest()


def _is_library(module: str | None) -> bool:
    if module is None or module.partition(".")[0] in sys.stdlib_module_names:
        return module is not None
    file = getattr(sys.modules.get(module), "__file__", None)
    return module != "__main__" and file is not None and os.path.realpath(file).startswith(INSTALLED)


def _is_custom(cls: type) -> bool:
    return not _is_library(cls.__module__) or "Custom" in cls.__name__


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(c) for c in code.co_consts if isinstance(c, CodeType)))


def _own_imports(code: CodeType, namespace: dict[str, Any]) -> Iterator[ModuleType]:
    """The user's modules that a function imports when it runs."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(Exception):  # the function meets this failure itself, or never gets there
                if level.argval or _is_own_package(step.argval.partition(".")[0]):
                    yield __import__(step.argval, namespace, None, members.argval, level.argval)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _own_imports(inner, namespace)


def _is_own_package(name: str) -> bool:
    spec = None if name in sys.stdlib_module_names else importlib.util.find_spec(name)
    places = [spec.origin] if spec and spec.origin else getattr(spec, "submodule_search_locations", ())
    return any(not os.path.realpath(place).startswith(INSTALLED) for place in places)


class _Walk:
    def __init__(self, with_data: bool = True) -> None:
        self._with_data = with_data
        self.shared: list[Any] = []
        self._seen: dict[int, tuple[Any, str]] = {}  # holding the objects keeps their ids from being reused
        self._placeholders = 0

    def digest(self, value: Any) -> str:
        if type(value) is str and ("." in value or os.sep in value):
            return f"{value!r}{file_digest(os.path.expanduser(value)) if value.isprintable() else ''}"
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "cycle"
            kind = f"{type(value).__module__}.{type(value).__qualname__}"
            self._seen[id(value)] = value, _hash(kind, *self._parts(value))
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, bytes):
            return [value]
        if isinstance(value, np.ndarray | np.generic) and not isinstance(value, np.ma.MaskedArray):
            if value.dtype.kind not in "OT":
                return [str(value.dtype), str(value.shape), value.tobytes()]
            return [str(value.shape), *(repr(v) if type(v) is str else self.digest(v) for v in value.flat)]
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, value))
        return [self.digest(part) for part in self._contents(value)]

    def _contents(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return value
        if isinstance(value, dict):
            return [part for pair in value.items() for part in pair]
        if isinstance(value, PurePath):
            return str(value), file_digest(value)
        if isinstance(value, pd.DataFrame):
            return value.index, value.attrs, *((name, c.to_numpy(), c.dtype) for name, c in value.items())
        if isinstance(value, CodeType | FunctionType | MethodType | ModuleType | type | property):
            return self._code(value)
        if "pytensor" in sys.modules and (parts := self._graph(value)) is not None:
            return parts
        return self._state(value)

    def _code(self, value: Any) -> tuple:
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, property):
            return (value.fget,)
        if isinstance(value, ModuleType):
            if _is_library(value.__name__):
                return value.__name__, str(getattr(value, "__version__", ""))
            return tuple(item for item in vars(value).items() if not item[0].startswith("__"))
        named = value.__module__, value.__qualname__
        if isinstance(value, type):
            if _is_library(value.__module__):
                return named
            return *named, value.__bases__, *(i for i in vars(value).items() if not _is_internal(*i))
        cells = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                cells.append(cell.cell_contents)
        home: Any = value.__globals__.get("__name__")  # unlike __module__, functools.wraps leaves this alone
        if _is_library(home):
            return *named, sys.modules.get(home.partition(".")[0]), value.__defaults__, *cells
        used = [
            (n, value.__globals__[n]) for n in sorted(_names_in(value.__code__)) if n in value.__globals__
        ]
        imported = list(_own_imports(value.__code__, value.__globals__))
        return value.__code__, value.__defaults__, value.__kwdefaults__, cells, used, imported

    def _graph(self, value: Any) -> Any:
        """The parts of a PyTensor or PyMC object, leaving out caches, traces and random states."""
        from pytensor.compile import SharedVariable
        from pytensor.graph import Constant, Op, Variable
        from pytensor.graph.op import HasInnerGraph
        from pytensor.graph.traversal import toposort
        from pytensor.tensor.random.type import RandomType

        if isinstance(value, Op):
            if isinstance(value, HasInnerGraph):
                return type(value), value.inner_inputs, value.inner_outputs, getattr(value, "info", None)
            return (type(value), value._props()) if hasattr(value, "_props") else None
        if not isinstance(value, Variable):
            return None
        tags = {key: tag for key, tag in vars(value.tag).items() if key not in {"trace", "test_value"}}
        parts = [value.name, str(value.type), tags]
        if value.owner is not None:
            # Inputs first, so that a deep graph needs no deep recursion.
            for node in toposort(value.owner.inputs, blockers=self._digested(value.owner.inputs)):
                self.digest(node.outputs)
            return *parts, value.owner.op, value.index, *value.owner.inputs
        if isinstance(value, Constant):
            return *parts, value.data
        self._placeholders += 1
        if isinstance(value, SharedVariable) and not isinstance(value.type, RandomType):
            self.shared.append(value)
            parts.append(value.get_value(borrow=True) if self._with_data else None)
        return *parts, self._placeholders

    def _digested(self, variables: list[Any]) -> list[Any]:
        """The nearest ancestors of ``variables`` that already have a digest."""
        found, waiting, visited = [], list(variables), set()
        while waiting:
            variable = waiting.pop()
            if id(variable) in self._seen:
                found.append(variable)
            elif id(variable) not in visited and variable.owner is not None:
                visited.add(id(variable))
                waiting += variable.owner.inputs
        return found

    def _state(self, value: Any) -> Any:
        """What pickling would keep."""
        if "rvs_to_values" in getattr(value, "__dict__", ()):  # a model, less what was compiled for it
            state: list[Any] = [
                (name, part if self._with_data or name != "_coords" else list(part))
                for name, part in vars(value).items()
                if not name.endswith("workspace")
            ]
            # A user's own distribution keeps its density outside the graph until logp is asked for.
            own = [rv for rv in value.basic_RVs if _is_custom(type(rv.owner.op))]
            with suppress(NotImplementedError):
                state += value.logp(own, sum=False) if own else []
            return state
        if hasattr(value, "py_func"):  # compiled by Numba
            return (value.py_func,)
        if isinstance(value, classmethod | staticmethod):
            return (value.__func__,)
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            kept = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # an open file, a lock or the like, which may stand for anything
            return (uuid.uuid4().hex,)
        if isinstance(kept, str):
            return kept, getattr(value, "__module__", None), getattr(value, "__wrapped__", None)
        return [list(part) if isinstance(part, Iterator) else part for part in kept]


def _is_internal(name: str, value: Any) -> bool:
    return name.startswith(("__", "_abc_")) and not isinstance(value, FunctionType)
