"""The groups, such as families or hosts, that colour the tips of a tree."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from likebayes_pm.core.errors import InputError, listing, warn
from likebayes_pm.io.tables.reading import read_table


def tip_groups(groups: Any, taxa: Sequence[str]) -> dict[str, str]:
    """The group of each taxon that has one, from any of the forms that `plot_tree` takes."""
    found: dict[str, str] = {}
    known, absent = set(taxa), []
    for taxon, group in _pairs(groups, known):
        if pd.isna(group) or group == "":
            continue
        if str(taxon) not in known:
            absent.append(taxon)
        elif found.setdefault(str(taxon), str(group)) != str(group):
            raise InputError(
                f"{taxon!r} is in the groups {found[str(taxon)]!r} and {group!r}. Keep it in one."
            )
    if not found:
        raise InputError(
            f"groups names none of the tips, which are {listing(taxa)}. Names must match exactly."
        )
    if absent:
        warn(f"groups names {listing(absent)}, which the tree lacks.")
    return found


def _pairs(groups: Any, taxa: set[str]) -> Iterable[tuple[Any, Any]]:
    if isinstance(groups, str | os.PathLike):
        groups = read_table(groups, text=True)
    if isinstance(groups, pd.DataFrame):
        table = groups.reset_index() if groups.shape[1] == 1 else groups
        if table.shape[1] != 2:
            raise InputError(
                f"groups has the columns {listing(table.columns)}. Give two: the taxon and its group."
            )
        first, second = (table.iloc[:, column].astype(str).isin(taxa).sum() for column in range(2))
        rows = [tuple(table.columns), *table.itertuples(index=False)]
        rows = rows if first >= second else [row[::-1] for row in rows]
        return rows if str(rows[0][0]) in taxa else rows[1:]  # a table may have no header
    if not hasattr(groups, "items"):
        raise InputError(
            f"groups is a {type(groups).__name__}. Give a mapping such as {{'apes': ['Pan', 'Gorilla']}} or "
            "{'Pan': 'apes'}, or a table of taxa and groups."
        )
    pairs: list[tuple[Any, Any]] = []
    for key, value in groups.items():
        pairs += [(taxon, key) for taxon in value] if pd.api.types.is_list_like(value) else [(key, value)]
    return pairs
