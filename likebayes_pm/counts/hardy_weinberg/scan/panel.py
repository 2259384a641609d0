"""Each sample's population and sex, from users' tables of samples matched to those of a variant file."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, counted, listing
from likebayes_pm.io.tables.columns import find_column, is_default_index
from likebayes_pm.io.tables.reading import as_table, read_table
from likebayes_pm.io.text import as_path, format_suffix, regular_file
from likebayes_pm.io.variants.chunks import VariantFile
from likebayes_pm.io.variants.pedigree import FAM_COLUMNS, UNKNOWN_SEX, has_parent, read_fam, sex_codes

_NO_SEX = ("0", "-9", "u", "n", "na", "unknown")
_NO_POPULATION = ("-9", "NONE")  # PLINK's missing phenotype and missing category

_SAMPLE = ("sample", "sample_id", "iid", "individual", "id")
_USUAL = {"population": ("population", "pop", "cluster"), "sex": ("sex", "gender")}
_FAM_SEXES = ("0", "1", "2", "-9", "M", "F", "m", "f")
_PEDIGREE_NAMES = {"family id": "FID", "individual id": "IID", "paternal id": "PAT", "maternal id": "MAT"}


@dataclass(frozen=True)
class Panel:
    group: NDArray
    """For each sample: ``sexes`` times its population, plus the code of its sex; or -1 to pass over it."""
    populations: list[str] | None
    sexes: int
    """1 if everybody is taken as female, 2 if there are males, and 3 if some are of unknown sex."""
    unknown_sex: int
    notes: list[str]

    @property
    def n_populations(self) -> int:
        return 1 if self.populations is None else len(self.populations)

    @property
    def groups(self) -> int:
        return self.sexes * self.n_populations

    @cached_property
    def by_group(self) -> tuple[NDArray, NDArray]:
        """The samples sorted by group; and for each population, where each sex starts and the last one ends."""
        order = np.argsort(self.group, kind="stable")
        groups = self.sexes * np.arange(self.n_populations)[:, None] + np.arange(self.sexes + 1)
        return order, np.searchsorted(self.group[order], groups)


def read_panel(file: VariantFile, population: Any, column: str | None, sex: Any, nonfounders: bool) -> Panel:
    """The arguments are those of `hardy_weinberg_scan`; ``column`` is its ``population_column``."""
    names, group, notes = None, np.zeros(len(file.samples), np.int64), []
    tables = [] if file.pedigree is None else [file.pedigree]
    if population is not None:
        tables.append(_by_sample(population, file, "population", column))
        labels = tables[-1]["value"]
        group, found = pd.factorize(labels.mask(labels.isin(_NO_POPULATION)), sort=True)
        names = list(found)
        if not names:
            raise InputError("population is missing for every sample. Give at least one sample a population.")
        if unplaced := int(np.count_nonzero(group < 0)):
            notes.append(f"Left out {counted(unplaced, 'sample')} without a population.")
    elif column is not None:
        raise InputError(f"population_column is {column!r}, but there is no table. Give one as population=.")
    sexes = np.zeros_like(group) if file.pedigree is None else sex_codes(file.pedigree["SEX"])
    if sex is True and file.pedigree is None:
        raise InputError(f"{file.path} does not record sexes. Give sex= a table of samples and their sexes.")
    if sex is not None and sex is not True:
        tables.append(_by_sample(sex, file, "sex", None))
        sexes = _given_sexes(tables[-1], group >= 0, file.samples)
    pedigree = next((table for table in tables if "PAT" in table), None)
    if pedigree is not None and not nonfounders and (offspring := has_parent(pedigree) & (group >= 0)).any():
        group = np.where(offspring, -1, group)
        if (group < 0).all():
            raise InputError(
                f"Every sample of {file.path} has a parent named, and only founders are tested, as in PLINK. "
                "Write 0 for an unknown parent, or test everybody with nonfounders=True (--nonfounders)."
            )
        notes.append(
            f"Left out {counted(int(offspring.sum()), 'sample')} with a parent named, as PLINK does; "
            "nonfounders=True (--nonfounders) tests them too."
        )
    tested = sexes[group >= 0]
    n_sexes = int(tested.max()) + 1
    group = np.where(group >= 0, n_sexes * group + sexes, -1).astype(np.int64)
    return Panel(group, names, n_sexes, int(np.count_nonzero(tested == UNKNOWN_SEX)), notes)


def _given_sexes(table: pd.DataFrame, tested: NDArray, samples: list[str]) -> NDArray:
    if (absent := ~table["listed"].to_numpy() & tested).any():
        raise InputError(
            f"sex has nothing for the samples {listing(np.array(samples)[absent])}. Add them, or "
            "pass over them by leaving them out of population=."
        )
    text, codes = table["value"].fillna("na").str.lower(), sex_codes(table["value"])
    if "PAT" in table:  # in PLINK's own files, any other code is an unknown sex
        return codes
    strange = tested & (codes == UNKNOWN_SEX) & ~text.isin(_NO_SEX).to_numpy()
    spellings = set(text[tested]) - {"na"}
    if strange.any() or spellings == {"0", "1"}:
        raise InputError(
            f"sex has the values {listing(sorted(set(text[strange]) or spellings))}. Give each sample's sex as "
            "male or female, M or F, or 1 (male) or 2 (female); and as NA where it is unknown."
        )
    return codes


def _by_sample(given: Any, file: VariantFile, what: str, column: str | None) -> pd.DataFrame:
    """What ``given`` says of each sample of the file, in the file's order.

    The columns are the ``value``, whether the sample is ``listed``, and from a pedigree ``PAT`` and ``MAT``.
    """
    if isinstance(given, str | os.PathLike):
        given = _read_file(as_path(given), file, what, column)
    if isinstance(given, Mapping):
        given = pd.Series(given)
        given = given.rename_axis("sample") if given.index.nlevels == 1 else given
    if isinstance(given, pd.Series) and not is_default_index(given.index):
        given = given.rename(what).rename_axis(["FID", "IID"] if given.index.nlevels == 2 else "sample")
        given = given.reset_index()
    if not isinstance(given, pd.DataFrame):
        if np.shape(given) != (len(file.samples),):
            raise InputError(
                f"{what} has shape {np.shape(given)}. "
                f"Give one value for each of the {len(file.samples)} samples."
            )
        return as_table({"value": list(given)}, what, text=True).assign(listed=True)
    table = _with_names(as_table(given, what, text=True), file, what)
    name, family = _named(table, _SAMPLE, table.columns[0]), _named(table, ["fid"], None)
    others = [other for other in table if other not in (name, family)]
    default = others[0] if len(others) == 1 else what
    if list(table.columns) == FAM_COLUMNS:  # its families are the populations
        default = "FID"
    column = find_column(table, column or _named(table, _USUAL[what], default), f"The {what} table")
    parents = ["PAT", "MAT"] if {"PAT", "MAT"} <= set(table) else []
    found = table[parents].assign(value=table[column], listed=True)
    families = None if family in (None, name) else table[family]
    listed, samples = _keys(table[name], families, file, what, column == family)
    found = found.set_axis(listed).sort_values("value", kind="stable")  # a value before a blank
    values = found["value"].dropna()
    values = values[~values.reset_index().duplicated().to_numpy()]
    if values.index.has_duplicates:
        raise InputError(
            f"{what} has two values for {listing(values.index[values.index.duplicated()])}. Keep one each."
        )
    if not samples.isin(values.index).any():
        raise InputError(
            f"No sample of {file.path} is in {what}. The file has {listing(samples, 3)}, and {what} has "
            f"{listing(values.index, 3)}. Names must match exactly."
        )
    found = found[~found.index.duplicated()].reindex(samples).reset_index(drop=True)
    return found.assign(listed=found["listed"].notna())


def _read_file(path: Path, file: VariantFile, what: str, column: str | None) -> pd.DataFrame:
    """With a header if it has one. Knowing the samples settles what the reader of tables could only guess."""
    if format_suffix(path) == ".fam":
        return read_fam(path)
    if not path.suffix and not path.exists():
        also = ", and name its column with population_column=" if what == "population" else ""
        raise InputError(f"{what} is '{path}', and there is no such file. Give a table of samples{also}.")
    known = [*_SAMPLE, *_USUAL[what], (column or what).lower()]
    with regular_file(path) as real:
        with suppress(InputError):
            table = as_table(real, what, text=True)
            if _named(table, known, None) is not None:
                return table
        with suppress(InputError):
            table = read_table(real, text=True, header=False)
            if _starts_with_sample(table, file):
                return table
        return as_table(real, what, text=True)


def _starts_with_sample(table: pd.DataFrame, file: VariantFile) -> bool:
    """Whether the first row is a sample's, of this file or, like the rows below it, of a larger study."""
    first = table.iloc[0]
    if len(first) > 2 and _is_plink_layout(table, file):
        return _is_plink_layout(table[:1], file) or first.iloc[0] == first.iloc[1] or _recurs(table, 2)
    return first.iloc[0] in file.samples or (len(first) == 2 and _recurs(table, 1))


def _recurs(table: pd.DataFrame, column: int) -> bool:
    return bool((table.iloc[1:, column] == table.iloc[0, column]).any())


def _is_plink_layout(table: pd.DataFrame, file: VariantFile) -> bool:
    """Whether the first two columns are the family and the name of some sample."""
    family, name = table.iloc[:, 0], table.iloc[:, 1]
    return bool(name.isin(file.samples).any() or (family + "_" + name).isin(file.samples).any())


def _with_names(table: pd.DataFrame, file: VariantFile, what: str) -> pd.DataFrame:
    """The table with its samples in a column, and with PLINK's names for columns that have none."""
    if not is_default_index(table.index) and (
        table.index.nlevels > 1 or table.index.astype(str).isin(file.samples).any()
    ):
        table = as_table(table.reset_index(), what, text=True)
    elif isinstance(table.columns[0], str) and table.columns[0] in file.samples:  # a row taken for a header
        table = pd.DataFrame([table.columns, *table.to_numpy()], dtype="str")
    width = len(table.columns)
    if not is_default_index(table.columns) or width < 3:
        return table.rename(
            columns=lambda name: _PEDIGREE_NAMES.get(str(name).lower().replace("_", " "), name)
        )
    if width == 3 and _is_plink_layout(table, file):
        return table.set_axis(["FID", "IID", what], axis=1)
    if width == len(FAM_COLUMNS) and _is_plink_layout(table, file) and table[4].isin(_FAM_SEXES).all():
        return table.set_axis(FAM_COLUMNS, axis=1)
    raise InputError(
        f"The {what} table has {width} columns and no header; its first row is {listing(table.iloc[0], 6)}. "
        f"Add a header that names the columns sample (or FID and IID) and {what}."
    )


def _keys(
    names: pd.Series, families: pd.Series | None, file: VariantFile, what: str, family_is_value: bool
) -> tuple[pd.Index, pd.Index]:
    """The keys of a table's rows and of the file's samples. In PLINK, a name is unique only in its family."""
    listed, samples = pd.Index(names), pd.Index(file.samples)
    if file.pedigree is None:
        joined = listed if families is None else pd.Index(families + "_" + names)  # as PLINK writes a VCF
        return joined if samples.isin(joined).any() else listed, samples
    own = file.pedigree["FID"]
    if families is None:
        if not samples.isin(listed).any() and (own + "_" + samples).isin(listed).any():
            return listed, pd.Index(own + "_" + samples)
        if (shared := samples.duplicated() & samples.isin(listed)).any():
            raise InputError(
                f"{what} names the samples {listing(samples[shared].unique(), 3)}, which occur in several "
                f"families of {file.path}. Give it the columns FID and IID, or a value for each sample in order."
            )
        return listed, samples
    has_no_families = any(
        ((fid == "0") | (fid == iid)).all() for fid, iid in ((own, samples), (families, names))
    )
    if listed.is_unique and samples.is_unique and (family_is_value or has_no_families):
        return listed, samples
    return pd.Index(families + " " + names), pd.Index(own + " " + samples)


def _named(table: pd.DataFrame, names: Sequence[str], default: Any) -> Any:
    lower = {str(column).lower().removeprefix("#"): column for column in table}
    return next((lower[name] for name in names if name in lower), default)
