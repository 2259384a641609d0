"""VCF, gzipped VCF and BCF, streamed through cyvcf2."""

from collections import defaultdict
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, require
from likebayes_pm.io.genotypes import MOST_ALLELES
from likebayes_pm.io.text import open_bytes
from likebayes_pm.io.variants import SITES, Calls, Chunk, chunk_length, kinds_of_call
from likebayes_pm.io.variants_kernels import count_calls


class VcfFile:
    male: NDArray | None = None
    length = 0

    def __init__(self, path: Path) -> None:
        self.path = path
        cyvcf2 = require("cyvcf2", extra="variants", purpose="Reading a VCF")
        with open_bytes(path) as file:
            start = file.read(16)
        if not start.startswith((b"##fileformat=VCF", b"BCF")):
            raise InputError(
                f"{path} starts with {start!r}, and a VCF must start with ##fileformat=VCF. Remove whatever "
                "stands before that line, a byte-order mark included."
            )
        try:
            self._records = cyvcf2.VCF(str(path.resolve()), lazy=True)
        except Exception as error:  # cyvcf2 raises the base class
            raise InputError(
                f"The header of {path} cannot be read ({error}). It must end in a tab-separated #CHROM line "
                "with distinct sample names."
            ) from None
        self.samples = self._records.samples
        if not self.samples:
            raise InputError(f"{path} lists sites but no samples. Give a file with genotypes.")

    def chunks(self, group: NDArray, groups: int) -> Iterator[Chunk]:
        self._last, self._taken, self._lines = "the header", 0, self._numbered_lines()
        try:
            while (chunk := self._chunk(group, groups)) is not None:
                yield chunk
        finally:
            self._records.close()
            self._lines.close()

    def _chunk(self, group: NDArray, groups: int) -> Chunk | None:
        length = chunk_length(groups)
        two = np.zeros((length, groups, kinds_of_call(2)), np.int64)
        many: dict[int, dict[int, NDArray]] = defaultdict(dict)
        sites: list[tuple] = []
        room = two.size
        while len(sites) < length and room > 0 and (record := self._next(sites)) is not None:
            alt, row = record.ALT, len(sites)
            if len(alt) >= MOST_ALLELES:
                raise InputError(
                    f"{self._place(record)} has {len(alt) + 1} alleles, over the limit of {MOST_ALLELES}. "
                    "Remove it."
                )
            counts = two
            if len(alt) > 1:
                counts = many[len(alt) + 1][row] = np.zeros(
                    (1, groups, kinds_of_call(len(alt) + 1)), np.int64
                )
                room -= counts.size
            if not self._count(record, len(alt) + 1, group, counts, row if counts is two else 0):
                raise self._malformed(sites)  # before asking for a REF that it may lack, which would crash
            sites.append((record.CHROM, record.POS, record.ID or ".", record.REF, ",".join(alt) or "."))
        if not sites:
            return None
        self._last = "{}:{}".format(*sites[-1])
        calls = [
            Calls(np.array(list(rows)), k, np.concatenate(list(rows.values()))) for k, rows in many.items()
        ]
        plain = np.setdiff1d(np.arange(len(sites)), [row for rows in many.values() for row in rows])
        calls.insert(0, Calls(plain, 2, two[plain]))
        table = pa.record_batch(list(zip(*sites, strict=True)), schema=SITES)
        return Chunk(table, lambda run: [_merged(own, run) for own in calls])

    def _next(self, sites: list[tuple]) -> Any:
        """The next record, or None after the last. htslib fails on an empty line, or makes a hollow record."""
        while True:
            self._taken += 1
            try:
                record = next(self._records, None)
                if record is None or record.CHROM:
                    return record
            except Exception:  # cyvcf2 raises the base class, and htslib has printed the cause
                pass
            line = next((line for number, line in self._lines if number == self._taken), b"?")
            if line.strip():
                raise self._malformed(sites)

    def _numbered_lines(self) -> Generator[tuple[int, bytes], None, None]:
        """The lines after the header of a text file, which are read only to look at one that failed."""
        with open_bytes(self.path) as file:
            if file.read(3) != b"BCF":
                any(line.startswith(b"#CHROM") for line in file)
                yield from enumerate(file, 1)

    def _malformed(self, sites: list[tuple]) -> InputError:
        last = "{}:{}".format(*sites[-1]) if sites else self._last
        return InputError(
            f"The line after {last} in {self.path} is not a record with tabs between its fields and a call for "
            "each sample, or the file is cut short there. Correct or delete that line, or copy the file again."
        )

    def _count(self, record: Any, alleles: int, group: NDArray, counts: NDArray, row: int) -> bool:
        """False if the line ends before its samples."""
        try:
            calls = record.genotype.array()
        except Exception:  # cyvcf2 raises the base class for a record without GT
            if "GT" in record.FORMAT:
                raise InputError(
                    f"{self._place(record)} has a GT field that cannot be read. Correct it."
                ) from None
            counts[row, :, -2] = np.bincount(group[group >= 0], minlength=counts.shape[1])
            return str(record).count("\t") > 8
        if not count_calls(calls, group, max(alleles, 2), counts, row):
            raise InputError(
                f"{self._place(record)} has a call of an allele that ALT does not list. Correct it."
            )
        return True

    def _place(self, record: Any) -> str:
        return f"The variant at {record.CHROM}:{record.POS} in {self.path}"


def _merged(calls: Calls, run: int) -> Calls:
    counts = calls.counts
    return calls._replace(counts=sum((counts[:, i::run] for i in range(1, run)), counts[:, ::run]))
