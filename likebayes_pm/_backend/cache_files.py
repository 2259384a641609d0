"""The files of the compilation caches: checksummed, pruned, and private to the user.

An entry that is missing, damaged or unwritable is simply made again. Entries are pickles and machine code,
which run when loaded, so they are never taken from a folder that someone else can write to.
"""

import hashlib
import os
import pickle
import re
import stat
import tempfile
import time
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

_UNUSED_SECONDS = 30 * 86400
_MAX_FOLDER_BYTES = 2**30
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_ENTRY = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{32})?")  # with the suffix, one that is being written
_OWNER_ONLY = 0o700


def cache_directory() -> Path:
    """Where compiled code is kept: ``LIKEBAYES_CACHE_DIR``, or else the user's cache folder."""
    chosen = os.environ.get("LIKEBAYES_CACHE_DIR") or platformdirs.user_cache_dir("likebayes_pm")
    return Path(os.path.expanduser(chosen))


def spare_directory() -> Path:
    """The user's own place among the temporary files, for when the usual one cannot be used."""
    user = os.getuid() if hasattr(os, "getuid") else "cache"  # Windows gives each user a temporary folder
    return Path(tempfile.gettempdir(), f"likebayes_pm-{user}")


def spare_folder(kind: str) -> Path | None:
    """A private folder in the `spare_directory`; None if there can be none."""
    with suppress(OSError):  # there may be no place for temporary files
        spare = spare_directory()
        if not spare.is_symlink() and _make_private(spare) and _make_private(spare / kind):
            return spare / kind
    return None


def cache_folder(kind: str) -> Path | None:
    """The private folder for one kind of entry, such as "kernels"; None if there can be none."""
    folder = cache_directory() / kind
    return folder if _make_private(folder) else spare_folder(kind)


def _make_private(folder: Path) -> bool:
    """Create ``folder``, or close it to other users. False if it is someone else's or cannot be made."""
    try:
        folder.mkdir(_OWNER_ONLY, parents=True, exist_ok=True)
        if hasattr(os, "getuid"):
            status = folder.stat()
            if status.st_uid != os.getuid():
                return False
            if status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
                folder.chmod(_OWNER_ONLY)
    except OSError:
        return False
    return True


def _name(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def read_entry(folder: Path | None, key: str) -> bytes | None:
    """What was written under ``key``, or None."""
    if folder is None:
        return None
    path = folder / _name(key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if checksum != _checksum(path.name, content):
        return None
    with suppress(OSError):
        os.utime(path)  # marks it as used
    return content


def write_entry(folder: Path | None, key: str, content: bytes) -> None:
    """Keep ``content`` under ``key``. A full or read-only disk costs only another compilation."""
    if folder is None:
        return
    path = folder / _name(key)
    partial = path.with_suffix(f".{uuid.uuid4().hex}")
    with suppress(OSError):
        _prune(folder)
        try:
            partial.write_bytes(_checksum(path.name, content) + content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def load_object(key: str | None) -> Any:
    """What `save_object` kept under ``key``, or None."""
    if key is not None and (content := read_entry(cache_folder("graphs"), key)) is not None:
        with suppress(pickle.UnpicklingError):
            return pickle.loads(content)
    return None


def save_object(key: str | None, value: Any) -> None:
    """Keep something that was built from a graph, if it has a key and can be pickled."""
    if key is None:
        return
    try:
        content = pickle.dumps(value, protocol=5)
    except (pickle.PicklingError, AttributeError, TypeError, RecursionError):
        return
    write_entry(cache_folder("graphs"), key, content)


@cache
def _prune(folder: Path) -> None:
    """Once in a process, delete the entries unused for a month, and the least recently used past the size limit."""
    entries = []
    for path in folder.iterdir():
        if _ENTRY.fullmatch(path.name):
            with suppress(OSError):  # another process may be pruning too
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
    total = 0
    for used, size, path in sorted(entries, reverse=True):
        total += size
        if used < time.time() - _UNUSED_SECONDS or total > _MAX_FOLDER_BYTES:
            with suppress(OSError):
                path.unlink()
