"""Which population and sex each sample of a variant file belongs to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, counted, listing
from likebayes_pm.counts.hardy_weinberg.scan.sample_tables import by_sample
from likebayes_pm.io.variants.chunks import VariantFile
from likebayes_pm.io.variants.pedigree import UNKNOWN_SEX, has_parent, sex_codes

_NO_SEX = ("0", "-9", "u", "n", "na", "unknown")
_NO_POPULATION = ("-9", "NONE")  # PLINK's missing phenotype and missing category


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


def read_panel(file: VariantFile, population: Any, column: str | None, sex: Any, nonfounders: bool) -> Panel:
    """The arguments are those of `hardy_weinberg_scan`; ``column`` is its ``population_column``."""
    names, group, notes = None, np.zeros(len(file.samples), np.int64), []
    tables = [] if file.pedigree is None else [file.pedigree]
    if population is not None:
        tables.append(by_sample(population, file, "population", column))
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
        tables.append(by_sample(sex, file, "sex", None))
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
