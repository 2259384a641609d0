"""MAF files: blocks of a genome alignment, laid end to end along the reference."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.alignments import Alignment, check_size, encode
from likebayes_pm.io.text import FilePath, open_text

LONGEST_FILL = 10_000
_COMPLEMENT = bytes.maketrans(b"ACGTUMRYKVHDB", b"TGCAAKYRMBDHV")


class _Row(NamedTuple):
    chrom: str
    start: int
    """On the plus strand, from 0."""
    minus: bool
    text: bytes


def read_maf(path: FilePath, *, reference: str | None = None, chrom: str | None = None) -> Alignment:
    """Read a MAF file as one alignment along a chromosome of the species ``reference``.

    A row named ``hg38.chr1`` belongs to the taxon ``hg38``. The reference, by default the first species in
    the file, comes first, and ``positions`` holds its coordinates. A species that a block lacks is missing
    there; of several rows for one species the first counts; where blocks overlap, the earlier one does.
    A stretch of the reference between blocks becomes columns of missing data, at most 10,000 of them.
    """
    blocks = []
    for block in _blocks(path):
        reference = reference or next(iter(block))
        if reference in block:
            blocks.append(block)
    if not blocks or reference is None:
        raise InputError(
            f"{path} has no block{f' with the species {reference!r}' if reference else ''}. Check it."
        )
    chroms = list(dict.fromkeys(block[reference].chrom for block in blocks))
    if chrom not in chroms and (chrom is not None or len(chroms) > 1):
        raise InputError(
            f"{path} covers {listing(chroms)} of {reference}. Pick one with chrom=… (or --chrom)."
        )
    chrom = chrom or chroms[0]
    blocks = sorted((b for b in blocks if b[reference].chrom == chrom), key=lambda b: b[reference].start)
    taxa = list(dict.fromkeys([reference, *(taxon for block in blocks for taxon in block)]))
    pieces: dict[str, list[bytes]] = {taxon: [] for taxon in taxa}
    positions, covered, sites = [], blocks[0][reference].start, 0
    for block in blocks:
        texts = {taxon: row.text.upper() for taxon, row in block.items()}
        if block[reference].minus:
            texts = {taxon: text.translate(_COMPLEMENT)[::-1] for taxon, text in texts.items()}
        start, bases = block[reference].start, np.frombuffer(texts[reference], np.uint8) != ord("-")
        places = start + np.cumsum(bases) - 1
        skip = int(np.searchsorted(places, covered)) if start < covered else 0
        fill = min(max(start - covered, 0), LONGEST_FILL)
        sites += fill + len(bases) - skip
        check_size(len(taxa), sites, path)
        positions += [covered + np.arange(fill), np.where(bases, places, -1)[skip:]]
        for taxon in taxa:
            pieces[taxon] += [b"?" * fill, (texts.get(taxon) or b"?" * len(bases))[skip:]]
        covered = max(covered, int(places[-1]) + 1)
    alignment = encode({taxon: b"".join(pieces.pop(taxon)).decode() for taxon in taxa}, "dna", path)
    return replace(alignment, chrom=chrom, positions=np.concatenate(positions))


def _blocks(path: FilePath) -> Iterator[dict[str, _Row]]:
    block: dict[str, _Row] = {}
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            kind, *fields = line.split() or [""]
            if kind == "a" and block:
                yield block
                block = {}
            if kind != "s":
                continue
            numbers = [
                field for field in (*fields[1:3], *fields[4:5]) if field.isdecimal() and len(field) < 16
            ]
            if (
                len(fields) != 6
                or len(numbers) != 3
                or fields[3] not in ("+", "-")
                or not fields[5].isascii()
            ):
                raise InputError(
                    f"Line {number} of {path} starts {line[:50].strip()!r}. "
                    "An 's' line needs a name, start, size, strand, source size and text."
                )
            (start, size, total), text = map(int, numbers), fields[5].encode()
            if block and len(text) != len(next(iter(block.values())).text):
                raise InputError(
                    f"Line {number} of {path} differs in length from the rest of its block. Mend it."
                )
            taxon, _, chrom = fields[0].partition(".")
            minus = fields[3] == "-"
            block.setdefault(
                taxon, _Row(chrom or taxon, total - start - size if minus else start, minus, text)
            )
    if block:
        yield block
