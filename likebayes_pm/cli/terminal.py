"""Progress and messages on standard error. Users' text is never read as markup or as control codes."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.file_proxy import FileProxy
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Column
from rich.text import Text

from likebayes_pm.cli.compiling import on_compiling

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
    """A spinner, shown only on a terminal. What the block prints still goes to standard output."""
    console = Console(stderr=True)
    with Progress(SpinnerColumn(), TextColumn(text), console=console, **_live(console, False)) as progress:
        progress.add_task("")
        yield


def _live(console: Console, quiet: bool) -> dict[str, Any]:
    hidden = quiet or not console.is_terminal
    return {
        "disable": hidden,
        "transient": True,
        "redirect_stdout": sys.stdout.isatty(),
        "refresh_per_second": 5,
    }


class Steps:
    """A bar over some steps, each of which may name its stages. Off a terminal, a line for each stage."""

    def __init__(self, progress: Progress, total: int, quiet: bool) -> None:
        self._progress, self._quiet = progress, quiet
        self._bar = progress.add_task("", total=total)
        self._done, self._left = 0, 1.0
        self._text, self._compiled, self._told = "", 0, False

    def stage(self, text: str) -> None:
        # The number of stages is not known, so each one takes a share of what is left of the step.
        self._text, self._told = plain(text).plain, False
        self._progress.update(self._bar, description=self._text, completed=self._done + 1 - self._left)
        self._left *= 0.75
        if self._progress.disable and not self._quiet:
            say("", text)

    def compiling(self, active: bool) -> None:
        self._compiled += active
        count = f"compiling #{self._compiled}; " * active
        self._progress.update(self._bar, description=count + self._text)
        if self._progress.disable and not self._quiet and not self._told:
            self._told = True
            say("", f"{self._text}; compiling code that later runs reuse")

    def advance(self) -> None:
        self._done, self._left = self._done + 1, 1.0
        self._progress.update(self._bar, completed=self._done)


@contextmanager
def progress_bar(total: int, quiet: bool = False) -> Iterator[Steps]:
    """The bar is redrawn by a thread, so it keeps moving while a model compiles."""
    console = Console(stderr=True)
    columns = (
        SpinnerColumn(),
        BarColumn(24),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
    )
    with Progress(*columns, console=console, expand=True, **_live(console, quiet)) as progress:
        steps = Steps(progress, total, quiet)
        with on_compiling(steps.compiling):
            yield steps
