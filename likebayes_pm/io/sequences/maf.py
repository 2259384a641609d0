"""MAF files: blocks of a genome alignment, laid end to end along the reference."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import IO, NamedTuple

import numpy as np

from likebayes_pm.core.errors import InputError, counted, listing, warn
from likebayes_pm.core.options import checked
from likebayes_pm.io.sequences.alignment import Alignment, check_size, encode
from likebayes_pm.io.text import FilePath, open_text

MAX_FILLED_COLUMNS = 10_000
_COMPLEMENT = bytes.maketrans(b"ACGTUMRYKVHDB", b"TGCAAKYRMBDHV")

# The ways in which a row's name joins a genome and a chromosome. The first that fits is taken.
_GENOME_AND_CHROM = (
    re.compile(r"([^#]+#[^#]+)#(.+)"),  # a pangenome's HG002#1#chr1
    re.compile(r"([^|]+?)(?<!\.gi)\|(.+)"),  # UCSC's bar, for a genome with dots in its name
    re.compile(r"(GC[AF]_\d+\.\d+)(?:\.(.+))?"),  # an assembly's accession
    re.compile(r"(?i)(.+?)\.((?:chr|scaffold|contig).*)"),
    re.compile(r"(?i)([^.]+\.(?:\d{1,3}|h(?:ap)?\d|[mp]at(?:ernal)?))\.(.+)"),  # a version or haplotype
    re.compile(r"([A-Z]\.[a-z]{3,})\.(.+)"),  # D.simulans
    re.compile(r"([^.]*)(?:\.(.*))?"),
)


class _Row(NamedTuple):
    chrom: str
    start: int
    """On the plus strand, from 0."""
    minus: bool
    text: bytes


@checked
def read_maf(path: FilePath, *, reference: str | None = None, chrom: str | None = None) -> Alignment:
    """Read a MAF file as one alignment along a chromosome of the species ``reference``.

    A row named ``hg38.chr1`` belongs to the taxon ``hg38``, and ``HG002.1.chr1`` to ``HG002.1``. Where a
    genome's name has other dots, write ``genome|chromosome``. The reference, by default the first species in
    the file, comes first, and ``positions`` holds its coordinates. A species that a block lacks is missing
    there. A part of the reference between blocks becomes columns of missing data, at most 10,000 of them.

    A warning tells what is left out: all but the first row of a species in a block, blocks without the
    reference, and the later of two blocks where they overlap.
    """
    with open_text(path) as file:
        return parse_maf(file, path, reference, chrom)


def parse_maf(file: IO[str], path: FilePath, reference: str | None, chrom: str | None) -> Alignment:
    """`read_maf` on a file that is open."""
    blocks, unplaced, overlapping = [], 0, 0
    repeats: Counter[str] = Counter()
    for block in _blocks(file, path, repeats):
        reference = reference or next(iter(block))
        if reference in block:
            blocks.append(block)
        else:
            unplaced += 1
    if not blocks or reference is None:
        wanted = f" with the species {reference!r}" if reference else ""
        raise InputError(f"{path} has no block{wanted}. Check it.")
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
        # Columns that an earlier block covers are skipped, and a gap before this block is filled with '?'.
        skip = int(np.searchsorted(places, covered)) if start < covered else 0
        overlapping += skip
        fill = min(max(start - covered, 0), MAX_FILLED_COLUMNS)
        sites += fill + len(bases) - skip
        check_size(len(taxa), sites, path)
        positions += [covered + np.arange(fill), np.where(bases, places, -1)[skip:]]
        for taxon in taxa:
            pieces[taxon] += [b"?" * fill, (texts.get(taxon) or b"?" * len(bases))[skip:]]
        covered = max(covered, int(places[-1]) + 1)
    alignment = encode({taxon: b"".join(pieces.pop(taxon)).decode() for taxon in taxa}, "dna", path)
    left_out = []
    if repeats:
        left_out.append(
            f"{counted(repeats.total(), 'row')} of a species that its block already has ({listing(repeats, 3)}; "
            "if these are other genomes, name the rows 'genome|chromosome')"
        )
    if unplaced:
        left_out.append(f"{counted(unplaced, 'block')} without the reference {reference!r}")
    if overlapping:
        left_out.append(f"{counted(overlapping, 'column')} where a block overlaps an earlier one")
    if left_out:
        warn(f"Left out of {path}: {'; '.join(left_out)}.")
    return replace(alignment, chrom=chrom, positions=np.concatenate(positions))


@lru_cache(maxsize=2**12)
def _genome_and_chrom(name: str) -> tuple[str, str]:
    genome, chrom = next(filter(None, (form.fullmatch(name) for form in _GENOME_AND_CHROM))).groups()
    return genome, chrom or genome


def _blocks(file: IO[str], path: FilePath, repeats: Counter[str]) -> Iterator[dict[str, _Row]]:
    """Each block's first row of each species. The names of the other rows are counted in ``repeats``."""
    block: dict[str, _Row] = {}
    for number, line in enumerate(file, 1):
        kind, *fields = line.split() or ["#"]
        if kind == "a" and block:
            yield block
            block = {}
        elif kind == "s":
            taxon, row = _row(fields, f"Line {number} of {path}")
            if block and len(row.text) != len(next(iter(block.values())).text):
                raise InputError(
                    f"Line {number} of {path} differs in length from the rest of its block. Mend it."
                )
            if block.setdefault(taxon, row) is not row:
                repeats[fields[0]] += 1
        elif not (kind[0] == "#" or (len(kind) == 1 and kind.islower()) or kind in ("track", "browser")):
            raise InputError(
                f"Line {number} of {path} starts {line[:50].strip()!r}. A line of a MAF file starts with "
                "'a', 's' or another small letter, or is a comment after '#'."
            )
    if block:
        yield block


def _row(fields: list[str], place: str) -> tuple[str, _Row]:
    numbers = [field for field in (*fields[1:3], *fields[4:5]) if field.isdecimal() and len(field) < 16]
    if len(fields) != 6 or len(numbers) != 3 or fields[3] not in ("+", "-") or not fields[5].isascii():
        raise InputError(
            f"{place} starts {' '.join(['s', *fields])[:50]!r}. "
            "An 's' line needs a name, start, size, strand, source size and text."
        )
    start, size, total = map(int, numbers)
    text, minus = fields[5].encode(), fields[3] == "-"
    # Only a place on the minus strand is found from the two sizes.
    if minus and (bases := len(text) - text.count(b"-")) != size:
        raise InputError(f"{place} gives the size {size}, but has {counted(bases, 'base')}. Correct either.")
    if minus and start + size > total:
        raise InputError(f"{place} ends at {start + size}, past its source size {total}. Correct either.")
    taxon, chrom = _genome_and_chrom(fields[0])
    return taxon, _Row(chrom, total - start - size if minus else start, minus, text)
