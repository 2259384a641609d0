"""Running with a home folder that is read-only or absent, as in many containers and on compute nodes."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def find_room_for_pytensor() -> None:
    """PyTensor cannot be imported unless it can write to ``~/.pytensor``. Give it another folder if need be.

    A folder that the user has chosen for it is left alone.
    """
    usual = Path(os.path.expanduser("~/.pytensor"))
    writable = os.access(usual if os.path.exists(usual) else usual.parent, os.W_OK | os.X_OK)
    if writable or os.name == "nt" or "pytensor" in sys.modules or "compiledir" in _pytensor_settings():
        return
    from likebayes_pm._backend.cache_files import cache_folder, spare_folder

    for find in (cache_folder, spare_folder):
        if (folder := find("pytensor")) and os.access(folder, os.W_OK):
            flags = [os.environ.get("PYTENSOR_FLAGS"), f'base_compiledir="{folder}"']
            os.environ["PYTENSOR_FLAGS"] = ",".join(filter(None, flags))
            return


def _pytensor_settings() -> str:
    """The text of PyTensor's flags and configuration files."""
    texts = [os.environ.get("PYTENSOR_FLAGS", "")]
    for path in os.environ.get("PYTENSORRC", "~/.pytensorrc").split(os.pathsep):
        with suppress(OSError, ValueError):
            texts.append(Path(os.path.expanduser(path)).read_text())
    return "\n".join(texts)
