"""Reading the genotypes of many loci, from a program's file or a table."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.options import checked
from likebayes_pm.io.genotypes import programs
from likebayes_pm.io.genotypes.calls import BASES, find_missing, is_no_call, split_call
from likebayes_pm.io.genotypes.layouts import names_one_locus, spell
from likebayes_pm.io.genotypes.locus import sorted_alleles
from likebayes_pm.io.genotypes.other_formats import table_of_genotypes
from likebayes_pm.io.genotypes.programs import RawGenotypes, locus_name
from likebayes_pm.io.tables.body import read_body
from likebayes_pm.io.tables.columns import along_rows, is_default_index
from likebayes_pm.io.tables.layout import find_layout
from likebayes_pm.io.tables.reading import table_rows
from likebayes_pm.io.tables.values import as_label, as_labels, trimmed
from likebayes_pm.io.text import as_path, format_suffix, head, open_bytes, read_text, regular_file

type Format = Literal["genepop", "fstat", "structure", "table"]

_POPULATION = re.compile(r"pop(ulation)?s?([ _.]?(id|name))?|site|colony|locality|location", re.IGNORECASE)
_INDIVIDUAL = re.compile(r"(ind(iv(idual)?)?|sample)s?([ _.]?(id|name|no))?|i?id|name", re.IGNORECASE)
_NOT_A_LOCUS = re.compile(
    r"sex|age|year|date|x|y|lat(itude)?|lon(g(itude)?)?|region|species|group|cohort|notes?|length|weight|mass",
    re.IGNORECASE,
)
_NAME = re.compile(r"[^/|]*[^\W\d_][^/|]*")  # has a letter, and no mark that parts two alleles
_OTHER_COLUMNS = (
    "Name the loci to keep with loci=, or delete the other columns. Head the individuals' names 'individual', "
    "and their populations 'population'."
)
_STRUCTURE_SUFFIXES = (".str", ".stru", ".structure", ".strct_in")
_WHOLE_GENOTYPE = re.compile(r"\d+[/|:]\d+|\d{5,6}|[ACGT][/|]?[ACGT]")
_MAX_SHORT_CODE = 30  # the highest plausible partner of alleles that are all below 10
_MAX_TITLE_ROWS = 10
_MIN_DISTINCT_NAMES = 30  # so many individuals seldom all differ at a locus
_RARE_SPELLING = 0.25  # as a share of the usual one
_RARELY_HALF_MISSING = 0.25  # of the calls with a 0


@checked
def read_genotypes(
    source: Any,
    *,
    format: Format | None = None,
    population: Any = None,
    loci: int | Sequence[str] | None = None,
    missing: str | int | Collection[str | int] | None = None,
) -> pd.DataFrame:
    """Read the diploid genotypes of many loci: a Genepop, FSTAT or STRUCTURE file, or a table.

    Parameters
    ----------
    source
        The file, or a DataFrame. A table has a row for each individual, and one or two columns for each locus.
    format
        By default the content tells, or for STRUCTURE the suffix ``.str``, ``.stru`` or ``.structure``.
    population
        A table's column of populations, if it has no usual name such as ``population`` or ``pop``. Or, for any
        source, each individual's population: in order, or as a mapping from individuals.
    loci
        The names of the loci to keep. For a STRUCTURE file without a header, their number instead.
    missing
        The codes of a missing allele or genotype in a table or STRUCTURE file, in place of the usual ones.

    Returns
    -------
    DataFrame
        Individuals by loci, indexed by ``population`` and ``individual``. A genotype is text such as
        ``"135/143"``, and NaN if either allele is missing.

    Examples
    --------
    >>> import pandas as pd
    >>> import likebayes_pm as lb
    >>> table = pd.DataFrame({"pop": ["a", "b"], "L1": ["143/135", "0/0"], "L2": ["098102", "102102"]})
    >>> lb.read_genotypes(table).loc["a"].to_numpy().tolist()
    [['135/143', '98/102']]
    """
    where = str(source) if isinstance(source, str | os.PathLike) else "genotypes"
    count = whole_number(loci, "loci") if isinstance(loci, int | np.integer) else None
    wanted = None if loci is None or count else [loci] if isinstance(loci, str) else list(map(str, loci))  # type: ignore[arg-type]
    column = population if isinstance(population, str) else None
    if isinstance(source, str | os.PathLike):
        with regular_file(source) as path:
            format = format or _format_of(path, format_suffix(source))
            raw = _read_file(path, format, column, count, wanted, where)
    elif isinstance(source, pd.DataFrame) and format in (None, "table"):
        format, raw = "table", _parse_table(*_header_and_cells(source), column, wanted, where)
    else:
        raise InputError(f"source is a {type(source).__name__}. Give a file, or a DataFrame without format=.")
    if column is not None and format != "table":
        raise InputError(f"population is {column!r}, but {where} has no named columns. Give the values.")
    if missing is not None and format in ("genepop", "fstat"):
        raise InputError(f"missing= does not apply to {where}, whose format writes zeros. Leave it out.")
    if count not in (None, len(raw.loci)):
        raise InputError(f"loci is {count}, but {where} has {len(raw.loci)}. Name the loci to keep instead.")
    if repeated := [name for name, n in Counter(raw.loci).items() if n > 1]:
        raise InputError(f"{where} has more than one locus named {listing(repeated)}. Rename them.")
    if wanted is not None:
        if unknown := [name for name in wanted if name not in raw.loci]:
            raise InputError(f"loci has {listing(unknown)}, but the loci of {where} are {listing(raw.loci)}.")
        raw = raw._replace(loci=wanted, cells=raw.cells[:, pd.Index(raw.loci).get_indexer(wanted)])
    codes = None if missing is None else set(map(spell, np.ravel(np.array(missing, dtype=object))))
    calls = _calls(raw, codes, where)
    index = _index(raw, None if column else population, where)
    return pd.DataFrame(dict(zip(raw.loci, calls, strict=True)), index).rename_axis(columns="locus")


def has_many_loci(source: Any, population: Any = None) -> bool:
    """Whether ``source`` is for `read_genotypes`, and not one locus or a table of counts. It must not be a pipe."""
    if isinstance(source, pd.DataFrame):
        if source.columns.name == "locus" or list(source.index.names) == ["population", "individual"]:
            return True
        header = [*(name for name in source.index.names if name), *map(str, source.columns)]
    elif isinstance(source, str | os.PathLike) and as_path(source).is_file():
        if _format_of(source, format_suffix(source)) != "table":
            return True
        with open_bytes(source) as file:  # a table of counts may be long, so a glance should settle it
            if names_one_locus(re.findall(r"[\w/]+", head(file).partition(b"\n")[0].decode("latin-1"))):
                return False
        header = []
        with suppress(InputError):
            header = _table_of_file(source)[0]
    else:
        return False
    labels = [
        name for name in header if _is_label(name) or (isinstance(population, str) and name == population)
    ]
    others = [name for name in header if name not in labels and not _NOT_A_LOCUS.fullmatch(name)]
    return bool(labels) and len(others) > 1 and not names_one_locus(others)


def _is_label(name: str) -> bool:
    return bool(_POPULATION.fullmatch(name) or _INDIVIDUAL.fullmatch(name))


def _format_of(path: Any, suffix: str) -> Format:
    with open_bytes(path) as file:
        if b"\0" in head(file):  # a workbook, say
            return "table"
        lines = programs.numbered_lines(file.read(2**22).decode("utf-8-sig", "replace").replace("\r", "\n"))
    if programs.is_genepop(lines):
        return "genepop"
    if programs.is_fstat(lines):
        return "fstat"
    return "structure" if suffix in _STRUCTURE_SUFFIXES else "table"


def _read_file(
    path: Any, format: Format, column: str | None, count: int | None, wanted: list[str] | None, where: str
) -> RawGenotypes:
    if format == "table":
        return _parse_table(*_table_of_file(path), column, wanted, where)
    lines = programs.numbered_lines(read_text(path))
    if format == "structure":
        return programs.parse_structure(lines, count, where)
    return (programs.parse_genepop if format == "genepop" else programs.parse_fstat)(lines, where)


def _table_of_file(path: Any) -> tuple[list[str], NDArray]:
    """The header and the cells. `read_table` would refuse a locus's two columns if they shared a name."""
    with table_of_genotypes(path) as real:
        rows = list(table_rows(real)[0])
        # GenAlEx puts rows of numbers above the header.
        labelled = (line for line, row in rows[:_MAX_TITLE_ROWS] if any(_is_label(c.strip()) for c in row))
        layout = find_layout(rows, str(path), header=True, skip=next(labelled, 1) - 1)
        columns = [np.array(as_labels(trimmed(c)), object) for c in read_body(layout, str(path)).columns]
    header = [as_label(name) for name in layout.names or []]
    kept = [j for j, name in enumerate(header) if name or any(columns[j])]
    if not header[kept[0]]:  # R's row names
        if any(map(_INDIVIDUAL.fullmatch, header)):
            del kept[0]
        else:
            header[kept[0]] = "individual"
    return [header[j] for j in kept], np.column_stack([columns[j] for j in kept])


def _header_and_cells(table: pd.DataFrame) -> tuple[list[str], NDArray]:
    header, cells = list(map(str, table.columns)), table.to_numpy(object)
    named = table.index.names != [None]
    if named or not (is_default_index(table.index) or any(map(_INDIVIDUAL.fullmatch, header))):
        header = [*(str(name or "individual") for name in table.index.names), *header]
        cells = np.hstack([table.index.to_frame().to_numpy(object), cells])
    return header, cells


def _parse_table(
    header: list[str], cells: NDArray, column: str | None, wanted: list[str] | None, where: str
) -> RawGenotypes:
    if column is not None and column not in header:
        raise InputError(f"population is {column!r}, but {where} has the columns {listing(header)}.")
    usual = sorted(filter(_POPULATION.fullmatch, header), key=lambda name: name[:3].lower() != "pop")
    of_populations = column or next(iter(usual), None)
    of_individuals = next(filter(_INDIVIDUAL.fullmatch, header), None)
    if of_individuals is None and header and header[0] != of_populations and _are_names(cells[:, 0]):
        of_individuals = header[0]
    names = of_populations, of_individuals
    populations, individuals = (
        None if name is None else ["" if pd.isna(v) else spell(v) for v in cells[:, header.index(name)]]
        for name in names
    )
    _refuse_misspelt(populations or [], where)
    rest = [j for j, name in enumerate(header) if name not in names and not (column and name in usual)]
    loci = _locus_columns(header, cells, rest)
    if wanted is not None and set(wanted) <= {name for name, _ in loci}:
        loci = [locus for locus in loci if locus[0] in wanted]
    elif strangers := _unlike_loci(loci, cells):
        raise InputError(
            f"The columns {listing(strangers)} of {where} do not seem to be loci. {_OTHER_COLUMNS}"
        )
    if not loci or not len(cells):
        raise InputError(
            f"{where} has no genotypes. Give a row for each individual and columns for the loci."
        )
    single = [name for name, columns in loci if len(columns) == 1]
    if 0 < len(single) < len(loci):
        raise InputError(
            f"In {where} some loci have two columns, but {listing(single)} only one. Give them all one, or all "
            f"two named as L1_1 and L1_2. {_OTHER_COLUMNS}"
        )
    places = np.array([columns for _, columns in loci])
    return RawGenotypes(
        [n for n, _ in loci], populations, individuals, cells[:, places[:, 0] if single else places]
    )


def _refuse_misspelt(populations: list[str], where: str) -> None:
    """A stray "BORGOU" or "Borgou." among many "Borgou" must not become a population of its own."""
    usual: dict[str, str] = {}
    counts = Counter(populations)
    for name, count in counts.most_common():
        other = usual.setdefault(name.casefold().rstrip(".,;"), name)
        if count < _RARE_SPELLING * counts[other]:
            raise InputError(
                f"Individual {populations.index(name) + 1} of {where} has the population {name!r}, and "
                f"{counts[other]} have {other!r}. Spell them alike, or give them more distinct names."
            )


def _all_differ(cells: NDArray) -> bool:
    return len(cells) >= _MIN_DISTINCT_NAMES and len(set(cells)) == len(cells)


def _are_names(cells: NDArray) -> bool:
    """Whether a column names the individuals, with text that cannot be genotypes."""
    return _all_differ(cells) and all(_NAME.fullmatch(str(cell)) for cell in cells)


def _unlike_loci(loci: list[tuple[str, list[int]]], cells: NDArray) -> list[str]:
    """The columns that seem to hold something else. A tag number such as 1234 would pass for the genotype 12/34."""
    if named := [name for name, _ in loci if _NOT_A_LOCUS.fullmatch(name) or _is_label(name)]:
        return named
    single = {name: cells[:, columns[0]] for name, columns in loci if len(columns) == 1}
    numeric = [name for name, column in single.items() if _holds_numbers(column)]
    if 2 * len(numeric) < len(single):  # the other loci are written in another way
        return numeric
    return [name for name in numeric[:1] if name == loci[0][0] and _all_differ(single[name])]


def _holds_numbers(cells: NDArray) -> bool:
    """Whether the first cell that is neither missing nor 0 is a bare number."""
    texts = (spell(cell) for cell in cells if not pd.isna(cell))
    return next((text for text in texts if text.strip("0") and not is_no_call(text)), "").isdigit()


def _locus_columns(header: list[str], cells: NDArray, columns: list[int]) -> list[tuple[str, list[int]]]:
    """Each locus and its columns. SNP_1 and SNP_2 are two loci if they hold whole genotypes, or SNP_3 follows."""
    loci: list[tuple[str, list[int]]] = []
    place = 0
    while place < len(columns):
        name, *others = (header[j] for j in columns[place : place + 3])
        pair = locus_name(name, others[0]) if others and others[-1] != f"{name[:-1]}3" else None
        if pair and any(_WHOLE_GENOTYPE.fullmatch(str(cell)) for cell in cells[:, columns[place]]):
            pair = None
        loci.append((pair or name, columns[place : place + (2 if pair else 1)]))
        place += len(loci[-1][1])
    return loci


def _refuse_lone_alleles(texts: list[str], where: str) -> None:
    """A fragment length such as 135 must not pass for the genotype 01/35 without its leading zero."""
    numbers = [int(text) for text in texts if text.isascii() and text.isdigit()]
    if 100 <= max(numbers, default=0) < 1000 and any(n % 100 > _MAX_SHORT_CODE for n in numbers):
        raise InputError(
            f"{where} has numbers such as {max(numbers)}, which seem to be single alleles. Name each locus's two "
            "columns as L1_1 and L1_2, or write a genotype as 135/143."
        )


def _refuse_stray_words(alleles: set[str], where: str) -> None:
    """A remark among numbered alleles must not pass for one more. Bases may stand beside numbers."""
    numbers = {allele for allele in alleles if re.fullmatch(r"-?\d+(\.\d+)?", allele)}
    words = sorted(allele for allele in alleles - numbers if not set(allele) <= BASES)
    if 0 < 2 * len(words) < len(numbers):
        raise InputError(
            f"{where} has {listing(words)} among alleles that are numbers. Correct those cells, or if they mean "
            "no call, list them in missing=."
        )


def _alleles_of(text: str, are_dosages: bool) -> tuple[str, ...]:
    if are_dosages and text in ("0", "1", "2"):
        return (("A", "A"), ("A", "a"), ("a", "a"))[int(text)]
    if text.isascii() and text.isdigit() and 3 <= len(text) <= 6:  # a spreadsheet drops a leading zero
        digits = (len(text) + 1) // 2
        return text[:-digits], text[-digits:]
    if parted := re.fullmatch(r"(\w+?)\s*[:,;_-]\s*(\w+)", text):
        return parted.groups()
    return ("0", "0") if text == "0" else split_call(text)


def _with_leading_zeros(codes: NDArray, texts: list[str], blank: set[str]) -> tuple[NDArray, list[str]]:
    """Restore the zeros that a spreadsheet drops from 007012, at the loci whose alleles have three digits.

    Those are the loci with a longer number, or with only numbers such as 1002. ``codes`` is individual by locus.
    """
    is_long = np.array([bool(re.fullmatch(r"\d{5,6}", text)) for text in texts])
    is_sparse = np.array([text in blank or bool(re.fullmatch(r"\d00\d|0+", text)) for text in texts])
    has_three_digits = is_long[codes].any(axis=0) | is_sparse[codes].all(axis=0)
    padded = [text.zfill(6) if re.fullmatch(r"\d{4}", text) and text not in blank else text for text in texts]
    codes, used = pd.factorize((codes + len(texts) * has_three_digits).ravel())
    spellings = [*texts, *padded]
    return codes, [spellings[place] for place in used]


def _calls(raw: RawGenotypes, missing: set[str] | None, where: str) -> list[Any]:
    """Each locus's genotypes, spelled alike."""
    codes, distinct = pd.factorize(raw.cells.ravel(), use_na_sentinel=False)
    texts = [re.sub(r"(?<=\d)\.0+$", "", spell(value)) for value in distinct]
    blank = {"", "."} | (set(filter(is_no_call, texts)) if missing is None else missing)
    if raw.cells.ndim == 3:
        codes, pairs = pd.factorize(codes[::2] * len(texts) + codes[1::2])
        calls = [(texts[pair // len(texts)], texts[pair % len(texts)]) for pair in pairs]
    else:
        codes, texts = _with_leading_zeros(codes.reshape(raw.cells.shape), texts, blank)
        _refuse_lone_alleles([text for text in texts if text not in blank], where)
        are_dosages = set(texts) - blank <= {"0", "1", "2", "-1"}
        blank |= {"-1"} if are_dosages else set()
        calls = [("", "") if text in blank else _alleles_of(text, are_dosages) for text in texts]
    calls = [tuple((a.lstrip("0") or "0") if a.isdigit() else a for a in call) for call in calls]
    if missing is None:
        blank |= _missing_alleles(calls, np.bincount(codes), blank, where)
    blank |= {code.lstrip("0") or "0" for code in blank if code.isdigit()}
    spelled: list[str | None] = []
    for code, call in enumerate(calls):
        if blank.intersection(call) or "".join(call) in blank:
            spelled.append(None)
        elif len(call) == 2 and "/" not in "".join(call):
            spelled.append("/".join(sorted_alleles(call)))
        else:
            row, locus = divmod(int(np.argmax(codes == code)), len(raw.loci))
            raise InputError(
                f"Individual {row + 1} of {where} has {'/'.join(call)!r} at {raw.loci[locus]!r}, which is not "
                "two alleles. Write it as 135/143 or A/G, name its code with missing=, or the loci with loci=. "
                'For a STRUCTURE file, give format="structure".'
            )
    if not any(spelled):
        raise InputError(f"Every genotype of {where} is missing. Give at least one.")
    _refuse_stray_words({allele for call in filter(None, spelled) for allele in call.split("/")}, where)
    labels = pa.array(spelled, pa.large_string())
    return [pd.array(labels.take(column), "str") for column in codes.reshape(-1, len(raw.loci)).T.copy()]


def _missing_alleles(
    calls: Sequence[tuple[str, ...]], counts: NDArray, blank: set[str], where: str
) -> set[str]:
    """The codes that mean no call, judged from all the loci together."""
    totals: Counter[str] = Counter()
    for call, count in zip(calls, counts.tolist(), strict=True):
        if not blank.intersection(call):
            totals["/".join(call)] += count
    with_zero = sum(n for text, n in totals.items() if "0" in text.split("/"))
    others = {allele for text in totals for allele in text.split("/")} - {"0"}
    zero = set()
    if len(others) > 1 and with_zero - totals["0/0"] < _RARELY_HALF_MISSING * with_zero:
        zero = {"0"}
    rest = {text: n for text, n in totals.items() if not zero.intersection(text.split("/"))}
    try:
        found = find_missing(rest, None, where)
    except InputError as error:
        raise InputError(
            f"{str(error).partition(' If so')[0]} List the missing codes with missing=."
        ) from None
    return zero | found.alleles | {text.replace("/", "") for text in found.calls}


def _index(raw: RawGenotypes, population: Any, where: str) -> pd.MultiIndex:
    rows = len(raw.cells)
    individuals = raw.individuals
    populations = raw.populations or ["all"] * rows
    if population is not None:
        given = along_rows(population, pd.Index(individuals or range(rows)), "population")
        populations = ["" if pd.isna(value) else spell(value) for value in given]
    if "" in populations:
        raise InputError(f"Individual {populations.index('') + 1} of {where} has no population. Fill it in.")
    if individuals is None or len(set(zip(populations, individuals, strict=True))) < rows:
        individuals = [str(number + 1) for number in range(rows)]
    return pd.MultiIndex.from_arrays([populations, individuals], names=["population", "individual"])
