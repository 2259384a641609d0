"""VCF, gzipped VCF and BCF, streamed through cyvcf2."""

import os
import re
import shutil
import struct
import tempfile
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, counted, require
from likebayes_pm.io.genotypes.locus import MAX_ALLELES
from likebayes_pm.io.text import head, open_bytes
from likebayes_pm.io.variants.chunks import SITES, Calls, Chunk, chunk_length, kinds_of_call
from likebayes_pm.io.variants.kernels import count_calls, store_likelihoods

VCF_STARTS = (b"##fileformat=VCF", b"BCF\x02")
_ANY_OTHER_ALLELE = frozenset({"<*>", "<NON_REF>", "<X>"})
_GZIP_START = b"\x1f\x8b"
_BGZF_START = re.compile(rb"\x1f\x8b\x08\x04.{8}BC", re.DOTALL)
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_TAIL_BYTES = 2**14
_BLOCK_BYTES = 2**18  # stays in the processor's cache
_FIXED_FIELDS = 9
_TO_PHRED = {"PL": 1.0, "GL": -10.0}  # the fields of genotype likelihoods, the preferred one first
_LIKELIHOODS_A_CHUNK = 2**22
_BCF_GT_KEY = re.compile(rb"##FORMAT=<ID=GT,.*\bIDX=(\d+)>")
_BCF_INTEGER_BYTES = {1: 1, 2: 2, 3: 4}  # by the code of the type


class VcfFile:
    pedigree: pd.DataFrame | None = None
    length = 0

    def __init__(self, path: Path, likelihoods: bool = False) -> None:
        self.path = path
        self._incomplete_likelihoods, self._records_with_likelihoods = 0, 0
        self._failed_filters, self._records_with_calls = 0, 0
        self._cyvcf2 = require("cyvcf2", extra="variants", purpose="Reading a VCF")
        with open_bytes(path) as file:
            start = file.read(16)
        if not start.startswith(VCF_STARTS):
            raise InputError(
                f"{path} starts with {start!r}, and a VCF must start with ##fileformat=VCF. Remove whatever "
                "stands before that line, a byte-order mark included."
            )
        with self._for_htslib() as readable:
            try:
                self._records = self._cyvcf2.VCF(readable, lazy=True)
                self.samples, self._contigs = self._records.samples, set(self._records.seqnames)
                self._declares_gt = self._records.contains("GT")
            except Exception as error:  # cyvcf2 raises the base class
                raise InputError(
                    f"The header of {path} cannot be read ({error}). It must end in a tab-separated #CHROM "
                    "line with distinct sample names in UTF-8."
                ) from None
        if not self.samples:
            raise InputError(f"{path} lists sites but no samples. Give a file with genotypes.")
        self._likelihood_fields = self._find_likelihood_fields() if likelihoods else []
        self.has_likelihoods = bool(self._likelihood_fields)

    def _find_likelihood_fields(self) -> list[str]:
        """Those that the header declares, or that the first record has; htslib would read the latter as text."""
        with closing(self._numbered_lines()) as lines:
            first = next(lines, (0, b""))[1].split(b"\t", _FIXED_FIELDS)[_FIXED_FIELDS - 1 : _FIXED_FIELDS]
        headers = (line.info() for line in self._records.header_iter())
        types = {own["ID"]: own.get("Type") for own in headers if own["HeaderType"] == "FORMAT"}
        for name in _TO_PHRED:
            if name not in types and name.encode() in b"".join(first).split(b":"):
                types[name] = "Float"
                self._records.add_format_to_header(
                    {"ID": name, "Number": "G", "Type": "Float", "Description": ""}
                )
            if types.get(name, "Float") not in ("Integer", "Float"):
                raise InputError(
                    f"The header of {self.path} gives {name} the type {types[name]}. Make it Float, or test the "
                    "calls alone with likelihoods=False (--no-likelihoods)."
                )
        return [name for name in _TO_PHRED if name in types]

    @contextmanager
    def _for_htslib(self) -> Iterator[str]:
        """The file, checked for a cut that htslib would pass over; or a plain copy if it is not gzip."""
        with self.path.open("rb") as file:
            start = file.read(16)
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            tail = file.read()
        if _BGZF_START.match(start) and not tail.endswith(_BGZF_END):
            raise InputError(
                f"{self.path} is cut short: it lacks the block that ends every bgzip file. Copy or download "
                "it again. If you know it to be whole, unzip it."
            )
        if start.startswith(b"##") and _ends_within_a_call(tail):
            raise InputError(
                f"{self.path} seems cut short within its last call. Copy it again; or if it is whole, end its "
                "last line with a line break."
            )
        if start.startswith(b"BCF"):
            _refuse_damaged_calls(self.path)
        if start.startswith((_GZIP_START, *VCF_STARTS)):
            yield str(self.path.resolve())
            return
        with tempfile.NamedTemporaryFile(prefix="likebayes-") as copy, open_bytes(self.path) as unpacked:
            shutil.copyfileobj(unpacked, copy)
            copy.flush()
            yield copy.name  # once opened, it outlives its name

    def notes(self) -> list[str]:
        notes = []
        if self._failed_filters:
            notes.append(
                f"Tested {counted(self._failed_filters, 'variant')} that failed FILTER, as PLINK does."
            )
        if self._incomplete_likelihoods:
            calls = counted(self._incomplete_likelihoods, "call")
            notes.append(f"Took {calls} as certain, for want of one likelihood for each genotype.")
        return notes

    def chunks(self, group: NDArray, groups: int) -> Iterator[Chunk]:
        self._last, self._taken, self._lines = "the header", 0, self._numbered_lines()
        self._latest: tuple[int, bytes | None] = (0, None)
        checks, checked = _lines_without_surplus(self.path, len(self.samples)), 0.0
        try:
            while (chunk := self._chunk(group, groups)) is not None:
                while checked < self._taken:
                    checked += next(checks, np.inf)
                yield chunk
            if self._last != "the header" and not (
                self._records_with_calls or self._records_with_likelihoods
            ):
                raise InputError(
                    f"No record of {self.path} has a GT field. Call genotypes, or scan with its PL or GL field."
                )
        except UnicodeDecodeError:
            raise InputError(f"{self.path} is not UTF-8 text. Save it with that encoding.") from None
        finally:
            self._records.close()
            self._lines.close()
            checks.close()

    def _chunk(self, group: NDArray, groups: int) -> Chunk | None:
        length, samples = chunk_length(groups), len(self.samples)
        if self.has_likelihoods:
            length = min(length, max(_LIKELIHOODS_A_CHUNK // (3 * samples), 1))
        of_biallelic = np.empty((length if self.has_likelihoods else 0, 3, samples), np.float32)
        of_multiallelic: dict[int, list[NDArray]] = defaultdict(list)
        biallelic = np.zeros((length, groups, kinds_of_call(2)), np.int64)
        multiallelic: dict[int, dict[int, NDArray]] = defaultdict(dict)
        sites: list[tuple] = []
        room = biallelic.size  # for the counts of multiallelic variants, which end a chunk early
        plain: list[int] = []
        likelihoods_room = _LIKELIHOODS_A_CHUNK
        while (
            len(sites) < length
            and room > 0
            and likelihoods_room > 0
            and (record := self._next(sites)) is not None
        ):
            alt, row = record.ALT, len(sites)
            if len(alt) >= MAX_ALLELES:
                raise InputError(
                    f"{self._place(record)} has {len(alt) + 1} alleles, over the limit of {MAX_ALLELES}. "
                    "Remove it."
                )
            calls = self._calls(record, sites)  # before asking for a REF that it may lack, which would crash
            alleles = len(alt) + 1
            if alt and alt[-1] in _ANY_OTHER_ALLELE and calls[:, :-1].max() < len(alt):
                alleles -= 1  # a placeholder, which nobody has
            counts, place = biallelic, row
            if alleles > 2:
                counts = multiallelic[alleles][row] = np.zeros((1, groups, kinds_of_call(alleles)), np.int64)
                place, room = 0, room - counts.size
            if not count_calls(calls, group, max(alleles, 2), counts, place):
                raise InputError(
                    f"{self._place(record)} has a call of an allele that ALT does not list. Correct it."
                )
            if self.has_likelihoods and alleles > 2:
                of_multiallelic[alleles].append(np.empty((alleles * (alleles + 1) // 2, samples), np.float32))
                self._store_likelihoods(record, len(alt) + 1, calls, of_multiallelic[alleles][-1])
                likelihoods_room -= of_multiallelic[alleles][-1].size
            elif self.has_likelihoods:
                self._store_likelihoods(record, len(alt) + 1, calls, of_biallelic[len(plain)])
            if alleles <= 2:
                plain.append(row)
            self._failed_filters += record.FILTER is not None
            position = record.start + 1  # its POS has only 32 bits
            sites.append((record.CHROM, position, record.ID or ".", record.REF, ",".join(alt) or "."))
        if not sites:
            return None
        self._last = "{}:{}".format(*sites[-1])
        found = [
            Calls(np.array(list(rows)), k, np.concatenate(list(rows.values())))
            for k, rows in multiallelic.items()
        ]
        found.insert(0, Calls(np.array(plain, np.int64), 2, biallelic[plain]))
        if self.has_likelihoods:
            stored = [of_biallelic[: len(plain)], *map(np.stack, of_multiallelic.values())]
            found = [calls._replace(likelihoods=own) for calls, own in zip(found, stored, strict=True)]
        table = pa.record_batch(list(zip(*sites, strict=True)), schema=SITES)
        return Chunk(table, lambda merged: [_merge_groups(own, merged) for own in found])

    def _store_likelihoods(self, record: Any, alleles: int, calls: NDArray, stored: NDArray) -> None:
        for name in self._likelihood_fields if alleles > 1 else ():
            if (values := record.format(name)) is not None:
                listed = alleles * (alleles + 1) // 2
                self._incomplete_likelihoods += store_likelihoods(
                    values, _TO_PHRED[name], listed, calls, stored
                )
                self._records_with_likelihoods += 1
                return
        stored[:] = 0

    def _next(self, sites: list[tuple]) -> Any:
        """The next record, or None after the last. htslib fails on an empty line, or makes a hollow record."""
        while True:
            self._taken += 1
            try:
                record = next(self._records, None)
                if record is None or record.CHROM in self._contigs:
                    return record
                if record.CHROM:
                    self._parse_again()
                    self._contigs.add(record.CHROM)
                    return record
            except Exception:  # cyvcf2 raises the base class, and htslib has printed the cause
                pass
            line = self._line()
            if line is None or line.strip():
                raise self._malformed(sites)

    def _parse_again(self) -> None:
        """Raise if the latest record, the first of a contig that the header lacks, is malformed.

        cyvcf2 takes any failure there for the missing contig alone, and crashes on the half-read record.
        """
        if (line := self._line()) is None:
            return
        first, *others = self._header
        with tempfile.NamedTemporaryFile(prefix="likebayes-") as file:
            file.writelines([first, b"##contig=<ID=any>\n", *others, b"any\t", line.partition(b"\t")[2]])
            file.flush()
            with closing(self._cyvcf2.VCF(file.name)) as records:
                next(records)

    def _line(self) -> bytes | None:
        """The text of the latest record; None in a BCF, or past the end."""
        while self._latest[0] < self._taken:
            self._latest = next(self._lines, (self._taken, None))
        return self._latest[1]

    def _numbered_lines(self) -> Generator[tuple[int, bytes], None, None]:
        """The lines after the header of a text file, which are read only to look at a doubtful one."""
        with open_bytes(self.path) as file:
            if head(file).startswith(b"BCF"):
                return
            self._header: list[bytes] = []
            for line in file:
                self._header.append(line)
                if line.startswith(b"#CHROM"):
                    break
            yield from enumerate(file, 1)

    def _malformed(self, sites: list[tuple]) -> InputError:
        last = "{}:{}".format(*sites[-1]) if sites else self._last
        return InputError(
            f"The line after {last} in {self.path} is not a record with tabs between its fields and a call for "
            "each sample, or the file is cut short there. Correct or delete that line, or copy the file again."
        )

    def _calls(self, record: Any, sites: list[tuple]) -> NDArray:
        """Each sample's alleles and then its phase; all missing if the record has no GT."""
        # The text decides up to the first line with calls: cyvcf2 crashes if asked for a GT that is not yet
        # declared.
        if self._records_with_calls or self._line_has_calls(sites) or self._declares_gt:
            try:
                calls = record.genotype.array()
            except Exception:  # cyvcf2 raises the base class for a record without GT
                if self._line_has_calls(sites):
                    raise InputError(
                        f"{self._place(record)} has a GT field that cannot be read. Correct it."
                    ) from None
            else:
                self._records_with_calls += 1
                return calls
        return self._no_calls

    @cached_property
    def _no_calls(self) -> NDArray:
        return np.full((len(self.samples), 3), -1, np.int16)

    def _line_has_calls(self, sites: list[tuple]) -> bool:
        if (line := self._line()) is None:
            return False
        if line.rstrip().count(b"\t") != _FIXED_FIELDS + len(self.samples) - 1:
            raise self._malformed(sites)
        return b"GT" in line.split(b"\t", _FIXED_FIELDS)[_FIXED_FIELDS - 1].split(b":")

    def _place(self, record: Any) -> str:
        return f"The variant at {record.CHROM}:{record.start + 1} in {self.path}"


def _lines_without_surplus(path: Path, samples: int) -> Generator[int, None, None]:
    """Refuse calls for which the header names no sample, since htslib passes over them.

    Yields the number of lines in each block that is checked. The tabs of a block are counted together; a record
    with too few, which could hide another's surplus, is refused by htslib.
    """
    tabs = _FIXED_FIELDS + samples - 1
    with open_bytes(path) as file:
        if head(file).startswith(b"BCF"):
            return
        next((line for line in file if line.startswith(b"#CHROM")), None)
        while block := file.read(_BLOCK_BYTES) + file.readline():
            codes = np.frombuffer(block, np.uint8)
            lengths = np.diff(np.flatnonzero(codes == ord("\n")), prepend=-1)
            if np.count_nonzero(codes == ord("\t")) != tabs * np.count_nonzero(lengths > tabs):
                for line in block.split(b"\n"):
                    if (surplus := line.rstrip().count(b"\t") - tabs) > 0:
                        place = b":".join(line.split(b"\t", 2)[:2]).decode()
                        raise InputError(
                            f"The variant at {place} in {path} has {samples + surplus} calls, but the header "
                            f"names {counted(samples, 'sample')}. Correct that line or the header."
                        )
            yield len(lengths)


def _refuse_damaged_calls(path: Path) -> None:
    """Check that GT holds integers in each record of an uncompressed BCF, which has no checksum.

    Asking for a GT of another type, or of no length, ends the process. GT is a record's first FORMAT field.
    """
    with path.open("rb") as file:
        header = file.read(int.from_bytes(file.read(9)[5:], "little"))
        declared, record = _BCF_GT_KEY.search(header), 0
        while declared and len(lengths := file.read(8)) == 8:
            site, samples = struct.unpack("<II", lengths)
            end, record = file.seek(site, os.SEEK_CUR) + samples, record + 1
            field = file.read(6).ljust(6, b"\0")
            file.seek(end)
            width = _BCF_INTEGER_BYTES.get(field[0] & 0xF, 0)
            key = int.from_bytes(field[1 : 1 + width], "little")
            ploidy, kind = divmod(field[1 + width], 16)
            if key == int(declared[1]) and (kind not in _BCF_INTEGER_BYTES or not ploidy):
                raise InputError(f"Record {record} of {path} has a damaged GT field. Copy the file again.")


def _ends_within_a_call(tail: bytes) -> bool:
    """Whether the last line is not ended, and its last call has fewer parts than the calls before it."""
    fields = tail.rpartition(b"\n")[2].split(b"\t")[_FIXED_FIELDS:]
    parts = [len(re.findall(rb"[^/|:]+", field)) for field in fields]
    return len(parts) > 1 and parts[-1] < min(parts[:-1])


def _merge_groups(calls: Calls, merged: int) -> Calls:
    """Count each ``merged`` successive groups as one."""
    total = calls.counts[:, ::merged]
    for offset in range(1, merged):
        total = total + calls.counts[:, offset::merged]
    return calls._replace(counts=total)
