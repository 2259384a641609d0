"""Alphabets, and users' sequences as arrays of residue codes."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.profile.paths import PAD
from likebayes_pm.core.errors import InputError, choose
from likebayes_pm.core.kernels import kernel
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.io.sequences.alphabets import AMBIGUITIES, STATES, DnaLikeness, dna_likeness, letter_counts
from likebayes_pm.io.sequences.fasta import iter_fasta
from likebayes_pm.io.text import is_pipe, regular_file

type AlphabetName = Literal["auto", "dna", "rna", "protein", "DNA", "RNA"]

_NOT_RESIDUES = str.maketrans("", "", "-.~! \t\r\n")
_BACKGROUND_RESIDUES = 40  # the weight of the alphabet's background in an estimate of composition
_LONGEST_MEAN_STOP_RUN = 2
_ROWS_COMPARED, _LONGEST_ROW = 1000, 100_000  # how far ahead to look for signs of an alignment
_FILE_NAME = re.compile(r"[/\\]|\.(gz|FA|FASTA|TXT)$|^[^.]+\.[a-z][a-z0-9]{1,5}$")


@dataclass(frozen=True, eq=False)
class Alphabet:
    """The residues, coded from 0, followed by the symbols that stand for one of several residues."""

    name: str
    residues: str
    ambiguous: Mapping[str, str]
    synonyms: Mapping[str, str]
    background: NDArray

    @cached_property
    def symbols(self) -> str:
        return self.residues + "".join(self.ambiguous)

    @cached_property
    def members(self) -> NDArray:
        """(code, residue): 1 where the symbol may be that residue."""
        sets = [*self.residues, *self.ambiguous.values()]
        return np.array([[float(residue in members) for residue in self.residues] for members in sets])

    @cached_property
    def _codes(self) -> bytes:
        table = bytearray([PAD] * 256)
        for symbol in [*self.symbols, *self.synonyms]:
            code = self.symbols.index(self.synonyms.get(symbol, symbol))
            table[ord(symbol)] = table[ord(symbol.lower())] = code
        return bytes(table)

    def encode(self, sequence: str, name: str) -> NDArray:
        """The uint8 codes of a sequence without gaps, in either letter case."""
        codes = bytearray(sequence.encode("ascii", "backslashreplace").translate(self._codes))
        if (position := codes.find(PAD)) >= 0:
            raise InputError(
                f"Sequence {name!r} has {sequence[position]!r} at residue {position + 1}, which is not a "
                f"{self.name} symbol ({self.symbols}). Correct it, or check that this is {self.name}."
            )
        return np.frombuffer(codes, np.uint8)

    def counts(self, codes: NDArray) -> NDArray:
        """How often each residue occurs. Ambiguous symbols and padding are left out."""
        return _count_codes(codes)[: len(self.residues)]

    def composition(self, counts: NDArray) -> NDArray:
        """Residue frequencies from their counts. A short sequence stays near the background."""
        return (counts + _BACKGROUND_RESIDUES * self.background) / (counts.sum() + _BACKGROUND_RESIDUES)

    def composition_of(self, sequences: Iterable[str]) -> NDArray:
        """The `composition` of sequences taken together."""
        codes = "".join(sequences).encode("ascii", "replace").translate(self._codes)
        return self.composition(self.counts(np.frombuffer(bytearray(codes), np.uint8)))

    def decode(self, codes: NDArray) -> str:
        return "".join(self.symbols[code] for code in codes if code != PAD)


@kernel
def _count_codes(codes: NDArray) -> NDArray:
    """As ``np.bincount``, which would first copy a chromosome to 8 bytes a residue."""
    counts = np.zeros(256, np.int64)
    for code in codes:
        counts[code] += 1
    return counts


def _alphabet(name: str, synonyms: Mapping[str, str], background: NDArray) -> Alphabet:
    """Residues go in alphabetical order, as in HMMER, and the symbol that may be any of them goes last."""
    ambiguous = sorted(AMBIGUITIES[name.lower()].items(), key=lambda item: (len(item[1]), item[0]))
    return Alphabet(name, "".join(sorted(STATES[name.lower()])), dict(ambiguous), synonyms, background)


# The composition of Swiss-Prot 50.8. HMMER scores against it, and its files do not record it.
_SWISS_PROT = np.fromstring(
    "0.0787945 0.0151600 0.0535222 0.0668298 0.0397062 0.0695071 0.0229198 0.0590092 0.0594422 0.0963728 "
    "0.0237718 0.0414386 0.0482904 0.0395639 0.0540978 0.0683364 0.0540687 0.0673417 0.0114135 0.0304133",
    sep=" ",
)
PROTEIN = _alphabet("protein", {"U": "C", "O": "K", "*": "X", "?": "X"}, _SWISS_PROT / _SWISS_PROT.sum())
DNA = _alphabet("DNA", {"U": "T", "X": "N", "?": "N"}, np.full(4, 0.25))


def find_alphabet(name: str, sequences: Iterable[str] = ()) -> Alphabet:
    """The alphabet called ``name``. For "auto", DNA is mostly A, C, G, T, U and N."""
    name = choose("alphabet", str(name).lower(), ("auto", "dna", "rna", "protein"))
    if name != "auto":
        return PROTEIN if name == "protein" else DNA
    start = "".join(sequence[:10_000] for sequence in islice(sequences, 1000)).translate(_NOT_RESIDUES)
    return DNA if dna_likeness(letter_counts(start)) >= DnaLikeness.PROBABLY else PROTEIN


def check_kind(sequences: Sequence[str], alphabet: Alphabet) -> None:
    """Refuse DNA where protein is needed. It would pass as protein, since A, C, G and T are amino acids."""
    start = "".join(sequence[:1000] for sequence in sequences[:20])
    if alphabet is PROTEIN and len(start) >= 60 and dna_likeness(letter_counts(start)) == DnaLikeness.SURELY:
        raise InputError("The sequences are DNA, but the profile or model is for protein. Translate them.")


def _spelling(sequence: Any, name: str) -> str:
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
    return text.count(".") > _LONGEST_MEAN_STOP_RUN * len(re.findall(r"\.+", text))


def ungapped(records: Iterator[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Drop gaps and a final stop.

    A dot is a gap in an alignment and in DNA. In any other protein it is a stop, as gffread and UCSC write
    them, and keeps its place as ``*``. A sequence is of an alignment if it looks aligned, or if all have one
    length and another does.
    """
    first: list[tuple[str, str]] = []
    for record in islice(records, _ROWS_COMPARED):
        first.append(record)
        if len(record[1]) != len(first[0][1]) or len(record[1]) > _LONGEST_ROW:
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
        yield name, residues.translate(_NOT_RESIDUES).removesuffix("*")


def is_path(source: Any) -> bool:
    """Whether ``source`` names a file rather than spells a sequence."""
    if not isinstance(source, str):
        return isinstance(source, os.PathLike)
    return len(source) < 1024 and (
        bool(_FILE_NAME.search(source)) or os.path.isfile(source) or is_pipe(source)
    )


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
    return ungapped(iter_spellings(source))


def iter_spellings(source: Any) -> Iterator[tuple[str, str]]:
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
    return ((str(name), _spelling(sequence, str(name))) for name, sequence in items)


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


def padded(rows: Sequence[NDArray], width: int) -> NDArray:
    """Rows of codes as one array, each cut at ``width`` or filled out with `PAD`."""
    array = np.full((len(rows), width), PAD, np.uint8)
    for target, row in zip(array, rows, strict=True):
        target[: len(row)] = row[:width]
    return array
