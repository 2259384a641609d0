"""A user's table as the columns of a network: codes for a discrete one, numbers for a Gaussian one."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError, choose, listing
from likebayes_pm.io.tables.columns import refuse_stray_word
from likebayes_pm.io.tables.reading import as_table
from likebayes_pm.networks.graphs import known_nodes
from likebayes_pm.networks.states import States, by_node, code_of, plain_label, state_labels

type Kind = Literal["auto", "discrete", "gaussian"]

_MANY_VALUES = 20  # a column with more, most of them different, holds names or measurements
_FEW_ROWS = 5  # up to this many rows may all differ by chance
_MIN_TELLING_COUNT = 5  # a column of smaller numbers could as well be codes
_MAX_CODES, _THIN_TAIL_ROWS = 4, 5
_COUNT_COLUMN = re.compile(r"n|(?i:counts?|freq|frequency)")
_GENOTYPE = re.compile(r"[a-z]|(?:([a-z])[/|]?\1[ ,;]?)+")  # once in lower case: A, Aa, A/a or AaBb


def node_table(table: Any) -> pd.DataFrame:
    """The table with strings for column names. A DataFrame may have no rows, which leaves the prior."""
    empty = isinstance(table, pd.DataFrame) and len(table) == 0 and table.shape[1] > 0
    frame = (table if empty else as_table(table)).rename(columns=str)
    if not frame.columns.is_unique:
        raise InputError(
            f"The columns {listing(frame.columns[frame.columns.duplicated()])} repeat. Rename them."
        )
    return frame


def kind_of(frame: pd.DataFrame, kind: Kind, declared: Iterable[str] = ()) -> Kind:
    """``"discrete"`` or ``"gaussian"``: what the user said, or else what the columns show beyond doubt."""
    if choose("kind", kind, ["auto", "discrete", "gaussian"]) != "auto":
        return kind
    declared = set(declared)
    numeric = [name for name in frame if frame[name].dtype.kind in "iuf" and name not in declared]
    fractional = [
        name for name in numeric if frame[name].dtype.kind == "f" and frame[name].mod(1).gt(0).any()
    ]
    if fractional and (labelled := [name for name in frame if name not in numeric]):
        words = frame[labelled[0]].dropna()
        words = words[pd.to_numeric(words.astype(str), errors="coerce").isna()]
        example = f", such as {plain_label(words.iloc[0])!r} in {labelled[0]!r}" if len(words) else ""
        raise InputError(
            f"The columns {listing(fractional)} hold measurements, but {listing(labelled)} hold labels"
            f"{example}. A network is all discrete or all Gaussian: correct or drop columns, or cut the "
            "measurements into levels with pandas.qcut."
        )
    if not fractional and (varied := [name for name in numeric if _may_be_amounts(frame[name])]):
        _refuse_count_column(frame, varied[0])
        raise InputError(
            f"Column {varied[0]!r} has {frame[varied[0]].nunique():,} different whole numbers, which could "
            'be labels or measurements. Pass kind="gaussian" for counts and measurements, or kind="discrete" for '
            "labels without an order; drop the column if it numbers the rows."
        )
    return "gaussian" if fractional else "discrete"


def _may_be_amounts(column: pd.Series) -> bool:
    """Whether whole numbers are more varied than codes usually are, or thin out at the top as counts do."""
    rows = column.value_counts().sort_index().to_numpy()
    return len(rows) > _MAX_CODES or (len(rows) == _MAX_CODES and rows[-1] < _THIN_TAIL_ROWS)


def column_states(frame: pd.DataFrame, states: Any = None) -> States:
    """Each column's states: as declared in ``states``, its pandas categories, or its values in order."""
    declared = by_node(states, "states")
    known_nodes(declared, frame.columns, "states")
    found = {}
    for name in frame:
        column = frame[name]
        if name in declared:
            labels = declared[name]
        elif isinstance(column.dtype, pd.CategoricalDtype):
            labels = column.cat.categories
        else:
            _refuse_count_column(frame, name)
            codes, values = pd.factorize(column)
            labels = [plain_label(value) for value in values]
            if len(labels) > max(_MANY_VALUES, len(column) / 2) or len(labels) == len(column) > _FEW_ROWS:
                raise InputError(
                    f"Column {name!r} has {len(labels):,} different values in {len(column):,} rows, like "
                    "names or measurements. Drop it or make it the index; if these are its states, list "
                    "them in states=."
                )
            if not labels and len(column):
                raise InputError(f"Column {name!r} is empty. Drop it, or list its states in states=.")
            _refuse_respellings(name, labels)
            refuse_stray_word(codes, labels, f"Column {name!r}", "; if it is a state, list them in states=")
            labels = sorted(labels, key=lambda label: (isinstance(label, str), label)) or 2
        found[name] = state_labels(labels, name)
    return found


def _refuse_count_column(frame: pd.DataFrame, name: str) -> None:
    """Refuse a column that says how often each of the distinct rows occurred, as R's ``Freq`` does."""
    if not _COUNT_COLUMN.fullmatch(name) or frame.shape[1] < 2 or frame[name].dtype.kind not in "iu":
        return
    if frame[name].ge(_MIN_TELLING_COUNT).any() and not frame.drop(columns=name).duplicated().any():
        raise InputError(
            f"Column {name!r} seems to count how often each row occurred, but a network takes one row an "
            f"observation. Use table.loc[table.index.repeat(table.pop({name!r}))]; if the column is a node, "
            "list its states in states=."
        )


def _refuse_respellings(name: str, labels: list[Any]) -> None:
    """Refuse states that look like one word typed two ways. Only in a genotype does letter case mean something."""
    first: dict[str, Any] = {}
    for label in labels:
        folded = unicodedata.normalize("NFKC", str(label)).strip().removesuffix(".").casefold()
        folded = str(label).strip() if _GENOTYPE.fullmatch(folded) else folded
        if first.setdefault(folded, label) != label:
            raise InputError(
                f"Column {name!r} has both {first[folded]!r} and {label!r}. Spell the state one way, or if they "
                "differ, list the column's states in states=."
            )


def encode(frame: pd.DataFrame, states: States) -> NDArray:
    """Codes, row by node. A missing cell is -1, and so is every cell of a node without a column."""
    codes = np.full((len(frame), len(states)), -1, dtype=np.int32)
    for place, (node, labels) in enumerate(states.items()):
        if node in frame:
            found, values = pd.factorize(frame[node])
            rows = frame.index[np.unique(found, return_index=True)[1][-len(values) :]] if len(values) else []
            known = [
                code_of(value, labels, f"{node!r} in row {plain_label(row)!r}")
                for value, row in zip(values, rows, strict=True)
            ]
            codes[:, place] = np.array([*known, -1])[found]
    return codes


def decode(codes: NDArray, states: States) -> pd.DataFrame:
    """A table of categories from codes."""
    columns = zip(states.items(), codes.T, strict=True)
    return pd.DataFrame(
        {node: pd.Categorical.from_codes(c, pd.Index(labels)) for (node, labels), c in columns}
    )


def measurements(frame: pd.DataFrame, nodes: Iterable[str]) -> NDArray:
    """Numbers, row by node. A missing cell is NaN, and so is every cell of a node without a column."""
    full = frame.reindex(columns=list(nodes))
    return np.ascontiguousarray(as_numbers(full, "table", missing=True, labels=[full.index, full.columns]))


def refuse_constant(values: NDArray, nodes: Iterable[str]) -> None:
    for node, column in zip(nodes, values.T, strict=True):
        if len(np.unique(column[~np.isnan(column)])) < 2:
            raise InputError(f"Column {node!r} does not vary, so it has no Gaussian density. Drop it.")


def row_labels(frame: pd.DataFrame) -> list[Any]:
    """The table's index if it tells the rows apart, or else their positions."""
    usable = frame.index.is_unique and frame.index.nlevels == 1
    return [plain_label(label) for label in frame.index] if usable else list(range(len(frame)))
