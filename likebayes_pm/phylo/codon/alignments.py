"""Reading an alignment of coding DNA as one of codons."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, counted, listing
from likebayes_pm.core.options import checked
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.io.sequences.alignment_files import as_alignment
from likebayes_pm.io.sequences.alphabets import AMBIGUITIES, STATES
from likebayes_pm.phylo.codon.genetic_codes import genetic_code

BASES = STATES["dna"]
BASES_OF = {base: base for base in BASES} | AMBIGUITIES["dna"] | {"-": BASES}
"""The bases that each letter of a codon allows."""

_MISSING = "---"
_MAX_SYMBOLS = 256  # each is stored in a byte
_USUAL_CODES = ("standard", "vertebrate_mitochondrial", "invertebrate_mitochondrial", "ciliate_nuclear")
_LETTER_OF = {frozenset(bases): letter for letter, bases in BASES_OF.items() if letter != "-"}


@checked
def codon_alignment(alignment: Any, code: str | int = "standard") -> Alignment:
    """An alignment of coding DNA as an `Alignment` whose sites are codons, and whose states are the sense codons.

    `codon_phylogeny` does this by itself; call it to check a file, or to give codons to `mixture_phylogeny`.
    A stop at the end of a sequence is dropped. An inner stop, a length that is no multiple of three, and a gap
    that shifts the frame are refused. A codon with gaps or IUPAC codes stands for every sense codon that fits.

    Parameters
    ----------
    alignment
        A path, or anything that `as_alignment` takes. Its first column is the first position of a codon.
    code
        One of NCBI's translation tables, by number or by name, such as ``"vertebrate_mitochondrial"``.

    Returns
    -------
    Alignment

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.codon_alignment({"a": "ATGAARTAA", "b": "ATG---TGA"}).sequences()
    {'a': 'ATGAAR', 'b': 'ATG---'}
    """
    return read_codons(alignment, tuple(genetic_code(code)))


def read_codons(alignment: Any, sense: Sequence[str]) -> Alignment:
    """`codon_alignment` for a code with these ``sense`` codons."""
    dna = as_alignment(alignment)
    if dna.alphabet == "codon":
        if dna.states != tuple(sense):
            raise InputError("The codons were read under another genetic code. Give the same code= to both.")
        return dna
    if dna.alphabet != "dna":
        raise InputError(
            f"The alignment is {dna.alphabet}, and a codon model needs DNA. Align the coding sequences by codon."
        )
    _check_frame(dna)
    letters = [_LETTER_OF[frozenset(np.array(dna.states)[allowed])] for allowed in dna.meanings]
    shape = (len(letters),) * 3
    numbers = np.ravel_multi_index(tuple(dna.codes[:, i::3] for i in range(3)), shape)
    seen, codes = np.unique(numbers, return_inverse=True)
    triplets = ["".join(letters[i] for i in np.unravel_index(number, shape)) for number in seen]
    stop = np.array([not any(_meaning(triplet, sense)) for triplet in triplets])[codes]
    known = np.array([triplet != "NNN" for triplet in triplets])[codes]
    _refuse_inner_stops(dna, stop, known)

    ambiguous = sorted({t for t in triplets if t != "NNN" and any(_meaning(t, sense))} - set(sense))
    symbols = (*sense, _MISSING, *ambiguous)
    if len(symbols) > _MAX_SYMBOLS:
        raise InputError(
            f"The alignment has {len(ambiguous)} different ambiguous codons, over the limit of "
            f"{_MAX_SYMBOLS - len(sense) - 1}. Write the rarest ambiguity codes as N."
        )
    table = np.array([symbols.index(t if t in symbols else _MISSING) for t in triplets], np.uint8)
    sites = stop.shape[1] - int(stop[:, -1].any() and np.all(stop[:, -1] | ~known[:, -1]))
    if not (known & ~stop).any():
        raise InputError("The alignment has only gaps and stops. Give at least one sense codon.")
    kept = _codon_numbers(dna)[:sites]
    return Alignment(
        taxa=dna.taxa,
        alphabet="codon",
        codes=table[codes[:, :sites]],
        symbols=symbols,
        meanings=np.array([_meaning(symbol, sense) for symbol in symbols]),
        excluded=tuple(np.setdiff1d(np.arange(kept[-1]), kept - 1).tolist()),
    )


def _codon_numbers(dna: Alignment) -> NDArray:
    return (dna.site_numbers[::3] + 2) // 3


def _meaning(triplet: str, sense: Sequence[str]) -> list[bool]:
    allowed = set(map("".join, itertools.product(*(BASES_OF[letter] for letter in triplet))))
    return [codon in allowed for codon in sense]


def _check_frame(dna: Alignment) -> None:
    numbers = dna.site_numbers
    for taxon, gaps in zip(dna.taxa, dna.codes == dna.symbols.index("-"), strict=True):
        starts, stops = np.flatnonzero(np.diff(gaps, prepend=False, append=False)).reshape(-1, 2).T
        # A gap at either end only marks a partial sequence.
        shifts = np.flatnonzero(((stops - starts) % 3 != 0) & (starts > 0) & (stops < dna.n_sites))
        if len(shifts):
            start, stop = starts[shifts[0]], stops[shifts[0]]
            raise InputError(
                f"Sequence {taxon!r} has a gap of {counted(stop - start, 'base')} at position {numbers[start]} "
                f"(codon {(numbers[start] + 2) // 3}), which shifts its reading frame. Align by codon, so that "
                "gaps come in threes. If those bases are only unknown, write them as N."
            )
    if extra := dna.n_sites % 3:
        raise InputError(
            f"Sequence {dna.taxa[0]!r} and the others have {dna.n_sites} bases, which is no multiple of three: "
            f"the last codon, from position {numbers[-extra]}, is incomplete. Trim the alignment to whole codons."
        )
    position = np.full(dna.n_sites, -1)
    for place in range(3):
        position[dna.codon_positions().get(f"position{place + 1}", [])] = place
    expected = np.arange(dna.n_sites) % 3
    follows = numbers == numbers[::3].repeat(3) + expected
    if len(wrong := np.flatnonzero((position != expected) | ~follows)):
        raise InputError(
            f"The file's excluded sites or codon positions break the reading frame at position "
            f"{numbers[wrong[0]]}. Keep whole codons only, from a first position."
        )


def _refuse_inner_stops(dna: Alignment, stop: NDArray, known: NDArray) -> None:
    """``stop`` and ``known`` are taxon by codon. A stop is final if nothing known follows it."""
    followed = known[:, ::-1].cumsum(axis=1)[:, ::-1] > 1
    if not len(inner := np.argwhere(stop & followed)):
        return
    (row, site), rows = inner[0], list(dna.sequences().values())
    stops = {rows[r][3 * s : 3 * s + 3] for r, s in inner}
    fitting = [code for code in _USUAL_CODES if stops <= genetic_code(code).keys()]
    in_all = f" The alignment has {len(inner)} inner stops in all." if len(inner) > 1 else ""
    other_code = (
        f"code= ({listing(sorted(stops))} would be no stop under {listing(fitting)})" if fitting else "code="
    )
    raise InputError(
        f"Sequence {dna.taxa[row]!r} has the stop codon {rows[row][3 * site : 3 * site + 3]} at codon "
        f"{_codon_numbers(dna)[site]} (position {dna.site_numbers[3 * site]}).{in_all} Check the reading frame and "
        f"{other_code}. If the stop is an error of sequencing, write it as NNN."
    )
