"""PLINK's fam file, and the codes for sex."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.text import read_text

FEMALE, MALE, UNKNOWN_SEX = 0, 1, 2
SEXES = {"m": MALE, "male": MALE, "1": MALE, "f": FEMALE, "female": FEMALE, "2": FEMALE}
FAM_COLUMNS = ["FID", "IID", "PAT", "MAT", "SEX", "PHENO"]


def read_fam(path: Path) -> pd.DataFrame:
    """Each sample's family, name, father, mother, sex and phenotype, as text under `FAM_COLUMNS`."""
    lines = enumerate(map(str.split, read_text(path).split("\n")), 1)
    rows = [(number, fields) for number, fields in lines if fields and not fields[0].startswith("#")]
    for number, fields in rows or [(1, [])]:
        if len(fields) < len(FAM_COLUMNS):
            raise InputError(
                f"Line {number} of {path} has {len(fields)} fields. Give PLINK's six for each sample."
            )
    return pd.DataFrame([fields[: len(FAM_COLUMNS)] for _, fields in rows], columns=FAM_COLUMNS, dtype=object)


def sex_codes(values: pd.Series) -> NDArray:
    """`FEMALE`, `MALE` or, for any spelling but those of `SEXES`, `UNKNOWN_SEX`."""
    codes, spellings = pd.factorize(values, use_na_sentinel=False)
    sexes = [SEXES.get(str(spelling).lower(), UNKNOWN_SEX) for spelling in spellings]
    return np.array(sexes, np.int64)[codes]


def has_parent(pedigree: pd.DataFrame) -> NDArray:
    """Which samples are not founders. As in PLINK, a parent who is named need not be in the file."""
    father, mother = (pedigree[parent].to_numpy(object, na_value="0") != "0" for parent in ("PAT", "MAT"))
    return father | mother
