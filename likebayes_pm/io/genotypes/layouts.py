"""The layouts in which genotypes come, each brought to one long table of calls and their counts."""

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_counts
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.genotypes.other_formats import table_of_genotypes
from likebayes_pm.io.tables.columns import along_rows, is_default_index, take_column
from likebayes_pm.io.tables.margins import (
    may_be_margin,
    refuse_unnamed_total,
    without_margin_columns,
    without_margin_rows,
)
from likebayes_pm.io.tables.reading import as_table, read_table
from likebayes_pm.io.variants.pedigree import MALE, UNKNOWN_SEX, sex_codes

_COUNT = re.compile(r"n|counts?|freq|frequency|number|observed|individuals", re.IGNORECASE)
_CALL = re.compile(r"genotypes?|geno|gt|calls?|dosage", re.IGNORECASE)
_ALLELE = re.compile(r"(allele|a)[ _.]?[12]", re.IGNORECASE)
_NAMES = re.compile(r"id|name|sample|individual", re.IGNORECASE)
_HOMOZYGOTE = re.compile(r"(.+)[/| ]?\1")


def call_table(genotypes: Any, sex: Any, population: Any) -> tuple[pd.DataFrame, bool]:
    """A table of ``call`` (text), ``count``, and ``sex`` and ``population`` if known.

    The second result says whether the input was already counted, rather than a list of individuals.
    """
    if isinstance(genotypes, str | os.PathLike):
        with table_of_genotypes(genotypes) as path:
            return call_table(read_table(path), sex, population)
    if hasattr(genotypes, "to_pandas"):
        genotypes = genotypes.to_pandas()
    given = {role: value for role, value in (("sex", sex), ("population", population)) if value is not None}
    if isinstance(genotypes, Mapping) and any(map(pd.api.types.is_list_like, genotypes.values())):
        if not any(_CALL.fullmatch(str(key)) or _ALLELE.fullmatch(str(key)) for key in genotypes):
            return _by_population(genotypes, given)
        genotypes = as_table(genotypes, "genotypes")
    genotypes = without_margin_rows(genotypes, "genotypes")
    if not isinstance(genotypes, pd.DataFrame):
        genotypes = _as_frame(genotypes, population is not None)
    table, roles = _take_roles(genotypes, given)
    calls, is_counted = _from_table(table, roles)
    if "population" in calls:
        calls["population"] = _text(calls["population"])
        if (calls["population"] == "").any():
            raise InputError("Some genotypes have no population. Fill those in, or remove the rows.")
    return calls, is_counted


def names_one_locus(columns: Sequence[str]) -> bool:
    """Whether columns of these names hold one locus's calls, or counts of genotypes."""
    if sum(bool(_ALLELE.fullmatch(name)) for name in columns) == 2 or any(map(_CALL.fullmatch, columns)):
        return True
    names = [name.removeprefix("n_") for name in columns if not name.isdigit() or len(columns) <= 10]
    return sum(bool(_HOMOZYGOTE.fullmatch(name)) for name in names) > 1


def is_male(sexes: Any) -> NDArray:
    """Read male/female, M/F or PLINK's 1/2."""
    text = _text(pd.Series(sexes))
    codes = sex_codes(text)
    if (unknown := codes == UNKNOWN_SEX).any():
        raise InputError(
            f"sex has the values {listing(text[unknown].unique())}. Give each individual's sex as "
            "male or female, M or F, or 1 (male) or 2 (female)."
        )
    return codes == MALE


def _text(values: pd.Series) -> pd.Series:
    """Each value as it would be typed: 1.0 is "1", a pair is "A/G", and a missing value is empty."""
    codes, distinct = pd.factorize(values)
    return pd.Series(np.array([*map(spell, distinct), ""], dtype=object)[codes], index=values.index)


def spell(value: Any) -> str:
    if isinstance(value, tuple):
        return "/".join(map(spell, value))
    if pd.isna(value):
        return "."
    if isinstance(value, float | np.floating):
        if np.isinf(value):
            raise InputError(
                f"genotypes has the value {value}. Correct it, or empty it if the call is missing."
            )
        value = int(value) if value.is_integer() else value
    return unicodedata.normalize("NFKC", str(value)).strip()


def _by_population(genotypes: Mapping, given: dict[str, Any]) -> tuple[pd.DataFrame, bool]:
    if given:
        raise InputError(
            f"genotypes is a mapping by population, which cannot go with {listing(given)}. "
            "Give a table with a row for each individual and a column named genotype."
        )
    if any(map(may_be_margin, genotypes)):
        genotypes = _without_total_population(genotypes)
    if all(_is_three_counts(value) for value in genotypes.values()):  # at once, as there may be thousands
        names = list(map(str, genotypes))
        counts = as_counts(list(genotypes.values()), "genotypes", labels=[names, ["AA", "Aa", "aa"]])
        calls = {
            "call": ["0", "1", "2"] * len(names),
            "count": counts.ravel(),
            "population": np.repeat(names, 3),
        }
        return pd.DataFrame(calls), True
    parts = [(name, *call_table(value, None, None)) for name, value in genotypes.items()]
    tables = [calls.assign(population=str(name)) for name, calls, _ in parts]
    calls = pd.concat(tables, ignore_index=True)
    if not calls["call"].isin(["0", "1", "2", ""]).all():  # bare counts beside labelled ones
        calls["call"] = calls["call"].replace({"0": "AA", "1": "Aa", "2": "aa"})
    return calls, all(is_counted for *_, is_counted in parts)


def _without_total_population(genotypes: Mapping) -> dict:
    counts = {
        name: call_table(value, None, None)[0].groupby("call")["count"].sum()
        for name, value in genotypes.items()
    }
    return {name: genotypes[name] for name in without_margin_rows(pd.DataFrame(counts).T, "genotypes").index}


def _is_three_counts(values: Any) -> bool:
    bare = isinstance(values, list | tuple | np.ndarray) and np.iterable(values) and len(values) == 3
    return bare and all(isinstance(value, int | float | np.number) for value in values)


def _as_frame(genotypes: Any, has_populations: bool) -> pd.DataFrame:
    if isinstance(genotypes, Mapping):
        return pd.DataFrame({"genotype": list(genotypes), "count": list(genotypes.values())})
    if isinstance(genotypes, pd.Series):
        three_counts = genotypes.name is None and len(genotypes) == 3 and genotypes.dtype.kind in "iuf"
        return genotypes.to_frame("count" if three_counts else genotypes.name or 0)
    values = np.array(genotypes, dtype=object)
    if values.ndim == 1 and len(values) == 3 and not any(isinstance(v, str | tuple) for v in values):
        return pd.DataFrame({"genotype": ["0", "1", "2"], "count": as_counts(values, "genotypes")})
    if values.ndim == 1 and len(values):
        return pd.DataFrame({"genotype": _refuse_counts(values)})
    if values.ndim == 2 and values.shape[1] == 3 and has_populations:
        return pd.DataFrame(as_counts(values, "genotypes"), columns=["AA", "Aa", "aa"])
    if values.ndim == 2 and values.shape[0] == values.shape[1] and not isinstance(values[0, 0], str):
        names = [str(allele + 1) for allele in range(len(values))]
        return pd.DataFrame(values, names, names)
    if values.ndim == 2 and values.shape[1] == 2:
        return pd.DataFrame(values, columns=["allele1", "allele2"])
    raise InputError(
        f"genotypes has shape {values.shape}. Give three counts (AA, Aa, aa), counts by label, a triangular "
        "table of counts, a list of genotypes, or rows of three counts with population=."
    )


def _refuse_counts(values: Any) -> Any:
    """Unlabelled numbers other than 0, 1, 2 and -9 are probably counts, and 81 must not pass for 8/1."""
    numbers = [value for value in pd.unique(values) if isinstance(value, int | float | np.number)]
    odd = [number for number in numbers if pd.notna(number) and number not in (0, 1, 2, -9)]
    if odd:
        raise InputError(
            f"genotypes is a list of {len(values)} numbers with {listing(odd, 3)} among them. "
            "Give three counts (AA, Aa, aa), counts by label, or each individual's 0, 1 or 2."
        )
    return values


def _take_roles(table: pd.DataFrame, given: dict[str, Any]) -> tuple[pd.DataFrame, dict[str, NDArray]]:
    """Split off the sex and the population, each a column's name or a value for every row."""
    roles = {}
    for role, value in given.items():
        if isinstance(value, str):
            table, value = take_column(table, value, role)
        roles[role] = np.asarray(along_rows(value, table.index, role), dtype=object)
    return table, roles


def _from_table(table: pd.DataFrame, roles: dict[str, NDArray]) -> tuple[pd.DataFrame, bool]:
    def named(pattern: re.Pattern) -> list[Any]:
        return [column for column in table if pattern.fullmatch(str(column))]

    def long(calls: Any, count: Any = None) -> tuple[pd.DataFrame, bool]:
        text = _text(pd.Series(np.asarray(calls, dtype=object))).tolist()
        counts = 1 if count is None else as_counts(table[count], "genotypes", labels=[text])
        return pd.DataFrame({"call": text, "count": counts, **roles}), count is not None

    count = next(iter(named(_COUNT)), None)
    if len(alleles := named(_ALLELE)) == 2 and not _is_square(table):
        first, second = (_text(table[column]).replace("", ".") for column in alleles)
        return long(first + "/" + second, count)
    if len(call := named(_CALL)) == 1:
        return long(table[call[0]], count)
    table = without_margin_columns(table, "genotypes")
    if len(table.columns) > 1 and list(map(spell, table.iloc[:, 0])) == list(map(spell, table.columns[1:])):
        table = table.set_index(table.columns[0])
    if _is_square(table):
        return _from_triangle(table), True
    numeric = [column for column in table if table[column].dtype.kind in "iuf"]
    if len(numeric) > 1 and any(_HOMOZYGOTE.fullmatch(str(column)) for column in numeric):
        return _from_wide(table, numeric, roles), True
    if len(table.columns) == 2 and len(numeric) == 1 and numeric[0] == table.columns[1]:
        return long(table.iloc[:, 0], numeric[0])
    if table.shape == (1, 3) and len(numeric) == 3 and isinstance(table.columns, pd.RangeIndex):
        return call_table(table.iloc[0].tolist(), None, None)
    if len(table.columns) == 1 and not _NAMES.fullmatch(str(table.columns[0])):
        return long(*_from_column(table.iloc[:, 0]))
    raise InputError(
        f"Cannot tell which of the columns {listing(table)} hold the genotypes. Name one genotype, or two "
        "allele1 and allele2, with an optional count; or pass that column alone. Read many loci "
        "with read_genotypes."
    )


def _from_column(column: pd.Series) -> tuple[Any, Any]:
    """The calls behind a lone column, and its name if it holds their counts."""
    if column.dtype.kind not in "iuf":
        # A file without a header, whose first genotype was taken for one.
        letters = set("".join(_text(column)))
        headless = isinstance(column.name, str) and len(column.name) > 1 and set(column.name) <= letters
        return [column.name, *column.tolist()] if headless else column.tolist(), None
    labels = _text(pd.Series(list(column.index), dtype=object))
    counted = _COUNT.fullmatch(str(column.name))
    if counted or (column.index.dtype.kind not in "iu" and labels.str.fullmatch(_HOMOZYGOTE).any()):
        return column.index.tolist(), column.name
    if len(column) != 3:
        return _refuse_counts(column), None
    if column.max() > 2:
        return ["0", "1", "2"], column.name
    raise InputError(
        f"The column {listing(column)} could be three counts or three genotypes. Name it count or genotype."
    )


def _is_square(table: pd.DataFrame) -> bool:
    labelled = not is_default_index(table.columns) and len(table) == len(table.columns) > 1
    return labelled and list(map(spell, table.index)) == list(map(spell, table.columns))


def _from_triangle(table: pd.DataFrame) -> pd.DataFrame:
    names = list(map(spell, table.columns))
    counts = as_counts(table, "genotypes", missing=True, labels=[names, names])
    counts = np.nan_to_num(counts).astype(np.int64)
    if np.triu(counts, 1).any() and np.tril(counts, -1).any():
        raise InputError(
            "genotypes is a square table with counts on both sides of the diagonal. Put each heterozygote on "
            "one side only; or, if the rows are populations, give population=."
        )
    return pd.DataFrame({"call": [f"{a}/{b}" for a in names for b in names], "count": counts.ravel()})


def _from_wide(table: pd.DataFrame, columns: list[Any], roles: dict[str, NDArray]) -> pd.DataFrame:
    """A column for each genotype, and a row for each population if there are several."""
    others = [column for column in table if column not in columns]
    for column in others:
        if column != table.columns[0]:  # only the first may hold names, so this refuses the slip in another
            as_counts(table[column], f"genotypes[{column!r}]")
    if len(table) > 1 and not roles:
        roles = {"population": np.asarray(table[others[0]] if others else table.index, dtype=object)}
    counts = as_counts(table[columns], "genotypes", labels=[list(table.index), columns])
    refuse_unnamed_total(counts, list(roles.get("population", table.index)), "row", "genotypes")
    repeated = {role: np.repeat(values, len(columns)) for role, values in roles.items()}
    return pd.DataFrame({"call": list(map(spell, columns)) * len(table), "count": counts.ravel(), **repeated})
