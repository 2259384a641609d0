"""Opening users' files, and writing ours so that nothing is ever lost."""

import bz2
import gzip
import io
import lzma
import os
import secrets
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from likebayes_pm.core.errors import InputError

type FilePath = str | os.PathLike[str]

_GZIP_MAGIC = b"\x1f\x8b"
_COMPRESSORS: dict[str, Any] = {
    ".gz": partial(gzip.open, compresslevel=6),
    ".bz2": bz2.open,
    ".xz": lzma.open,
}


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, but got a {type(path).__name__}.")
    return Path(os.path.expanduser(path))


@contextmanager
def open_bytes(path: FilePath) -> Iterator[IO[bytes]]:
    """Open a file that may be gzipped. A missing or damaged file is an `InputError`."""
    path = as_path(path)
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    with file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP_MAGIC else file  # type: ignore[misc]
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(
                f"{path} is damaged or cut short ({error}). Copy or download it again."
            ) from None


@contextmanager
def open_text(path: FilePath) -> Iterator[IO[str]]:
    """Open a UTF-8 file that may be gzipped, dropping a byte-order mark and ending every line in ``\\n``."""
    with open_bytes(path) as file:
        try:
            yield io.TextIOWrapper(file, encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(
                f"{path} is not UTF-8 text: it has the byte {error.object[error.start]:#04x}. "
                'Save it with the UTF-8 encoding (in Excel, as "CSV UTF-8").'
            ) from None


def read_text(path: FilePath, limit: int = 2**28) -> str:
    """The whole of a text file, which is refused if it has more than ``limit`` characters."""
    pieces, size = [], 0
    with open_text(path) as file:
        while piece := file.read(2**22):
            size += len(piece)
            if size > limit:
                raise InputError(
                    f"{path} has over {limit:,} characters, the limit for such a file. Split it."
                )
            if "\0" in piece:
                raise InputError(f"{path} is not UTF-8 text: it has null bytes. Save it as UTF-8 text.")
            pieces.append(piece)
    return "".join(pieces)


def _already_exists(path: Path) -> InputError:
    return InputError(
        f"{path} already exists. Choose another name, or replace it with overwrite=True "
        "(--overwrite on the command line)."
    )


def check_output(path: FilePath, overwrite: bool = False) -> Path:
    """Refuse a path that `atomic_output` could not write. Call it before long work; it creates nothing."""
    path = as_path(path)
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give the name of a file to write.")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a device or a pipe. Give the name of a file to write.")
        if path.exists() and not overwrite:
            raise _already_exists(path)
        folder = path.resolve().parent
        if not folder.is_dir():
            raise InputError(f"Cannot write {path}: there is no folder {path.parent}. Create it first.")
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    return path


@contextmanager
def atomic_output(path: FilePath, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and move it to ``path`` if the block succeeds.

    A reader sees the old file or the whole new one, whenever the process is killed.
    """
    path = check_output(path, overwrite)
    target = path.resolve()
    temporary = target.with_name(f".partial-{secrets.token_hex(6)}-{path.name[-50:]}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if overwrite:
            temporary.replace(target)
        elif not _move_to_new_name(temporary, target):
            raise _already_exists(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def text_output(path: FilePath, overwrite: bool = False) -> Iterator[IO[str]]:
    """`atomic_output` as UTF-8 text, compressed if its name ends in ``.gz``, ``.bz2`` or ``.xz``."""
    if (suffix := as_path(path).suffix.lower()) in (".zip", ".zst", ".tar"):
        raise InputError(f"Cannot write {path} as a {suffix} file. End the name in .gz to compress it.")
    opener = _COMPRESSORS.get(suffix, open)
    with (
        atomic_output(path, overwrite) as temporary,
        opener(temporary, "wt", encoding="utf-8", newline="") as file,
    ):
        yield file


def _move_to_new_name(source: Path, target: Path) -> bool:
    try:
        os.link(source, target)  # unlike a rename, this fails if another process got there first
    except OSError:  # which it also does on a file system without hard links
        if target.exists():
            return False
        source.replace(target)
    return True
