"""The progress bar of a long call."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn


def progress_bars(wanted: bool) -> Progress:
    """Bars on standard error that vanish when done. They show only on a terminal or in a notebook."""
    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not (wanted and (console.is_terminal or console.is_jupyter)),
    )
