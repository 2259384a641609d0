"""Finished results kept on disk, so that an interrupted run resumes and a changed one does not.

A result is kept under a key: the `fingerprint` of its data or model, options, seed and version. With it go
the digests of the files that it rests on: those that our readers opened, and the user's source files. It is
reused only if the key is the same and none of those files has changed. The manual states this, in
"Many data sets, cores and clusters".
"""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.text import FilePath, check_output, is_pipe, make_folder, on_read
from likebayes_pm.results.fingerprints import file_digest, is_library_file
from likebayes_pm.results.storage.files import load, save

type FileDigests = Mapping[str, str | None]

_PIPE = "a pipe, whose content cannot be compared"


class Checkpoints:
    """A folder of results by key."""

    def __init__(self, folder: FilePath) -> None:
        self.folder = make_folder(folder)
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


@contextmanager
def files_used() -> Iterator[dict[str, str | None]]:
    """Yield a dict of digests: of each file as our readers open it, and at the end of the user's modules."""
    digests: dict[str, str | None] = {}

    def note(path: Path) -> None:
        if str(path) not in digests:
            digests[str(path)] = _PIPE if is_pipe(path) else file_digest(path)

    with on_read(note):
        yield digests
    for path, digest in digests.items():
        if digest != _PIPE and not os.path.exists(path):  # the block's own temporary file
            digests[path] = None
    digests |= {path: file_digest(path) for path in _user_source_files()}


def _user_source_files() -> Iterator[str]:
    """The files of the imported modules that are no libraries.

    The script itself is left out, so that its last lines can be edited. What the analysis uses of it is in
    the key.
    """
    for name, module in list(sys.modules.items()):
        path = str(getattr(module, "__dict__", {}).get("__file__"))
        if path.endswith(".py") and name not in ("__main__", "__mp_main__") and not is_library_file(path):
            yield os.path.abspath(path)
