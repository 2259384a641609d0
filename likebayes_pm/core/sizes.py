"""Quick refusal of work whose result could not be held in memory."""

import math
import os
from contextlib import suppress
from pathlib import Path

from likebayes_pm.core.errors import InputError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def total_memory() -> float:
    """The bytes of memory of this machine or container; infinite where the system does not tell."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(ValueError, OSError):  # the file says "max" if there is no limit
        limits.append(int(_CONTAINER_LIMIT.read_text()))
    return min(limits)


def check_memory(needed_bytes: float, what: str, way_out: str) -> None:
    """Refuse ``what``, such as "4 chains of 10,000,000 draws", if it alone would fill the memory."""
    if needed_bytes > (available := total_memory()):
        raise InputError(
            f"{what} would take {needed_bytes / 1e9:,.1f} GB, and this machine has "
            f"{available / 1e9:,.1f} GB of memory. {way_out}"
        )
