"""Progress and messages on standard error. Users' text is never read as markup or as control codes."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.file_proxy import FileProxy
from rich.progress import Progress
from rich.text import Text

from likebayes_pm.core.progress import on_compiling, progress_bars

_SHARE_OF_A_STAGE = 0.25  # of what is left of its step, since the number of stages is not known
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: object, style: str = "") -> Text:
    return Text(_CONTROL.sub("\ufffd", str(text)), style)


def say(label: str, message: object, style: str = "") -> None:
    """One message, left for the terminal to wrap so that it can be copied whole."""
    text = Text.assemble((label, style), plain(message))
    if isinstance(sys.stderr, FileProxy):  # a bar is showing, and puts this above itself
        print(text.plain, file=sys.stderr)
    else:
        Console(stderr=True).print(text, soft_wrap=True)


@contextmanager
def waiting(text: str) -> Iterator[None]:
    """A bar without an end, shown only on a terminal. What the block prints still goes to standard output."""
    with progress_bars(True) as progress:
        progress.add_task(text, total=None)
        yield


class Steps:
    """A bar over some steps, each of which may name its stages. Off a terminal, a line for each stage."""

    def __init__(self, progress: Progress, total: int, quiet: bool) -> None:
        self._progress = progress
        self._bar = progress.add_task("", total=total)
        self._prints_lines = progress.disable and not quiet
        self._steps_done, self._left_of_step = 0, 1.0
        self._stage = ""
        self._compilations, self._said_compiling = 0, False

    def stage(self, text: str, yields: bool = False) -> None:
        """Begin a stage. One that ``yields`` shows bars of its own, so this one is put away until the next."""
        if yields:
            self._progress.stop()
        else:
            self._progress.start()
        self._stage, self._said_compiling = plain(text).plain, False
        completed = self._steps_done + 1 - self._left_of_step
        self._progress.update(self._bar, description=self._stage, completed=completed)
        self._left_of_step *= 1 - _SHARE_OF_A_STAGE
        if self._prints_lines or yields:
            say("", text)

    def compiling(self, active: bool) -> None:
        description = self._stage
        if active:
            self._compilations += 1
            description = f"compiling #{self._compilations}; {description}"
        self._progress.update(self._bar, description=description)
        if self._prints_lines and not self._said_compiling:
            self._said_compiling = True
            say("", f"{self._stage}; compiling code that later runs reuse")

    def advance(self) -> None:
        self._steps_done, self._left_of_step = self._steps_done + 1, 1.0
        self._progress.update(self._bar, completed=self._steps_done)


@contextmanager
def progress_steps(total: int, quiet: bool = False) -> Iterator[Steps]:
    """Show `Steps` during the block, and tell them when Numba compiles."""
    with progress_bars(not quiet) as progress:
        steps = Steps(progress, total, quiet)
        with on_compiling(steps.compiling):
            yield steps
