"""Sequences of symbols, from text, lists, tables or FASTA files, as integer codes."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence, Sized
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.sequences.alphabets import UNKNOWN_BASES, DnaLikeness, dna_likeness
from likebayes_pm.io.sequences.fasta import iter_fasta
from likebayes_pm.io.tables.columns import pick_column, refuse_stray_word
from likebayes_pm.io.tables.reading import numbered_table
from likebayes_pm.io.text import head, names_a_file, open_text, regular_file
from likebayes_pm.markov.chain_analysis import MAX_STATES
from likebayes_pm.markov.grouping import sequence_codes, sequence_columns

MISSING = -1

_MIN_SEQUENCE_LENGTH = 10
_MIN_WORD_LENGTH = 3  # in shorter labels, such as the genotypes AA and Aa, letter case has a meaning
_CHUNK = 2**20  # characters counted at a time
_SEPARATED = re.compile(r"\s*+[^\s,;](?:[\s,;]++[^\s,;])++[\s,;]*+")
_NO_SEPARATORS = str.maketrans("", "", " \t\r\n,;")


class Sequences(NamedTuple):
    """Several sequences end to end."""

    codes: NDArray
    """Positions in ``states`` as int32, or `MISSING`."""
    starts: NDArray
    states: list[Any]


def plain_label(value: Any) -> Any:
    """A state's label as an int if it spells one, so that 1, 1.0 and "1" agree; otherwise as text."""
    text = str(int(value) if isinstance(value, float | np.floating) and float(value).is_integer() else value)
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,14}", text) else text


def plain_labels(values: Iterable[Any]) -> list[Any]:
    """Labels as ints if all of them spell one, or else all as text."""
    labels = [plain_label(value) for value in values]
    return labels if all(isinstance(label, int) for label in labels) else list(map(str, labels))


def sorted_labels(values: Iterable[Any]) -> list[Any]:
    """Distinct labels in natural order (2 before 10, "1-5" before "6+"), all ints or all text."""

    def natural(label: Any) -> tuple[list[Any], str]:
        parts = re.split("([0-9]{1,15})", label)  # the numbers are at the odd places
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], label

    labels = plain_labels(set(map(plain_label, values)))
    return sorted(labels) if all(isinstance(label, int) for label in labels) else sorted(labels, key=natural)


def state_labels(states: Any, found: Iterable[Any]) -> list[Any]:
    """The user's ``states`` in their order, or else the labels found in the data."""
    if states is None:
        labels = sorted_labels(found)
        _refuse_respellings(labels)
    else:
        whole = isinstance(states, int | np.integer)
        labels = plain_labels(islice(range(states) if whole else states, MAX_STATES + 1))
    if not 2 <= len(labels) <= MAX_STATES:
        raise InputError(
            f"The states are {listing(labels)}, but a chain needs from 2 to {MAX_STATES} of them. "
            "List them all in states=, or group the values into classes."
        )
    return labels


def _refuse_respellings(labels: Sequence[Any]) -> None:
    """A slip such as "Dry" for "dry" would otherwise make a state of its own."""
    spellings: dict[str, Any] = {}
    for label in labels:
        word = unicodedata.normalize("NFKC", str(label)).casefold().rstrip(".")
        if len(word) >= _MIN_WORD_LENGTH and spellings.setdefault(word, label) != label:
            raise InputError(
                f"The states {spellings[word]!r} and {label!r} look like one, spelled in two ways. Spell it one "
                "way, or list all the states to keep them apart (states=, or symbols= for a hidden chain)."
            )


def read_sequences(
    sequences: Any, states: Any = None, *, column: Any = None, by: Any = None, missing: Collection[Any] = ()
) -> Sequences:
    """Read the ``sequences`` argument of `markov_chain`, which documents the forms."""
    if isinstance(states, Sized) and len(states) > MAX_STATES:
        raise InputError(
            f"{len(states):,} states are listed, and the limit is {MAX_STATES:,}. Group them into classes."
        )
    runs = [_without_separators(run, states) for run in _each_sequence(sequences, states, column, by)]
    starts = np.cumsum([0, *map(len, runs)])
    if not starts[-1]:
        raise InputError("sequences is empty. Give at least one symbol.")
    characters = all(isinstance(run, str) for run in runs)
    several = not np.isscalar(missing) or (characters and isinstance(missing, str))
    absent = {str(plain_label(symbol)) for symbol in (missing if several else [missing])}
    aliases: dict[str, str] = {}
    if characters:
        raw, found, counts = _characters("".join(runs))
        if _is_dna(found, counts, states):
            states = "ACGT" if states is None else states
            aliases = {symbol: symbol.upper().replace("U", "T") for symbol in found}
            absent |= set(UNKNOWN_BASES)
    else:
        raw, found = pd.factorize(pd.concat([pd.Series(_listed(run)) for run in runs if len(run)]))
    texts = [aliases.get(symbol, str(plain_label(symbol))) for symbol in found]
    if states is None and not characters:
        present = ["0" if text in absent else text for text in texts]
        refuse_stray_word(raw, present, "sequences", ", or list it among the states")
    labels = state_labels(states, [text for text in texts if text not in absent])
    index = {str(label): code for code, label in enumerate(labels)} | dict.fromkeys(absent, MISSING)
    if unknown := [i for i, text in enumerate(texts) if text not in index]:
        at = int(np.isin(raw, unknown).argmax())
        run = int(np.searchsorted(starts, at, "right"))
        raise InputError(
            f"Sequence {run} has {texts[raw[at]]!r} at position {at - starts[run - 1] + 1}, but the "
            f"states are {listing(labels, 20)}. Add it to states=, or to missing=."
        )
    codes = np.array([*(index[text] for text in texts), MISSING], np.int32)[raw]
    if codes.max() == MISSING:
        raise InputError("Every symbol of sequences is missing. Give at least one that is not.")
    return Sequences(codes, np.unique(starts)[:-1], labels)


def _without_separators(run: Any, states: Any) -> Any:
    """Text without the separators of "H, D, D" or of DNA in blocks, unless they are among the ``states``."""
    if not isinstance(run, str) or not (marks := {mark for mark in " \t\r\n,;" if mark in run}):
        return run
    if isinstance(states, Iterable) and marks <= set(states):
        return run
    packed = run.translate(_NO_SEPARATORS)
    if _SEPARATED.fullmatch(run) or (packed and _is_dna(*_characters(packed)[1:], states)):
        return packed
    return run


def _listed(run: Any) -> Any:
    return list(run) if isinstance(run, str) else run


def _characters(text: str) -> tuple[NDArray, list[str], NDArray]:
    """Like ``pd.factorize`` with counts, in a byte or two a character."""
    encoding, dtype = ("ascii", np.uint8) if text.isascii() else ("utf-32-le", np.uint32)
    points: NDArray = np.frombuffer(text.encode(encoding), dtype)
    size = int(points.max()) + 1
    counts = np.zeros(size, np.int64)
    for start in range(0, len(text), _CHUNK):
        counts += np.bincount(points[start : start + _CHUNK], minlength=size)
    present = np.flatnonzero(counts)
    ranks = np.maximum(np.cumsum(counts > 0) - 1, 0).astype(np.min_scalar_type(len(present)))
    return ranks[points], [chr(point) for point in present], counts[present]


def _is_dna(found: Sequence[str], counts: NDArray, states: Any) -> bool:
    if states is not None:
        return not isinstance(states, int | np.integer) and set(states) == set("ACGT")
    return dna_likeness(dict(zip(found, counts.tolist(), strict=True))) == DnaLikeness.SURELY


def _each_sequence(sequences: Any, states: Any, column: Any, by: Any) -> list[Any]:
    """Each sequence as a string of one-character symbols, or as a one-dimensional array of labels."""
    if names_a_file(sequences):
        with regular_file(sequences) as path:
            with open_text(path) as file:
                fasta = re.match(r"(\s*[;#].*\n)*+\s*>", head(file))
            if not fasta:
                return _table_sequences(path, column, by)
            if column is not None or by:
                raise InputError(
                    f"column= and by= are for a table, and {sequences} is FASTA. Leave them out."
                )
            return [sequence.upper() for _, sequence in iter_fasta(path)]
    if isinstance(sequences, pd.Series) and sequences.index.nlevels > 1:
        sequences, column = sequences.to_frame("symbol"), "symbol"
    if isinstance(sequences, pd.DataFrame) or column is not None or (by is not None and by is not False):
        return _table_sequences(sequences, column, by)
    if isinstance(sequences, Mapping):
        return [_one_sequence(sequence) for sequence in sequences.values()]
    if isinstance(sequences, str):
        return ["".join(sequences.splitlines())]
    if not isinstance(sequences, Iterable):
        raise InputError(f"sequences is {sequences!r}. Give a string, a list of symbols, several, or a file.")
    if _is_text(sequences) or (isinstance(sequences, pd.Series) and sequences.dtype != object):
        return [_one_sequence(sequences)]
    if hasattr(sequences, "__array__"):
        array = np.asarray(sequences)
        if array.ndim == 1 and array.dtype != object:
            return [array]
    items = list(sequences)
    if all(isinstance(item, str) for item in items):
        return items if _are_sequences(items, states) else [items]
    nested = any(isinstance(item, Iterable) and not isinstance(item, str) for item in items)
    return [_one_sequence(item) for item in items] if nested else [items]


def _is_text(sequence: Any) -> bool:
    """Whether this is a string, or Biopython's Seq or SeqRecord."""
    return isinstance(sequence, str) or hasattr(sequence, "reverse_complement")


def _one_sequence(sequence: Any) -> Any:
    if _is_text(sequence):
        return str(getattr(sequence, "seq", sequence))
    if (run := np.asarray(sequence, dtype=None if hasattr(sequence, "dtype") else object)).ndim != 1:
        raise InputError(
            f"One of the sequences has shape {run.shape}. Give a string or a flat list for each."
        )
    return run


def _are_sequences(items: list[str], states: Any) -> bool:
    """Whether a list of strings holds sequences such as "DDHHD", rather than labels such as "sun"."""
    distinct = set(items)
    if all(len(item) <= 1 for item in distinct):
        return False
    if isinstance(states, Iterable):
        return all(len(str(state)) == 1 for state in states)
    if len(distinct) == len(items):
        return True
    if all(re.fullmatch("[A-Z0-9]*|[acgtun]*", item) for item in distinct):
        raise InputError(
            f"sequences holds {listing(sorted(distinct), 3)}, which could be whole sequences or the states "
            "of one. Settle it by listing the states in states=."
        )
    return False


def _table_sequences(source: Any, column: Any, by: Any) -> list[Any]:
    table = numbered_table(source, "sequences", text=True)
    groups = sequence_columns(table, by, "by", used=list(table) if table.shape[1] == 1 else [column])
    others = [name for name in table.columns if name not in groups]
    if column is None and len(others) != 1:
        raise InputError(f"The table has the columns {listing(others, 20)}. Name the one to use in column=.")
    values = pick_column(table, others[0] if column is None else column, "column")
    if not groups:
        if values.is_unique and values.dropna().map(len).mean() >= _MIN_SEQUENCE_LENGTH:
            raise InputError(
                f"The table's entries, such as {values.dropna().iloc[0][:20]!r}, all differ, so they look "
                "like whole sequences. Give those as a FASTA file or a list; a table holds one symbol a row."
            )
        return [values]
    return [run for _, run in values.groupby(sequence_codes(table, groups)[0])]
