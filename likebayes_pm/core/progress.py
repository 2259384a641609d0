"""Progress, on a terminal or in a notebook: the bars of long calls, and a status line for any other."""

import logging
import multiprocessing
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Column

from likebayes_pm.core.notebooks import notebook

DELAY = 2.0  # seconds that a call runs before its status line appears
_REDRAWS_PER_SECOND = 5
_COMPILING = "compiling, on a first run only"


class _Bars(Progress):
    """Rich's own display needs ipywidgets in a notebook, so there the bars are one output that is updated."""

    def __init__(self, wanted: bool) -> None:
        self._in_notebook = notebook() is not None
        console = Console(
            stderr=True, force_jupyter=self._in_notebook, width=100 if self._in_notebook else None
        )
        super().__init__(
            SpinnerColumn(),
            BarColumn(24),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
            console=console,
            expand=True,
            transient=True,
            refresh_per_second=_REDRAWS_PER_SECOND,
            redirect_stdout=sys.stdout.isatty(),
            disable=not (wanted and (self._in_notebook or console.is_terminal) and _is_main_process()),
        )
        self._redrawing: _Repeated | None = None
        self._output: Any = None

    def start(self) -> None:
        if not self._in_notebook:
            super().start()
        elif not self.disable and self._redrawing is None:
            self._redrawing = _Repeated(self._redraw)

    def stop(self) -> None:
        if not self._in_notebook:
            super().stop()
        elif self._redrawing is not None:
            self._redrawing.stop()
            self._redrawing = None
            if self._output is not None:
                self._output.update({"text/plain": ""}, raw=True)

    def refresh(self) -> None:
        if not self._in_notebook:
            super().refresh()

    def _redraw(self) -> None:
        from IPython.display import display

        table = self.make_tasks_table(self.tasks)
        if self._output is None:
            self._output = display(table, display_id=True)
        else:
            self._output.update(table)


class _Repeated:
    """A thread that calls ``act`` a few times a second."""

    def __init__(self, act: Callable[[], None]) -> None:
        def repeat() -> None:
            while not self._stopped.wait(1 / _REDRAWS_PER_SECOND):
                act()

        self._stopped = threading.Event()
        self._thread = threading.Thread(target=repeat, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()


class _Status:
    """A call's name and running time. It appears after `DELAY`, and gives way to any other bars."""

    logged = False  # by any call of this process

    def __init__(self, name: str) -> None:
        self.name = name
        self.compiling = False
        self._lock = threading.Lock()
        self._began = self._silent_since = time.monotonic()
        self._other_bars = 0
        self._bars: _Bars | None = None

    def update(self) -> None:
        with self._lock:
            if self._other_bars or time.monotonic() - self._silent_since < DELAY:
                return
            if self._bars is None:
                self._bars = _Bars(wanted=True)
                self._bars.add_task("", total=None)
                self._bars.tasks[0].start_time = self._began
            (task,) = self._bars.task_ids
            self._bars.update(task, description=f"{self.name}: {_COMPILING}" if self.compiling else self.name)
            self._bars.start()

    def log_compiling(self, _: bool) -> None:
        """Where no line can be redrawn, as in a log file or an editor's console, explain the wait once."""
        if not _Status.logged and time.monotonic() - self._began >= DELAY:
            _Status.logged = True
            logging.getLogger("likebayes_pm").warning("%s: %s", self.name, _COMPILING)

    def hide(self) -> None:
        with self._lock:
            self._other_bars += 1
            if self._bars is not None:
                self._bars.stop()

    def resume(self) -> None:
        with self._lock:
            self._other_bars -= 1
            self._silent_since = time.monotonic()


_status: _Status | None = None


def _is_main_process() -> bool:
    return multiprocessing.parent_process() is None


@contextmanager
def status_line(name: str, wanted: bool = True) -> Iterator[None]:
    """If the block runs for long, show its ``name``, its running time and whether it is compiling.

    Only the outermost block of the main thread has a line, so an unwanted one silences those inside it.
    """
    global _status
    if _status is not None or threading.current_thread() is not threading.main_thread():
        yield
        return
    status = _status = _Status(name)
    try:
        if not (wanted and _is_main_process()):
            yield
        elif notebook() is not None or (sys.stderr and sys.stderr.isatty()):
            with _shown(status):
                yield
        else:  # a call that has not needed Numba so far should not wait for its import
            with on_compiling(status.log_compiling) if "numba" in sys.modules else nullcontext():
                yield
    finally:
        _status = None


@contextmanager
def _shown(status: _Status) -> Iterator[None]:
    updates = _Repeated(status.update)
    try:
        with on_compiling(lambda active: setattr(status, "compiling", active)):
            yield
    finally:
        status.hide()
        updates.stop()


@contextmanager
def other_bars(shown: bool) -> Iterator[None]:
    """Put the status line away while the block shows bars of its own, such as a sampler's."""
    if not shown or (status := _status) is None:
        yield
        return
    status.hide()
    try:
        yield
    finally:
        status.resume()


@contextmanager
def progress_bars(wanted: bool) -> Iterator[Progress]:
    """Bars on standard error that vanish when done. They show only on a terminal or in a notebook.

    A task's description is never read as markup, so it may hold users' text. A thread redraws the bars, which
    therefore keep moving while a model compiles.
    """
    bars = _Bars(wanted)
    with other_bars(not bars.disable), bars:
        yield bars


@contextmanager
def on_compiling(notify: Callable[[bool], Any]) -> Iterator[None]:
    """Call ``notify(True)`` as Numba begins a function that no cache holds, and with False when done."""
    from numba.core import event

    class Listener(event.Listener):
        depth = 0

        def on_start(self, _: Any) -> None:
            self.depth += 1
            notify(True)

        def on_end(self, _: Any) -> None:
            self.depth -= 1
            if not self.depth:
                notify(False)

    with event.install_listener("numba:compile", Listener()):
        yield
