"""A comparison on standard output: the estimates of each model, then the Bayes factors and the conclusion."""

from dataclasses import replace

from rich import box
from rich.console import Console
from rich.table import Table

from likebayes_pm.cli.terminal import plain
from likebayes_pm.results.report import tables as sheets
from likebayes_pm.results.report.content import Report

_MAX_INLINE_ENTRIES = 9  # of a variable in the main table
_MAX_ENTRIES_OF_BEST = 25  # of a variable that gets a table of its own, in the best model only
_UNLIMITED = 10_000


def print_report(report: Report) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _UNLIMITED  # a log file keeps each row on one line

    def say(text: str, style: str = "") -> None:
        console.print(plain(text, style))

    for rank, part in reversed(list(enumerate(report.models))):
        short, long = sheets.split_long(part.by_variable, _MAX_INLINE_ENTRIES)
        say(part.name, "bold blue")
        if short:
            console.print(_table(sheets.estimates_sheet(short, brief=True)))
        for name, rows in long.items():
            if rank > 0 or len(rows) > _MAX_ENTRIES_OF_BEST:
                say(f"{name} has {len(rows):,} entries, which are in the report.", "dim")
            else:
                sheet = sheets.estimates_sheet(
                    [rows.set_axis(rows.index.str[len(name) + 1 : -1])], brief=True
                )
                say("")
                console.print(_table(replace(sheet, columns=[name, *sheet.columns[1:]])))
        if part.estimates.note:
            say(part.estimates.note, "dim")
        say("")
    for heading, sheet in (("Fit and prediction", report.criteria), ("Evidence", report.evidence)):
        say(heading, "bold blue")
        console.print(_table(sheet))
        say("")
    for note in report.notes:
        say(note, "dim")
    for caution in report.cautions:
        say(f"Warning: {caution}", "yellow")
    say(report.conclusion, "bold")


def _table(sheet: sheets.Sheet) -> Table:
    """Words and headings wrap in a narrow terminal; numbers never do."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for i, column in enumerate(sheet.columns):
        if i == 0 or column in sheet.text:
            table.add_column(plain(column), overflow="fold")
        else:
            widest = max(len(word) for word in (*column.split(), *(row[i] for row in sheet.rows)))
            heading = column if len(column) <= widest else "\n".join(column.rsplit(" ", 1))
            table.add_column(heading, justify="right", no_wrap=True)
    for position, row in enumerate(sheet.rows):
        cells = [plain(cell, "yellow" if isinstance(cell, sheets.Flagged) else "") for cell in row]
        table.add_row(*cells, style="bold" if position == sheet.best else None)
    return table
