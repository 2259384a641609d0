"""The progress bar of every long call and command."""

import sys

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


def progress_bars(wanted: bool) -> Progress:
    """Bars on standard error that vanish when done. They show only on a terminal or in a notebook.

    A task's description is never read as markup, so it may hold users' text. A thread redraws the bars, which
    therefore keep moving while a model compiles.
    """
    console = Console(stderr=True)
    return Progress(
        SpinnerColumn(),
        BarColumn(24),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        console=console,
        expand=True,
        transient=True,
        refresh_per_second=5,
        redirect_stdout=sys.stdout.isatty(),
        disable=not (wanted and (console.is_terminal or console.is_jupyter)),
    )
