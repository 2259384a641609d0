"""The genotype files of Genepop, FSTAT and STRUCTURE.

Biopython's Genepop reader is not used, since it runs together locus names that only a comma parts, and fails
on empty lines and on individuals that take several lines.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, counted, listing

type Lines = list[tuple[int, str]]
"""The lines that are not empty, with their numbers."""

_POP = re.compile(r"pop[\s,]*|pop\s+[^,]*", re.IGNORECASE)
_FSTAT_START = re.compile(r"\d+\s+\d+\s+\d+\s+[123]")
_LEADING_NAMES = re.compile(
    r"label|ind(iv(idual)?)?|id|sample|name|pop(ulation|data|flag|_?id)?|flag|loc(data|ation)|phenotype",
    re.IGNORECASE,
)
_MAX_LEADING_COLUMNS = 6


class RawGenotypes(NamedTuple):
    loci: list[str]
    populations: Sequence[str] | None
    individuals: Sequence[str] | None
    cells: NDArray
    """Text, individual by locus; with a third axis of length two if the alleles come apart."""


def numbered_lines(text: str) -> Lines:
    return [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def is_genepop(lines: Lines) -> bool:
    pairs = pairwise(lines[1:])
    return any(_POP.fullmatch(a) and re.match(r"[^,]*,\s*\d{2,6}(\s|$)", b) for (_, a), (_, b) in pairs)


def is_fstat(lines: Lines) -> bool:
    return len(lines) > 2 and bool(_FSTAT_START.fullmatch(lines[0][1])) and len(lines[1][1].split()) < 3


def _check_widths(rows: Sequence[tuple[int, list[str]]], width: int, what: str, source: str) -> None:
    if not rows:
        raise InputError(f"{source} has no individuals. Check that the file is whole.")
    for number, row in rows:
        if len(row) != width:
            raise InputError(
                f"Line {number} of {source} has {len(row)} {what}, where {width} are expected. Correct that line."
            )


def _split_digits(rows: Sequence[tuple[int, list[str]]], digits: int | None, source: str) -> NDArray:
    """Genotypes such as 0409 as "4/9". Without ``digits`` an allele, each genotype's length tells."""
    cells = np.array([row for _, row in rows], dtype=object)
    codes, spellings = pd.factorize(cells.ravel())
    calls = []
    for code, text in enumerate(spellings):
        own = digits or len(text) // 2
        fits = len(text) <= 2 * digits if digits else len(text) in (4, 6) or not text.strip("0")
        if not (text.isascii() and text.isdigit() and fits):
            number = rows[int(np.argmax(codes == code)) // cells.shape[1]][0]
            raise InputError(
                f"Line {number} of {source} has the genotype {text!r}. Write two alleles of "
                f"{digits or 'two or three'} digits each, with zeros if they are missing; leave haploid loci out."
            )
        alleles = divmod(int(text), 10**own)
        calls.append("{}/{}".format(*alleles) if all(alleles) else "")
    return np.array(calls, dtype=object)[codes].reshape(cells.shape)


def parse_genepop(lines: Lines, source: str) -> RawGenotypes:
    """A title, the loci, and then after each ``Pop`` its individuals as ``name, 0101 0102``."""
    starts = [i for i, (number, line) in enumerate(lines) if number > 1 and _POP.fullmatch(line)]
    if not starts:
        raise InputError(f"{source} has no line 'Pop', which must precede each population of a Genepop file.")
    header = [line for number, line in lines[: starts[0]] if number > 1]
    loci = [name.strip() for line in header for name in re.split(r"[,\t]", line) if name.strip()]
    rows: list[tuple[int, list[str]]] = []
    individuals, names, sizes = [], [], []
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        before = len(rows)
        for number, line in lines[start + 1 : end]:
            name, comma, genotypes = line.partition(",")
            if comma:
                individuals.append(name.strip())
                rows.append((number, genotypes.split()))
            elif len(rows) > before and len(rows[-1][1]) < len(loci):
                rows[-1][1].extend(line.split())
            else:
                raise InputError(
                    f"Line {number} of {source} has no comma after the individual's name. Add one."
                )
        if len(rows) > before:
            names.append(lines[start][1][3:].strip(" \t,") or individuals[-1])
            sizes.append(len(rows) - before)
    if rows and len(loci) == 1:  # the names may be parted by spaces
        loci = loci[0].split() if len(rows[0][1]) > 1 else loci
    _check_widths(rows, len(loci), "genotypes", source)
    if "" in names or len(set(names)) < len(names):
        names = [str(number + 1) for number in range(len(names))]
    return RawGenotypes(
        loci, np.repeat(names, sizes).tolist(), individuals, _split_digits(rows, None, source)
    )


def parse_fstat(lines: Lines, source: str) -> RawGenotypes:
    """Four numbers, the loci on a line each, and then each individual's population and genotypes."""
    if not lines or not _FSTAT_START.fullmatch(lines[0][1]):
        raise InputError(
            f"{source} does not start as an FSTAT file does: with the numbers of populations and of loci, the "
            "highest allele, and the digits of an allele (1 to 3). Add that line."
        )
    _, n_loci, _, digits = map(int, lines[0][1].split())
    rows = [(number, line.split()) for number, line in lines[1 + n_loci :]]
    _check_widths(rows, 1 + n_loci, "columns", source)
    cells = _split_digits([(number, row[1:]) for number, row in rows], digits, source)
    return RawGenotypes([line for _, line in lines[1 : 1 + n_loci]], [row[0] for _, row in rows], None, cells)


def parse_structure(lines: Lines, n_loci: int | None, source: str) -> RawGenotypes:
    """Perhaps rows of locus names and distances; then one or two rows an individual, with its label first."""
    rows = [(number, line.split()) for number, line in lines if not line.startswith("#")]
    header: list[str] = []
    if len(rows) > 1 and (len(rows[0][1]) < len(rows[-1][1]) or _is_header(rows[0][1], rows[1][1])):
        header = rows.pop(0)[1]
        while len(rows) > 1 and len(rows[0][1]) == len(header) < len(rows[-1][1]):
            if rows[0][1][0] != "-1":
                raise InputError(
                    f"Line {rows[0][0]} of {source} seems to list recessive alleles, but the loci must be "
                    "codominant. Delete the line if they are."
                )
            del rows[0]  # the distances between loci, which start with -1
    _check_widths(rows, len(rows[-1][1]) if rows else 0, "columns", source)
    table = np.array([row for _, row in rows], dtype=object)
    same_label = table[0:-1:2, 0] == table[1::2, 0]
    two_rows = len(table) > 1 and same_label.mean() > 0.5
    if two_rows and (len(table) % 2 or not same_label.all()):
        number = rows[2 * int(np.argmin(np.append(same_label, False)))][0]
        raise InputError(f"The individual on line {number} of {source} lacks its second row. Add it.")
    each = 1 if two_rows else 2
    if len(header) == table.shape[1]:
        header = [name for name in header[1:] if not _LEADING_NAMES.fullmatch(name)]
    if not two_rows and len(header) > table.shape[1] // 2:
        header = [locus_name(*pair) or pair[0] for pair in zip(header[::2], header[1::2], strict=False)]
    n_loci = n_loci or len(header) or None
    leading = _leading_columns(table, two_rows) if n_loci is None else table.shape[1] - each * n_loci
    if leading is None or leading < 0 or (header and len(header) != n_loci):
        raise InputError(
            f"Cannot tell where the loci begin among the {counted(table.shape[1], 'column')} of {source}, whose "
            f"first row starts {listing(table[0, :5])}. Give the number of loci as loci=."
        )
    first, second = (table[::2], table[1::2]) if two_rows else (table, table[:, 1:])
    cells = np.stack([first[:, leading::each], second[:, leading::each]], axis=-1)
    loci = header or [f"locus{number + 1}" for number in range(cells.shape[1])]
    return RawGenotypes(
        loci, first[:, 1].tolist() if leading > 1 else None, first[:, 0].tolist() if leading else None, cells
    )


def _is_header(row: list[str], below: list[str]) -> bool:
    return not any(cell.lstrip("-").isdigit() for cell in row) and below[-1].lstrip("-").isdigit()


def _leading_columns(table: NDArray, two_rows: bool) -> int | None:
    """How many columns precede the loci of a file without a header; None if that is in doubt.

    Populations come in runs. The columns after them hold a flag, or something else that a population shares.
    """

    def is_per_individual(column: int) -> bool:
        return not two_rows or bool((table[::2, column] == table[1::2, column]).all())

    if table.shape[1] < 3:
        return None
    population = table[:, 1]
    runs = 1 + np.count_nonzero(population[1:] != population[:-1])
    leading = 1
    if is_per_individual(1) and runs <= min(2 * len(set(population)), len(table) // 2):
        leading = 2
        while leading < min(table.shape[1] - 1, _MAX_LEADING_COLUMNS) and is_per_individual(leading):
            values = table[:, leading]
            is_shared = len(set(zip(population, values, strict=True))) == len(set(population))
            if not (set(values) <= {"0", "1"} or (is_shared and (values == population).all())):
                break
            leading += 1
    if two_rows:
        return None if is_per_individual(leading) else leading
    return None if (table.shape[1] - leading) % 2 else leading


def locus_name(first: str, second: str) -> str | None:
    """The locus whose alleles are in columns of these names, such as L1 and L1.1, or L1_a and L1_b."""
    if not second or re.fullmatch(
        rf"{re.escape(first)}([._][12b])?|Unnamed: \d+|\.\.\.\d+|X(\.\d+)?", second
    ):
        return first
    if first[:-1] == second[:-1] and (first[-1] + second[-1]).lower() in ("12", "ab"):
        stem = re.sub(r"(?i)([ ._-]+(a|allele)?|allele)[ ._-]*$", "", first[:-1])
        return stem if stem and (stem != first[:-1] or first[-1] != "1") else None
    return None
