"""Pickles in the cache folder, by key. One that is missing, damaged or unwritable is simply made again."""

import hashlib
import os
import pickle
import time
import uuid
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from pytensor import config

from likebayes_pm.core.kernels import cache_directory

_UNUSED_SECONDS = 30 * 86400
_CHECKSUM = hashlib.sha256().digest_size


def _folder() -> Path:
    return cache_directory() / "graphs"


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def load(key: str | None) -> Any:
    """What was saved under ``key``, or None."""
    if key is None:
        return None
    path = _folder() / key
    with suppress(OSError, pickle.UnpicklingError):
        content = path.read_bytes()
        if content[:_CHECKSUM] == _checksum(key, content[_CHECKSUM:]):
            with suppress(OSError):
                os.utime(path)
            return pickle.loads(content[_CHECKSUM:])
    return None


def save(key: str | None, value: Any) -> None:
    if key is None:
        return
    try:
        content = pickle.dumps(value, protocol=5)
    except (pickle.PicklingError, AttributeError, TypeError, RecursionError):
        return
    partial = _folder() / f"{key}.{uuid.uuid4().hex}"
    with suppress(OSError):
        partial.parent.mkdir(parents=True, exist_ok=True)
        _remove_unused(partial.parent)
        partial.write_bytes(_checksum(key, content) + content)
        partial.replace(_folder() / key)


@cache
def _remove_unused(folder: Path) -> None:
    """Once in a process, delete the entries that nothing has read for a month."""
    for path in folder.glob("[0-9a-f]" * 64 + "*"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                path.unlink()


def tidy_sources() -> AbstractContextManager:
    """Have PyTensor keep one copy of each source that it generates, in place of a temporary file each time."""
    folder = config.generated_src_dir or os.fspath(config.base_compiledir / "generated")
    return config.change_flags(generated_src_dir=folder)
