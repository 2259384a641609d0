"""The command that lists the catalogue."""

from rich.console import Console
from rich.table import Table

from likebayes_pm.cli.model_catalogue import description, entries
from likebayes_pm.cli.terminal import plain


def command() -> None:
    """List the catalogue of model comparisons."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    for name, path in entries().items():
        table.add_row(name, plain(description(path)))
    console = Console(highlight=False)
    console.print(table)
    console.print("\nRun one with `likebayes run NAME`; see its options with `likebayes run NAME --help`.")
