"""Genotype counts with a row for each variant."""

import os
import re
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_counts
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.genotypes.calls import split_call
from likebayes_pm.io.tables.margins import without_margin_rows
from likebayes_pm.io.tables.reading import as_table


def count_rows(source: Any) -> tuple[pd.DataFrame, NDArray, NDArray | None, int]:
    """The columns that name the variants, the genotypes' and the males' counts, and how many alleles."""
    if not (isinstance(source, str | os.PathLike | pd.DataFrame | dict) or hasattr(source, "to_pandas")):
        return _bare_rows(pd.DataFrame(), source)
    table = without_margin_rows(as_table(source, "source"), "source")
    if isinstance(table.columns, pd.RangeIndex):
        named = int(table[0].dtype.kind not in "iuf")
        return _bare_rows(table.iloc[:, :named].rename(columns={0: "id"}), table.iloc[:, named:])
    calls = {name: tuple(sorted(split_call(str(name).removeprefix("n_")))) for name in table}
    alleles = sorted({call[0] for call in calls.values() if len(call) == 2 and call[0] == call[1]})
    genotypes = {name: call for name, call in calls.items() if len(call) == 2 and set(call) <= set(alleles)}
    if len(alleles) < 2 or sorted(genotypes.values()) != list(combinations_with_replacement(alleles, 2)):
        raise InputError(
            f"source has the columns {listing(table)}. Name one for each genotype, such as AA, Aa and aa; "
            "or pass the counts as an array in that order."
        )
    order = sorted(genotypes, key=lambda name: genotypes[name])
    males = [
        name
        for allele in alleles
        for name in table
        if re.fullmatch(f"(n_)?(male[ _])?{re.escape(allele)}", str(name))
    ]
    males = males if len(males) == len(alleles) else []
    counts = as_counts(table[order + males], "source", labels=[table.index, order + males])
    names = table.drop(columns=order + males)
    return names, counts[:, : len(order)], counts[:, len(order) :] if males else None, len(alleles)


def _bare_rows(names: pd.DataFrame, source: Any) -> tuple[pd.DataFrame, NDArray, NDArray | None, int]:
    whole = isinstance(source, np.ndarray) and source.dtype.kind == "i" and source.min(initial=0) >= 0
    counts = np.atleast_2d(source if whole else as_counts(source, "source"))
    if counts.ndim != 2 or counts.shape[1] not in (3, 5) or not len(counts):
        raise InputError(
            f"source has shape {counts.shape}. Give a row for each variant with the counts of AA, Aa and aa, "
            "and for X-linked ones also of male A and male a."
        )
    names = names if len(names) else pd.DataFrame(index=pd.RangeIndex(len(counts)))
    return names, counts[:, :3], counts[:, 3:] if counts.shape[1] == 5 else None, 2
