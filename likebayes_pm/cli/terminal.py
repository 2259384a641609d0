"""Progress and messages on standard error. Users' text is never read as markup or as control codes."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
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
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: object, style: str = "") -> Text:
    return Text(_CONTROL.sub("\ufffd", str(text)), style)


def say(label: str, message: object, style: str = "") -> None:
    """One message, left for the terminal to wrap so that it can be copied whole."""
    Console(stderr=True).print(Text.assemble((label, style), plain(message)), soft_wrap=True)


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

    def stage(self, text: str) -> None:
        # The number of stages is not known, so each one takes a share of what is left of the step.
        self._progress.update(self._bar, description=plain(text).plain, completed=self._done + 1 - self._left)
        self._left *= 0.75
        if self._progress.disable and not self._quiet:
            say("", text)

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
        yield Steps(progress, total, quiet)
