"""The letters of DNA and proteins, and telling which of the two some sequences are."""

from collections import Counter
from collections.abc import Mapping
from enum import IntEnum

STATES = {"dna": "ACGT", "protein": "ARNDCQEGHILKMFPSTWYV"}
AMBIGUITIES = {
    "dna": {"N": "ACGT", "R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC"}
    | {"B": "CGT", "D": "AGT", "H": "ACT", "V": "ACG"},
    "protein": {"X": STATES["protein"], "B": "DN", "Z": "EQ", "J": "IL"},
}
BLANKS = "X-.~?*"
"""Masks, gaps and stops, which DNA and proteins have alike."""
UNKNOWN_BASES = "".join(AMBIGUITIES["dna"]) + BLANKS
DNA_SYMBOLS = "ACGTU" + UNKNOWN_BASES

_NEARLY_ALL, _MAJORITY = 0.9, 0.75  # shares of the letters that are bases or N


class DnaLikeness(IntEnum):
    """How much some letters look like DNA or RNA. Every base and nearly every code is an amino acid too."""

    NO = 0
    POSSIBLY = 1
    """All are IUPAC codes, as in a peptide such as RGD or in the variable sites of heterozygotes."""
    PROBABLY = 2
    """Also, three quarters are bases or N; or nine tenths are, whatever the rest."""
    SURELY = 3
    """All are IUPAC codes, nine tenths are bases or N, and at least three different bases occur."""


def dna_likeness(counts: Mapping[str, int]) -> DnaLikeness:
    """Judge symbols, in either letter case, by how often each occurs."""
    letters = Counter[str]()
    for symbol, count in counts.items():
        if symbol.upper() not in BLANKS:
            letters[symbol.upper().replace("U", "T")] += count
    share = sum(letters[base] for base in "ACGTN") / max(letters.total(), 1)
    if not set(letters) <= set(DNA_SYMBOLS):
        return DnaLikeness.PROBABLY if share >= _NEARLY_ALL else DnaLikeness.NO
    if share >= _NEARLY_ALL and len(letters.keys() & set("ACGT")) >= 3:
        return DnaLikeness.SURELY
    return DnaLikeness.PROBABLY if share >= _MAJORITY else DnaLikeness.POSSIBLY


def letter_counts(text: str) -> dict[str, int]:
    return {letter: text.count(letter) for letter in set(text)}
