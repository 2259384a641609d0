"""Digests of data, settings and models, which are the same in every process and differ after any change.

In doubt a digest differs, which costs a second computation.
"""

import copyreg
import hashlib
import os
import site
import sys
import sysconfig
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from likebayes_pm.core.bundled import CATALOGUE

_PACKAGE = Path(__file__).resolve().parents[1]
_LIBRARY_FOLDERS = tuple(
    os.path.join(os.path.realpath(folder), "")
    for folder in (
        str(_PACKAGE),
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
)
_LARGE_FILE_BYTES = 2**20


def fingerprint(*values: Any) -> str:
    """A digest of ``values`` and of the installed version of likebayes_pm.

    A path counts with its file's content. A user's function counts with its definition and the values that it
    names. A ``pm.Model`` counts with its graph, priors, labels and present data.
    """
    return _Digester().whole((_installed_version(), values))


def model_structure(model: Any) -> tuple[str, list[Any]]:
    """A digest of a model without its labels and data, and the shared variables that hold the data."""
    digester = _Digester(with_data=False)
    return digester.whole(model), digester.shared


def holds_user_code(value: Any) -> bool:
    """Whether ``value`` is or refers to a function that belongs to neither a library nor the catalogue."""
    digester = _Digester()
    digester.whole(value)
    return digester.met_user_code


def file_digest(path: str | PurePath) -> str | None:
    """The digest of a file's bytes, or None if there is no such regular file to read."""
    if not os.path.isfile(path):
        return None
    try:
        status = os.stat(path)
        if status.st_size <= _LARGE_FILE_BYTES:  # which can be rewritten within one tick of the clock
            return _content_digest(path)
        return _large_file_digest(
            os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
        )
    except OSError:
        return None


def _content_digest(path: str | PurePath) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _large_file_digest(path: str, *size_and_dates: int) -> str:
    """Computed once for each version of a file, since many results may rest on it."""
    return _content_digest(path)


@cache
def is_library_file(path: str) -> bool:
    return os.path.realpath(path).startswith(_LIBRARY_FOLDERS)


def _is_library(module: str | None) -> bool:
    if module is None or module == "__main__":
        return False
    if module.partition(".")[0] in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(module), "__file__", None)
    return file is not None and is_library_file(file)


@cache
def _installed_version() -> str:
    """A digest of our source files, since the version number would miss an upgrade from the repository."""
    return _hash(*(file.read_bytes() for file in sorted(_PACKAGE.rglob("*.py"))))


def _hash(*parts: str | bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        digest.update(b"%d:" % len(data))
        digest.update(data)
    return digest.hexdigest()


def _unique() -> str:
    """A digest that matches nothing, for what cannot be compared."""
    return uuid.uuid4().hex


class _Digester:
    """The digest of a value is the hash of its type and of its parts' digests, as in a Merkle tree."""

    def __init__(self, with_data: bool = True) -> None:
        self.shared: list[Any] = []
        self.met_user_code = False
        self._with_data = with_data
        self._seen: dict[int, tuple[Any, str]] = {}  # holding the objects keeps their ids from being reused
        self._variables: list[Any] = []  # of PyTensor, whose graph is digested last

    def whole(self, value: Any) -> str:
        try:
            digests, covered = [self._digest(value)], 0
            while covered < len(self._variables):  # a tag or an Op may name further variables
                covered = len(self._variables)
                digests.append(self._digest(self._graph()))
            return _hash(*digests)
        except RecursionError:
            self.shared, self.met_user_code = [], True
            return _unique()

    def _digest(self, value: Any) -> str:
        if type(value) is str and ("." in value or os.sep in value) and value.isprintable():
            return f"{value!r}{file_digest(os.path.expanduser(value))}"
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "cycle"
            kind = f"{type(value).__module__}.{type(value).__qualname__}"
            self._seen[id(value)] = value, _hash(kind, *self._digests_of_parts(value))
        return self._seen[id(value)][1]

    def _digests_of_parts(self, value: Any) -> list[Any]:
        if isinstance(value, bytes):
            return [value]
        if isinstance(value, np.ndarray | np.generic) and not isinstance(value, np.ma.MaskedArray):
            if value.dtype.kind not in "OT":
                return [str(value.dtype), str(value.shape), value.tobytes()]
            return [str(value.shape), *(repr(v) if type(v) is str else self._digest(v) for v in value.flat)]
        if isinstance(value, set | frozenset):
            return sorted(map(self._digest, value))
        return [self._digest(part) for part in self._parts(value)]

    def _parts(self, value: Any) -> Iterable[Any]:
        match value:
            case list() | tuple():
                return value
            case dict():
                return [part for pair in value.items() for part in pair]
            case PurePath():
                return str(value), file_digest(value)
            case pd.DataFrame():
                return value.index, value.attrs, *((name, c.to_numpy(), c.dtype) for name, c in value.items())
            case FunctionType():
                return self._function_parts(value)
            case CodeType():  # as it was loaded: its source may have been edited since, or be in no file
                return (
                    value.co_code,
                    value.co_consts,
                    value.co_names,
                    value.co_varnames,
                    value.co_exceptiontable,
                )
            case MethodType():
                return value.__func__, value.__self__
            case classmethod() | staticmethod():
                return [value.__func__]
            case property():
                return [value.fget]
            case ModuleType() if _is_library(value.__name__):
                return value.__name__, str(getattr(value, "__version__", ""))
            case type() if _is_library(value.__module__):
                return value.__module__, value.__qualname__
            case ModuleType() | type():
                return value.__name__, getattr(value, "__bases__", ()), *_own_members(value)
        if "pytensor" in sys.modules and (parts := self._pytensor_parts(value)) is not None:
            return parts
        if hasattr(value, "py_func"):  # compiled by Numba
            return [value.py_func]
        return _pickled_parts(value)

    def _function_parts(self, function: FunctionType) -> list[Any]:
        parts: list[Any] = [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                parts.append(cell.cell_contents)
        namespace = function.__globals__
        module: Any = namespace.get("__name__")  # unlike __module__, functools.wraps leaves this alone
        if _is_library(module):
            return [function.__module__, function.__qualname__, sys.modules.get(module.split(".")[0]), *parts]
        if Path(function.__code__.co_filename).parent != CATALOGUE:
            self.met_user_code = True
        named = {name: namespace[name] for name in sorted(_names_in(function.__code__) & namespace.keys())}
        return [function.__code__, named, *parts]

    def _pytensor_parts(self, value: Any) -> Iterable[Any] | None:
        """The parts of a model, Op, type or variable, without caches; None for anything else."""
        from pytensor.graph import Op, Type, Variable
        from pytensor.graph.op import HasInnerGraph

        from likebayes_pm.core.flat_graphs import flatten

        if isinstance(value, Variable):
            self._variables.append(value)
            return [len(self._variables)]
        if isinstance(value, Type):
            return [str(value)]
        if isinstance(value, Op) and isinstance(value, HasInnerGraph):
            return (
                type(value),
                flatten(value.inner_inputs, value.inner_outputs)[0],
                getattr(value, "info", None),
            )
        if isinstance(value, Op) and hasattr(value, "__props__"):
            return type(value), *(getattr(value, name) for name in value.__props__)
        return self._model_parts(value) if "rvs_to_values" in getattr(value, "__dict__", ()) else None

    def _graph(self) -> list[Any]:
        """The graph of the variables met so far, with its names, tags and data but not its random states."""
        from pytensor.graph.traversal import ancestors
        from pytensor.tensor.random.type import RandomType

        from likebayes_pm.core.flat_graphs import flatten

        graph, shared = flatten([], self._variables)
        self.shared = [variable for variable in shared if not isinstance(variable.type, RandomType)]
        data = [variable.get_value(borrow=True) for variable in self.shared] if self._with_data else []
        notes = []
        for variable in ancestors(self._variables):
            notes.append(variable.name)
            notes += [tag for tag in vars(variable.tag).items() if tag[0] not in ("trace", "test_value")]
        return [graph, data, notes]

    def _model_parts(self, model: Any) -> list[Any]:
        """All that a model holds, but for what was compiled for it."""
        # A user's own distribution keeps its density outside the graph until logp is asked for.
        custom = [rv for rv in model.basic_RVs if _is_users_op(type(rv.owner.op))]
        densities: list[Any] = []
        with suppress(NotImplementedError):
            densities = model.logp(custom, sum=False) if custom else []
        state = {name: part for name, part in vars(model).items() if not name.endswith("workspace")}
        if not self._with_data:
            state = {name: list(part) if part is model.coords else part for name, part in state.items()}
        return [state, densities]


def _is_users_op(kind: type) -> bool:
    return not _is_library(kind.__module__) or "Custom" in kind.__name__


def _names_in(code: CodeType) -> set[str]:
    """The global names that a function may use, including those in the functions within it."""
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*map(_names_in, inner))


def _own_members(holder: Any) -> Iterator[tuple[str, Any]]:
    """What a user's module or class defines, without Python's bookkeeping."""
    for name, member in list(vars(holder).items()):
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_")):
            yield name, member


def _pickled_parts(value: Any) -> Iterable[Any]:
    """What pickling would keep."""
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        kept = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:  # an open file, a lock or the like, which may stand for anything
        return [_unique()]
    if isinstance(kept, str):
        return kept, getattr(value, "__module__", None), getattr(value, "__wrapped__", None)
    return [list(part) if isinstance(part, Iterator) else part for part in kept]
