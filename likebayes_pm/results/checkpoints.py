"""Finished results kept on disk, so that an interrupted run resumes and a changed one does not."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from likebayes_pm._backend.cache_files import cache_directory, spare_directory
from likebayes_pm.core.errors import InputError
from likebayes_pm.io.text import FilePath, as_path, check_output, is_pipe
from likebayes_pm.results.fingerprints import INSTALLED, file_digest
from likebayes_pm.results.storage.files import load, save

type FileDigests = Mapping[str, str | None]

_opened: ContextVar[dict[str, tuple[int, int] | None] | None] = ContextVar("opened", default=None)
_NOT_DATA = (".pyc", ".nbc", ".nbi", ".lock")


class Checkpoints:
    """A folder of results, each under a key: the `fingerprint` of all that it was computed from."""

    def __init__(self, folder: FilePath) -> None:
        self.folder = as_path(folder)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {folder}: {error.strerror}. Choose another.") from None
        check_output(self._path("probe"), overwrite=True)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key[:32]}.nc"

    def get(self, key: str, model: Any = None) -> Any:
        """The result kept under ``key``, or None if it is absent, damaged, or rests on a changed file."""
        try:
            kept = load(self._path(key), {"result": model})
        except InputError:
            return None
        unchanged = all(_digest(path) == digest for path, digest in kept["files"].items())
        return kept["result"] if unchanged else None

    def put(self, key: str, result: Any, files: FileDigests | None = None) -> None:
        """Keep ``result``, for as long as ``files`` have these digests."""
        save({"files": files or {}, "result": result}, self._path(key), overwrite=True)

    def resume[T](self, key: str, compute: Callable[[], T], model: Any = None) -> T:
        """The result kept under ``key``, or else ``compute()``, which is then kept."""
        if (result := self.get(key, model)) is None:
            self.put(key, result := compute())
        return result


@contextmanager
def files_read() -> Iterator[dict[str, str | None]]:
    """Yield a dict that, after the block, holds the digest of each data file and folder that Python read in it."""
    _watch_files()
    versions: dict[str, tuple[int, int] | None] = {}
    digests: dict[str, str | None] = {}
    token = _opened.set(versions)
    try:
        yield digests
    finally:
        _opened.reset(token)
    for path in _data_files(versions):
        replaced = os.path.isfile(path) and _version(path) != versions[path]
        digests[path] = "changed after it was read" if replaced else _digest(path)
    digests |= {path: "a pipe, whose content cannot be compared" for path in versions if is_pipe(path)}


def _version(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns


def _digest(path: str) -> str | None:
    """The digest of a file's bytes, or of the names in a folder."""
    try:
        return hashlib.sha256(b"\0".join(sorted(os.listdir(os.fsencode(path))))).hexdigest()
    except OSError:
        return file_digest(path)


@cache
def _watch_files() -> None:
    def note(event: str, arguments: tuple) -> None:
        if event not in {"open", "os.listdir", "os.scandir"} or (versions := _opened.get()) is None:
            return
        if event == "open":
            reads = not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        else:  # importing lists every folder of sys.path
            reads = "importlib" not in sys._getframe(1).f_globals.get("__name__", "")
        if reads and not isinstance(arguments[0], int):
            path = os.fsdecode(arguments[0] or ".")
            versions.setdefault(path, _version(path))

    sys.addaudithook(note)


def _data_files(paths: Iterable[str]) -> list[str]:
    """Leave out libraries, compiler caches and the system's own files."""
    skipped = [*INSTALLED, "/proc/", "/sys/", "/dev/"]
    if "pytensor" in sys.modules:
        skipped.append(os.path.join(os.path.realpath(sys.modules["pytensor"].config.base_compiledir), ""))
    for cache_home in (cache_directory(), spare_directory()):
        skipped.append(os.path.join(os.path.realpath(cache_home), ""))
    skipped_folders = tuple(skipped)
    return sorted(
        path
        for path in paths
        if not path.endswith(_NOT_DATA)
        and not os.path.join(os.path.realpath(path), "").startswith(skipped_folders)
    )
