"""Finished results kept on disk, so that an interrupted run resumes and a changed one does not."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.text import FilePath, as_path, check_output
from likebayes_pm.results.fingerprints import INSTALLED, file_digest
from likebayes_pm.results.storage import load, save

type FileDigests = Mapping[str, str | None]

_opened: ContextVar[set[str] | None] = ContextVar("opened", default=None)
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
        unchanged = all(file_digest(path) == digest for path, digest in kept["files"].items())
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
    """Yield a dict that, after the block, holds the digest of each data file that Python opened in it."""
    _watch_files()
    paths: set[str] = set()
    digests: dict[str, str | None] = {}
    token = _opened.set(paths)
    try:
        yield digests
    finally:
        _opened.reset(token)
    digests |= {path: file_digest(path) for path in _data_files(paths)}


@cache
def _watch_files() -> None:
    def note(event: str, arguments: tuple) -> None:
        if event == "open" and (paths := _opened.get()) is not None:
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                paths.add(os.fsdecode(path))

    sys.addaudithook(note)


def _data_files(paths: Iterable[str]) -> list[str]:
    """Leave out libraries, compiler caches and the system's own files."""
    skipped = [*INSTALLED, "/proc/", "/sys/", "/dev/"]
    if "pytensor" in sys.modules:
        skipped.append(os.path.join(os.path.realpath(sys.modules["pytensor"].config.base_compiledir), ""))
    skipped_folders = tuple(skipped)
    return sorted(
        path
        for path in paths
        if not path.endswith(_NOT_DATA) and not os.path.realpath(path).startswith(skipped_folders)
    )
