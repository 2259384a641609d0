"""The lock that makes the routes safe to call from threads.

PyTensor's compiled functions, its settings and Python's warning filters belong to the whole process, and a
route may swap a model's data while it works. So routes run one at a time. To run several at once, use
processes: ``cores=``, ``client=`` or `batch`.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_this_thread = threading.local()


def _holding() -> bool:
    return getattr(_this_thread, "holds_lock", False)


def _acquire() -> None:
    _lock.acquire()
    _this_thread.holds_lock = True


def _release() -> None:
    if _holding():
        _this_thread.holds_lock = False
        _lock.release()


@contextmanager
def exclusively() -> Iterator[None]:
    """Wait until no other thread is inside a route. A route may call another."""
    if _holding():
        yield
        return
    try:
        _acquire()
        yield
    finally:
        _release()


@contextmanager
def letting_others_run() -> Iterator[None]:
    """Give up the lock while waiting for workers, which may be threads of this process that need it."""
    held = _holding()
    _release()
    try:
        yield
    finally:
        if held:
            _acquire()


def _renew_after_fork() -> None:
    """The thread that held the lock may not exist in the child."""
    global _lock
    _lock = threading.Lock()
    if _holding():
        _lock.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_after_fork)
