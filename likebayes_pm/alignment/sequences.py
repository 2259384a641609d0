"""Reading unaligned sequences, and pairs of them, in the forms that users give."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from likebayes_pm.alignment.alphabets import NOT_RESIDUES, PROTEIN, find_alphabet
from likebayes_pm.core.errors import InputError
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.io.sequences.fasta import iter_fasta
from likebayes_pm.io.text import names_a_file, regular_file

type StringPair = tuple[str, str]
_MAX_MEAN_STOP_RUN = 2
_ROWS_COMPARED, _MAX_ROW_LENGTH = 1000, 100_000  # how far ahead to look for signs of an alignment


def _as_text(sequence: Any, name: str) -> str:
    """The symbols of a string, or of a Biopython ``Seq`` or ``SeqRecord``."""
    sequence = getattr(sequence, "seq", sequence)
    if not isinstance(sequence, str) and not hasattr(sequence, "reverse_complement"):
        raise InputError(f"Sequence {name!r} is a {type(sequence).__name__}. Give its letters as a string.")
    text = str(sequence)
    if "." in text and len(text) < 1024 and os.path.isfile(text):
        raise InputError(f"Sequence {name!r} is the file name {text!r}. Read that file with read_fasta.")
    return text


def _looks_aligned(text: str) -> bool:
    """Whether a row has gap symbols, insertions in lower case, or dots in longer runs than stops make."""
    if "-" in text or "~" in text or not (text.isupper() or text.islower()):
        return True
    return text.count(".") > _MAX_MEAN_STOP_RUN * len(re.findall(r"\.+", text))


def ungapped(records: Iterator[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Drop gaps and a final stop.

    A dot is a gap in an alignment and in DNA. In any other protein it is a stop, as gffread and UCSC write
    them, and keeps its place as ``*``. A sequence is of an alignment if it looks aligned, or if all have one
    length and another does.
    """
    first: list[tuple[str, str]] = []
    for record in islice(records, _ROWS_COMPARED):
        first.append(record)
        if len(record[1]) != len(first[0][1]) or len(record[1]) > _MAX_ROW_LENGTH:
            break
    rows = [text for _, text in first]
    aligned = (
        len(rows) > 1
        and len(rows[0]) == len(rows[-1])
        and any("." in row for row in rows)
        and any(map(_looks_aligned, rows))
    )
    for name, text in chain(first, records):
        stops = (
            "." in text and not (aligned or _looks_aligned(text)) and find_alphabet("auto", [text]) is PROTEIN
        )
        residues = text.replace(".", "*") if stops else text
        yield name, residues.translate(NOT_RESIDUES).removesuffix("*")


def is_path(source: Any) -> bool:
    """Whether ``source`` names a file rather than spells a sequence, in which a dot is a gap or a stop."""
    return names_a_file(source, dots_are_symbols=True)


@contextmanager
def rereadable(source: Any) -> Iterator[Any]:
    """``source`` in a form that can be read twice, even if it is a pipe or an iterator."""
    if is_path(source):
        with regular_file(source) as path:
            yield path
    else:
        yield list(source) if isinstance(source, Iterator) else source


def iter_sequences(source: Any) -> Iterator[tuple[str, str]]:
    """Names and ungapped residues from a FASTA path, a mapping, one sequence, or an iterable of them."""
    return ungapped(iter_raw_sequences(source))


def iter_raw_sequences(source: Any) -> Iterator[tuple[str, str]]:
    """`iter_sequences`, with each sequence as it is written."""
    items: Iterable[tuple[Any, Any]]
    if is_path(source):
        items = iter_fasta(source)
    elif isinstance(source, Alignment):
        items = source.sequences().items()
    elif hasattr(source, "items"):
        items = source.items()
    elif isinstance(source, str) or hasattr(source, "reverse_complement"):
        items = [(getattr(source, "id", "sequence1"), source)]
    elif isinstance(source, Iterable):
        items = ((getattr(item, "id", f"sequence{i}"), item) for i, item in enumerate(source, start=1))
    else:
        raise InputError(
            f"Expected sequences, but got a {type(source).__name__}. Give the path of a FASTA file, "
            "a mapping from names to sequences, or a list of sequences."
        )
    return ((str(name), _as_text(sequence, str(name))) for name, sequence in items)


def as_sequences(source: Any, *, allow_empty: bool = False) -> dict[str, str]:
    """`iter_sequences` as a dictionary, which needs at least one sequence and distinct names."""
    sequences: dict[str, str] = {}
    for name, sequence in iter_sequences(source):
        if name in sequences:
            raise InputError(f"Two sequences are named {name!r}. Give each its own name.")
        if not (sequence or allow_empty):
            raise InputError(f"Sequence {name!r} has no residues. Remove it.")
        sequences[name] = sequence
    if not sequences:
        raise InputError("No sequences were given. Give at least one.")
    return sequences


def two_sequences(x: Any, y: Any = None) -> tuple[StringPair, StringPair]:
    """The names and residues of two sequences, given apart or together."""
    found = []
    sources, wanted = ({"x": x}, 2) if y is None else ({"x": x, "y": y}, 1)
    for label, source in sources.items():
        records = list(iter_raw_sequences(source))
        if len(records) != wanted:
            raise InputError(
                f"{source if is_path(source) else label} holds {len(records)} sequence(s), not {wanted}. "
                "Give x and y with one sequence each, or x alone with both."
            )
        found += records
    found = list(ungapped(iter(found)))
    names = [
        label if name in ("sequence1", "sequence2") else name
        for label, (name, _) in zip("xy", found, strict=True)
    ]
    for name, (_, sequence) in zip(names, found, strict=True):
        if not sequence:
            raise InputError(f"Sequence {name!r} has no residues. Give at least one.")
    if names[0] == names[1]:
        names[1] += "_2"
    return (names[0], names[1]), (found[0][1], found[1][1])


def as_pairs(pairs: Any, y: Any = None) -> dict[str, StringPair]:
    """Labelled pairs, from pairs of sequences or from sequences taken two at a time. Some may be empty."""
    if y is not None:
        names, sequences = two_sequences(pairs, y)
        return {" and ".join(names): sequences}
    if not is_path(pairs) and not isinstance(pairs, str) and isinstance(pairs, Iterable):
        pairs = pairs if hasattr(pairs, "items") else list(pairs)
        items = list(pairs.items() if hasattr(pairs, "items") else enumerate(pairs, start=1))
        if any(isinstance(pair, tuple | list) for _, pair in items):
            return {str(label): _one_pair(pair, label) for label, pair in items}
    records = list(as_sequences(pairs, allow_empty=True).items())
    if len(records) % 2:
        raise InputError(
            f"There are {len(records)} sequences, which cannot be taken two at a time. "
            "Give an even number, or a list of (x, y) pairs."
        )
    return {f"{a} and {b}": (x, y) for (a, x), (b, y) in zip(records[::2], records[1::2], strict=True)}


def _one_pair(pair: Any, label: Any) -> StringPair:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"Pair {label!r} is not two sequences. Give each pair as (x, y).")
    (_, x), (_, y) = iter_sequences(pair)
    return x, y
