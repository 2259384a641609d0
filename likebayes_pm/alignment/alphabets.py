"""The DNA and protein alphabets, and sequences as arrays of residue codes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, choose
from likebayes_pm.core.kernels import kernel
from likebayes_pm.io.sequences.alphabets import AMBIGUITIES, STATES, DnaLikeness, dna_likeness, letter_counts

PAD = 255
"""What fills a row of an array after its sequence or path has ended."""

NOT_RESIDUES = str.maketrans("", "", "-.~! \t\r\n")
"""For `str.translate`: drops gap symbols and white space."""

_SAMPLED_SEQUENCES, _SAMPLED_RESIDUES = 1000, 10_000  # how much is read to guess the alphabet
_MIN_TELLING_RESIDUES = 60  # a shorter peptide could consist of A, C, G and T by chance
_BACKGROUND_RESIDUES = 40  # the weight of the alphabet's background in an estimate of composition
type AlphabetName = Literal["auto", "dna", "rna", "protein", "DNA", "RNA"]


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
    def shares(self) -> NDArray:
        """(code, residue): the probability of each residue given the symbol, under the background."""
        shares = self.members * self.background
        return shares / shares.sum(axis=1, keepdims=True)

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
    sampled = islice(sequences, _SAMPLED_SEQUENCES)
    start = "".join(sequence[:_SAMPLED_RESIDUES] for sequence in sampled).translate(NOT_RESIDUES)
    return DNA if dna_likeness(letter_counts(start)) >= DnaLikeness.PROBABLY else PROTEIN


def refuse_dna_as_protein(sequences: Sequence[str], alphabet: Alphabet) -> None:
    """Refuse DNA where protein is needed. It would pass as protein, since A, C, G and T are amino acids."""
    start = "".join(sequence[:1000] for sequence in sequences[:20])
    if (
        alphabet is PROTEIN
        and len(start) >= _MIN_TELLING_RESIDUES
        and dna_likeness(letter_counts(start)) == DnaLikeness.SURELY
    ):
        raise InputError("The sequences are DNA, but the profile or model is for protein. Translate them.")


def padded(rows: Sequence[NDArray], width: int) -> NDArray:
    """Rows of codes as one array, each cut at ``width`` or filled out with `PAD`."""
    array = np.full((len(rows), width), PAD, np.uint8)
    for target, row in zip(array, rows, strict=True):
        target[: len(row)] = row[:width]
    return array
