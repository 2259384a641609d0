"""Opening users' files, and writing ours so that nothing is ever lost."""

import codecs
import io
import os
import re
import secrets
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from likebayes_pm.core.errors import InputError

type FilePath = str | os.PathLike[str]

_HEAD_BYTES = 2**16
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_ARCHIVES = (".zip", ".tar", ".tgz", ".7z")
_MAX_PATH_LENGTH = 4096
_ANY_SUFFIX = re.compile(r"\.[A-Za-z]\w{0,5}$")
_UNMISTAKABLE_SUFFIX = re.compile(r"\.(gz|FA|FASTA|TXT)$|^[^.]+\.[a-z][a-z0-9]{1,5}$")

_read_listener: ContextVar[Callable[[Path], None] | None] = ContextVar("read_listener", default=None)


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, but got a {type(path).__name__}.")
    return Path(os.path.expanduser(path))


def compression(path: FilePath) -> str | None:
    """The compression that a name asks for: "gz", "bz2", "xz", "zst" or None."""
    suffix = as_path(path).suffix.lower()
    return suffix[1:] if suffix in _COMPRESSED else None


def format_suffix(path: FilePath) -> str:
    """The suffix that names a file's format, in lower case: ``.nex`` for both ``a.nex`` and ``a.NEX.xz``."""
    path = as_path(path)
    return (path.with_suffix("") if compression(path) else path).suffix.lower()


def is_pipe(path: FilePath) -> bool:
    """Whether ``path`` can be read only once, as ``<(command)`` or a piped ``/dev/stdin`` can."""
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except (OSError, ValueError):  # no such file, or no possible name
        return False


def names_a_file(value: Any, *, dots_are_symbols: bool = False) -> bool:
    """For an argument that may be a path or may spell a sequence: whether it is a path.

    Text with a slash or a suffix is one even if there is no such file, so that a mistyped name is refused
    and not analysed. With ``dots_are_symbols``, as in the aligned row ``ACDE.FGH``, fewer endings count.
    """
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    if len(value) >= _MAX_PATH_LENGTH:
        return False
    suffix = _UNMISTAKABLE_SUFFIX if dots_are_symbols else _ANY_SUFFIX
    return bool(re.search(r"[/\\]", value) or suffix.search(value)) or os.path.isfile(value) or is_pipe(value)


@contextmanager
def on_read(listener: Callable[[Path], None]) -> Iterator[None]:
    """Within the block, call ``listener`` with each path that one of our readers is about to open."""
    token = _read_listener.set(listener)
    try:
        yield
    finally:
        _read_listener.reset(token)


def _open_stored(path: Path) -> IO[bytes]:
    """The bytes as they are stored. The stream has no name, so xopen goes by its content alone."""
    if listener := _read_listener.get():
        listener(path)
    try:
        with path.open("rb", buffering=0) as named:
            file = open(os.dup(named.fileno()), "rb", _HEAD_BYTES)  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    # A peek at a pipe shows only what has arrived so far. A second buffer waits until it is full.
    return file if file.seekable() else io.BufferedReader(file, _HEAD_BYTES)  # type: ignore[type-var]


class _Decompressed(io.RawIOBase):
    """Words the failures of a decompressor, for which each library has exceptions of its own."""

    def __init__(self, stream: Any, path: Path) -> None:
        self._stream, self._path = stream, path

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._stream.readinto(buffer)
        except Exception as error:
            raise InputError(
                f"{self._path} is damaged or cut short ({error}). Copy or download it again."
            ) from None


@contextmanager
def open_bytes(path: FilePath) -> Iterator[IO[bytes]]:
    """Open a file or a pipe, which may be compressed. A missing or damaged one is an `InputError`.

    A pipe can be read only once, so a reader opens its input once, and tells the format from `head`.
    """
    path = as_path(path)
    with _open_stored(path) as stored, xopen(stored, "rb", threads=0) as file:
        yield file if file is stored else io.BufferedReader(_Decompressed(file, path), _HEAD_BYTES)


@contextmanager
def open_text(path: FilePath) -> Iterator[IO[str]]:
    """`open_bytes` as UTF-8 text, dropping a byte-order mark and ending every line in ``\\n``."""
    with open_bytes(path) as file:
        try:
            yield io.TextIOWrapper(file, encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(
                f"{path} is not UTF-8 text: it has the byte {error.object[error.start]:#04x}. "
                'Save it with the UTF-8 encoding (in Excel, as "CSV UTF-8").'
            ) from None


def head(file: Any) -> Any:
    """The first 64 kB of what `open_bytes` or `open_text` has just opened, which are left to be read."""
    if not isinstance(file, io.TextIOWrapper):
        return file.peek(_HEAD_BYTES)
    # The incremental decoder leaves out a character that the 64 kB cut in two.
    text = codecs.getincrementaldecoder(file.encoding)().decode(head(file.buffer))
    return io.StringIO(text, newline=None).read()


def read_rest(file: IO[str], path: FilePath, limit: int = 2**28) -> str:
    """What is left of an open text file, which is refused if it has more than ``limit`` characters."""
    pieces, size = [], 0
    while piece := file.read(2**22):
        size += len(piece)
        if size > limit:
            raise InputError(f"{path} has over {limit:,} characters, the limit for such a file. Split it.")
        if "\0" in piece:
            raise InputError(f"{path} is not UTF-8 text: it has null bytes. Save it as UTF-8 text.")
        pieces.append(piece)
    return "".join(pieces)


def read_text(path: FilePath, limit: int = 2**28) -> str:
    """The whole of a text file, which is refused if it has more than ``limit`` characters."""
    with open_text(path) as file:
        return read_rest(file, path, limit)


@contextmanager
def regular_file(path: FilePath) -> Iterator[Path]:
    """``path``, or a temporary copy if it is a pipe, for code that must seek in it or open it again.

    An `InputError` from the block names the user's pipe, and not the copy.
    """
    path = as_path(path)
    if not is_pipe(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="likebayes-") as folder:
        copy = Path(folder) / path.name
        with _open_stored(path) as pipe, _writing(copy), copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        try:
            yield copy
        except InputError as error:
            error.args = (str(error).replace(str(copy), str(path)),)
            raise


def without_pipes(value: Any, stack: ExitStack) -> Any:
    """``value`` with each pipe that it names, also in a list or dict, as a copy that lasts as long as ``stack``."""
    if type(value) is dict:
        return {key: without_pipes(item, stack) for key, item in value.items()}
    if type(value) in (list, tuple) and all(isinstance(item, str | Path) for item in value):
        return type(value)(without_pipes(item, stack) for item in value)
    if isinstance(value, str | Path) and is_pipe(value):
        copy = stack.enter_context(regular_file(value))
        return str(copy) if isinstance(value, str) else copy
    return value


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Word a failure to write ``path``, such as a full disk."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise InputError(f"Cannot write {path}: {reason}. Make room, or choose another place.") from None


def _already_exists(path: Path) -> InputError:
    return InputError(
        f"{path} already exists. Choose another name, or replace it with overwrite=True "
        "(--overwrite on the command line)."
    )


def make_folder(path: FilePath, way_out: str = "Choose another.") -> Path:
    folder = as_path(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        reason = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Cannot make the folder {folder}: {reason}. {way_out}") from None
    return folder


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
        with _writing(path):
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
def bytes_output(path: FilePath, overwrite: bool = False) -> Iterator[IO[bytes]]:
    """`atomic_output` as a stream, compressed if its name ends in ``.gz``, ``.bz2``, ``.xz`` or ``.zst``."""
    if (suffix := format_suffix(path)) in _ARCHIVES:
        raise InputError(f"Cannot write {path} as a {suffix} file. End the name in .gz to compress it.")
    with (
        atomic_output(path, overwrite) as temporary,
        xopen(temporary, "wb", threads=0, format=compression(path)) as file,
    ):
        yield file


@contextmanager
def text_output(path: FilePath, overwrite: bool = False) -> Iterator[IO[str]]:
    """`bytes_output` as UTF-8 text, with line ends left as they are written."""
    with bytes_output(path, overwrite) as file, io.TextIOWrapper(file, encoding="utf-8", newline="") as text:
        yield text


def _move_to_new_name(source: Path, target: Path) -> bool:
    try:
        os.link(source, target)  # unlike a rename, this fails if another process got there first
    except OSError:  # which it also does on a file system without hard links
        if target.exists():
            return False
        source.replace(target)
    return True
