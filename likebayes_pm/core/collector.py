"""Pausing Python's cycle collector while many long-lived objects are made."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_MODULES = 50
_FROZEN_BY_PYTHON = 2000  # objects; any more were frozen by the program, and must stay so


@contextmanager
def collector_paused() -> Iterator[None]:
    """Importing PyMC and rewriting a graph would otherwise spend a fifth of their time in fruitless scans."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()


@contextmanager
def heap_set_aside() -> Iterator[None]:
    """Keep the collector off the objects that exist now, which include the half a million of PyMC's import."""
    if gc.get_freeze_count() > _FROZEN_BY_PYTHON:
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()  # into the oldest generation


@contextmanager
def importing() -> Iterator[None]:
    """Like `collector_paused`. After a large import, its objects also skip the scans of the young generations."""
    before = len(sys.modules)
    with collector_paused():
        yield
        if len(sys.modules) > before + _MANY_MODULES:
            with heap_set_aside():
                pass
