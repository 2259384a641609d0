"""From delimited text to rows of cells, and finding its separator."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.tables.values import is_date, is_missing_number, is_number

type Row = tuple[int, list[str]]
"""A line number, from 1, and that line's cells."""

MAX_CELLS = 50_000_000
MAX_COLUMNS = 1_000_000
ONE_COLUMN = "\0"
"""A separator that text never holds."""
SAMPLE_ROWS = 300
"""How many rows the layout of a table is judged from."""

_SEPARATORS = "\t;,|"  # in order of preference; a space is the last resort
_MIN_AGREEMENT = 0.5  # the share of lines that a separator must split alike
_MAX_LINES_OF_WORDS = 3  # a header and titles, in one column of numbers
_CHUNK_CHARACTERS = 2**14
_EMPTY_LINE = re.compile(r"\n(?:[^\S\n]+|```.*)(?=\n|\Z)")  # or a Markdown fence
_DURATION = re.compile(r"-?[\d.]+ (day|hour|minute|second)s?( \+?[\d:.]+)?")
_DECIMAL_COMMA = re.compile(r"-?\d+(,\d+)?")


def check_size(rows: int, width: int, source: object) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{source} has over {MAX_COLUMNS:,} columns, the limit for a table. Split it.")
    if rows * width > MAX_CELLS:
        raise InputError(f"{source} has over {MAX_CELLS:,} cells, the limit for a table. Split it.")


def check_text_size(text: str, source: object) -> None:
    """Refuse a table that is plainly too large, before the work of splitting it."""
    if len(text) <= MAX_CELLS and "\n" in text[:MAX_COLUMNS]:
        return
    rows = text.count("\n") + (not text.endswith("\n"))
    check_size(rows, 1 + max(map(text.count, "\t;,")) // rows, source)


def lines_of(text: str) -> Iterator[str]:
    """Each line with its line break. One that is only white space, or a Markdown fence, comes out empty."""
    return chain.from_iterable(map(io.StringIO, _chunks_of_lines(text)))


def _chunks_of_lines(text: str) -> Iterator[str]:
    """A `StringIO` of the whole text would take four bytes a character."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _CHUNK_CHARACTERS) + 1 or len(text)
        yield _EMPTY_LINE.sub("\n", f"\n{text[start:end]}")[1:]
        start = end


def split_rows(lines: Iterable[str], separator: str, source: str) -> Iterator[Row]:
    """Tokenise ``lines``. The separator ``" "`` stands for any run of spaces and tabs."""
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    exhausted = False

    def note_the_end() -> Iterator[str]:
        nonlocal exhausted
        exhausted = True
        yield from ()

    reader = csv.reader(chain(lines, note_the_end()), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if exhausted:  # the reader looks past a row's last line only while a quote is open
                raise csv.Error("the file ends inside it")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Line {line} of {source} has a cell that does not end ({error}). Look for an unmatched quote."
        ) from None


def find_separator(text: str, named_csv: bool = False) -> str:
    """The separator that gives most lines the same number of cells."""
    if declared := re.match(r'"?sep=(.)"?\n', text):  # Excel's way to say it
        return declared[1]
    written = (line for line in lines_of(text) if line.strip())
    sample = [line for line in islice(written, 10 * SAMPLE_ROWS) if not line.startswith("#")][:SAMPLE_ROWS]
    agreeing = {separator: _agreeing_share(sample, separator) for separator in _SEPARATORS + " "}
    best = max(_SEPARATORS, key=agreeing.__getitem__)
    if best == "," and _one_column_of_decimals(sample):
        return ONE_COLUMN
    if agreeing[best] >= _MIN_AGREEMENT:
        only_spaces_fit_all = agreeing[" "] == 1 and agreeing[best] < 1
        commas_are_decimal = best == "," and only_spaces_fit_all and not any(", " in line for line in sample)
        return " " if commas_are_decimal else best
    if agreeing[best] and best in sample[-1] and best in sample[0]:  # a ragged table, to be refused by line
        return best
    if _one_column_with_spaces(sample, named_csv):
        return ONE_COLUMN
    # Spaces also occur within labels, so they need a number or a quote to count as separators.
    hinted = any(is_number(word) or word[0] == '"' for line in sample[1:] for word in line.split())
    return " " if agreeing[" "] == 1 or (agreeing[" "] >= _MIN_AGREEMENT and hinted) else ONE_COLUMN


def _one_column_with_spaces(sample: Sequence[str], named_csv: bool) -> bool:
    """Dates with a time of day, durations, or a CSV file's words under a header of one word.

    R also writes a header one cell short, but quotes its words.
    """
    lines = [line.strip() for line in sample]
    if any(is_date(line) or _DURATION.fullmatch(line) for line in lines[1:]):
        return True
    worded = not any('"' in line or is_number(line.split()[-1]) for line in lines[1:2])
    return named_csv and worded and len(lines) > 1 and len(lines[0].split()) == 1


def _agreeing_share(sample: Sequence[str], separator: str) -> float:
    """The share of lines that have the commonest number of cells, among those with several."""
    try:
        widths = [len(cells) for _, cells in split_rows(sample, separator, "")]
    except InputError:  # the sample may end within quotes
        widths = [line.count(separator) + 1 for line in sample]
    return max(Counter(width for width in widths if width > 1).values(), default=0) / max(len(widths), 1)


def _one_column_of_decimals(sample: Sequence[str]) -> bool:
    """Whether the commas are decimal marks in a lone column, and do not follow a row's number."""
    lines = [line.strip() for line in sample]
    numbers = [line for line in lines if _DECIMAL_COMMA.fullmatch(line)]
    others = [line for line in lines if not _DECIMAL_COMMA.fullmatch(line) and not is_missing_number(line)]
    numbered = [line.partition(",")[0] for line in numbers] == [str(i + 1) for i in range(len(numbers))]
    has_header = 1 <= len(others) <= _MAX_LINES_OF_WORDS and "," not in "".join(others)
    return bool(numbers) and has_header and not numbered


def filled(cells: Sequence[str]) -> int:
    """The number of cells that are not blank."""
    return sum(map(bool, map(str.strip, cells)))


def extent(cells: Sequence[str]) -> int:
    """The number of cells up to the last that is filled."""
    return next((j + 1 for j in reversed(range(len(cells))) if cells[j].strip()), 0)
