"""Tables with a row for each taxon, whose columns are sites, traits, or whole sequences."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.sequences.alignment import MAX_STATES, Alignment, encode
from likebayes_pm.io.sequences.alphabets import DnaLikeness, dna_likeness, letter_counts

_MAX_CODE_LENGTH = 3  # as for countries
_MIN_SEQUENCE_LENGTH = 20  # of letters that do not look like DNA
_BLANKS = ("-", "?")


def table_alignment(table: pd.DataFrame, alphabet: str | Sequence[str] | None) -> Alignment:
    """Each column is one character, whose states may be words, unless a lone column holds sequences."""
    taxa = [str(name) for name in table.index]
    if repeated := sorted(name for name, count in Counter(taxa).items() if count > 1):
        raise InputError(f"The table has several rows named {listing(repeated)}. Give each its own name.")
    numbers, values = pd.factorize(table.to_numpy(object).ravel())
    labels = [*map(_label, values), "?"]  # a missing value has the number -1
    cells = np.array(labels, object)[numbers].reshape(table.shape)
    if any(len(label) > 1 for label in labels):
        is_text = all(not isinstance(value, int | float | np.number) for value in values)
        if not (table.shape[1] == 1 and is_text and _are_sequences(labels[:-1], alphabet)):
            return _traits(taxa, cells, alphabet)
    elif alphabet is None and table.shape[1] < _MIN_SEQUENCE_LENGTH and not _is_dna("".join(cells.ravel())):
        alphabet = "standard"
    return encode(dict(zip(taxa, map("".join, cells), strict=True)), alphabet, "the table")


def _label(value: Any) -> str:
    if isinstance(value, float) and not value.is_integer():
        raise InputError(f"The table has the entry {value}. Give discrete states, as whole numbers or words.")
    value = getattr(value, "seq", value)
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    return (str(int(value)) if isinstance(value, float) else text.strip()) or "?"


def _is_dna(text: str) -> bool:
    counts = letter_counts(text.upper())
    plain = set(counts) <= set("ACGTUN-?") and len(counts.keys() & set("ACGTU")) > 1
    return plain or dna_likeness(counts) == DnaLikeness.SURELY


def _are_sequences(cells: list[str], alphabet: str | Sequence[str] | None) -> bool:
    """Whether the entries of a lone column are sequences, and not the states of one trait."""
    if alphabet is not None and alphabet != "standard":
        return isinstance(alphabet, str) or all(len(str(state)) == 1 for state in alphabet)
    longest = max(map(len, cells))
    if longest <= _MAX_CODE_LENGTH or not all(re.fullmatch(r"[A-Za-z0-9.*?~!-]+", cell) for cell in cells):
        return False
    if _is_dna("".join(cells)) or min(map(len, cells)) >= _MIN_SEQUENCE_LENGTH:
        return True
    if any(len(cell) != longest or cell.istitle() for cell in cells):
        return False
    if not re.search(r"[A-Za-z]", "".join(cells)):
        return True
    if alphabet is None:
        raise InputError(
            f"The column of {listing(cells, 3)} may hold short proteins or the states of one trait. "
            "Say which, with as_alignment(table, alphabet='protein') or alphabet='standard'."
        )
    return False


def _traits(taxa: list[str], cells: np.ndarray, alphabet: str | Sequence[str] | None) -> Alignment:
    seen = sorted(set(cells.ravel()) - set(_BLANKS))
    if isinstance(alphabet, str) and alphabet != "standard":
        raise InputError(f"The table has the entry {max(seen, key=len)!r}. Give one letter for each site.")
    listed = not (alphabet is None or isinstance(alphabet, str))
    states = [str(state) for state in alphabet or ()] if listed else seen
    if unknown := [label for label in seen if label not in states]:
        raise InputError(f"The table has the states {listing(unknown)}. Add them to alphabet=.")
    if not 2 <= len(set(states) - set(_BLANKS)) == len(states) <= MAX_STATES:
        raise InputError(
            f"The table has the states {listing(states)}. Give from 2 to {MAX_STATES} different ones, and "
            "the names of the taxa as its index."
        )
    symbols = (*states, *_BLANKS)
    return Alignment(
        taxa=tuple(taxa),
        alphabet="standard",
        codes=pd.Index(symbols).get_indexer(cells.ravel()).astype(np.uint8).reshape(cells.shape),
        symbols=symbols,
        meanings=np.vstack([np.eye(len(states), dtype=bool), np.ones((len(_BLANKS), len(states)), bool)]),
        own_states=not listed,
    )
