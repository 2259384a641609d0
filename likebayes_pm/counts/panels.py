"""Which population and sex each sample of a variant file belongs to."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.genotype_layouts import is_male
from likebayes_pm.io.tables import as_table, find_column, merely_numbers
from likebayes_pm.io.text import as_path
from likebayes_pm.io.variants import VariantFile
from likebayes_pm.io.variants_bed import read_fam

_SAMPLE = ("sample", "sample_id", "iid", "#iid", "individual", "id")
_USUAL = {"population": ("population", "pop"), "sex": ("sex", "gender")}


@dataclass(frozen=True)
class Panel:
    group: NDArray
    """For each sample: ``sexes`` times its population, plus 1 for a male; or -1 to pass over it."""
    populations: list[str] | None
    sexes: int
    """2 if males are counted apart, else 1."""

    @property
    def groups(self) -> int:
        return self.sexes * len(self.populations or [0])


def read_panel(file: VariantFile, population: Any, column: str | None, sex: Any) -> Panel:
    names, group = None, np.zeros(len(file.samples), np.int64)
    if population is not None:
        group, found = pd.factorize(_by_sample(population, file, "population", column), sort=True)
        names = list(found)
    elif column is not None:
        raise InputError(f"population_column is {column!r}, but there is no table. Give one as population=.")
    male = file.male
    if sex is True and male is None:
        raise InputError(f"{file.path} does not record sexes. Give sex= a table of samples and their sexes.")
    if sex is not None and not isinstance(sex, bool):
        sexes = _by_sample(sex, file, "sex", None)
        if (unknown := sexes.isna().to_numpy() & (group >= 0)).any():
            raise InputError(
                f"sex has nothing for the samples {listing(np.array(file.samples)[unknown])}. Add them, or "
                "pass over them by leaving them out of population=."
            )
        male = is_male(sexes.where(group >= 0), "sex", unknown=True)
    if male is None or not male[group >= 0].any():
        return Panel(group.astype(np.int64), names, 1)
    return Panel(np.where(group >= 0, 2 * group + male, -1), names, 2)


def _by_sample(given: Any, file: VariantFile, what: str, column: str | None) -> pd.Series:
    """The text that ``given`` has for each sample of the file; NaN where it has none."""
    if isinstance(given, str | os.PathLike) and as_path(given).suffix == ".fam":
        rows = read_fam(as_path(given))
        given = {row[1]: row[4 if what == "sex" else 0] for row in rows}
    if isinstance(given, str | os.PathLike) and not as_path(given).suffix and not as_path(given).exists():
        also = ", and name its column with population_column=" if what == "population" else ""
        raise InputError(f"{what} is '{given}', and there is no such file. Give a table of samples{also}.")
    if isinstance(given, Mapping):
        given = pd.Series(given).rename_axis("sample")
    if isinstance(given, pd.Series) and not merely_numbers(given.index):
        given = pd.DataFrame({"sample": given.index, what: given.to_numpy()})
    if not isinstance(given, str | os.PathLike | pd.DataFrame):
        if np.shape(given) != (len(file.samples),):
            raise InputError(
                f"{what} has shape {np.shape(given)}. "
                f"Give one value for each of the {len(file.samples)} samples."
            )
        return as_table({what: list(given)}, what, text=True)[what]
    table = as_table(given, what, text=True)
    if table.index.astype(str).isin(file.samples).any() and not merely_numbers(table.index):
        table = as_table(table.reset_index(), what, text=True)
    elif table.columns[0] in file.samples:  # no header, and the first sample was taken for one
        table = pd.DataFrame([table.columns, *table.to_numpy()])
    table = table.set_index(_named(table, _SAMPLE, table.columns[0]))
    only = table.columns[0] if len(table.columns) == 1 else what
    values = table[
        find_column(table, column or _named(table, _USUAL[what], only), f"The {what} table")
    ].dropna()
    values = values[~pd.MultiIndex.from_arrays([values.index, values]).duplicated()]
    if values.index.has_duplicates:
        raise InputError(
            f"{what} has two values for {listing(values.index[values.index.duplicated()])}. Keep one each."
        )
    if not values.index.isin(file.samples).any():
        raise InputError(
            f"No sample of {file.path} is in {what}. The file has {listing(file.samples, 3)}, and {what} has "
            f"{listing(values.index, 3)}. Names must match exactly."
        )
    return values.reindex(file.samples)


def _named(table: pd.DataFrame, names: Sequence[str], default: Any) -> Any:
    lower = {str(column).lower(): column for column in table}
    return next((lower[name] for name in names if name in lower), default)
