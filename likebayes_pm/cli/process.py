"""What the command does to its own process, as a library must not: it handles signals and the collector."""

import _thread
import gc
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_RETRY_SECONDS = 0.05


@contextmanager
def stopping_like_ctrl_c() -> Iterator[list[int]]:
    """Make ``kill`` and a closed terminal raise `KeyboardInterrupt`, so that workers and temporary files go.

    Yields a list that gathers the signals received. One that is ignored, as under ``nohup``, stays so.
    """
    received: list[int] = []
    usual_hook = sys.unraisablehook

    def stop(number: int, _: Any) -> None:
        received.append(number)
        raise KeyboardInterrupt

    def retry_if_lost(lost: Any) -> None:
        # Python drops an exception raised in a finaliser or a C callback, and compiling runs many of both.
        if lost.exc_type is KeyboardInterrupt and received:
            threading.Timer(_RETRY_SECONDS, _thread.interrupt_main, [received[-1]]).start()
        else:
            usual_hook(lost)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in _STOPPING:
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    stack.callback(signal.signal, number, signal.signal(number, stop))
            sys.unraisablehook = retry_if_lost
            stack.callback(setattr, sys, "unraisablehook", usual_hook)
        yield received


@contextmanager
def importing_pymc() -> Iterator[None]:
    """Keep the cycle collector off the half a million objects that the block makes, now and afterwards.

    Scanning them would take a fifth of the import's time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
