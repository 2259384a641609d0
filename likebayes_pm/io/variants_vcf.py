"""VCF, gzipped VCF and BCF, streamed through cyvcf2."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, require
from likebayes_pm.io.genotypes import MOST_ALLELES
from likebayes_pm.io.text import open_bytes
from likebayes_pm.io.variants import Calls, Chunk, chunk_length, kinds_of_call
from likebayes_pm.io.variants_kernels import count_calls


class VcfFile:
    male: NDArray | None = None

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
        self._last = "the header"
        try:
            while (chunk := self._chunk(group, groups)) is not None:
                yield chunk
        finally:
            self._records.close()

    def _chunk(self, group: NDArray, groups: int) -> Chunk | None:
        length = chunk_length(groups)
        two = np.zeros((length, groups, kinds_of_call(2)), np.int64)
        many: dict[int, dict[int, NDArray]] = defaultdict(dict)
        sites: list[tuple] = []
        room = two.size
        while len(sites) < length and room > 0 and (record := self._next(sites)) is not None:
            alt, row = record.ALT, len(sites)
            sites.append((record.CHROM, record.POS, record.ID or ".", record.REF, ",".join(alt) or "."))
            if len(alt) < 2:
                self._count(record, len(alt) + 1, group, two, row)
                continue
            if len(alt) >= MOST_ALLELES:
                raise InputError(
                    f"{self._place(record)} has {len(alt) + 1} alleles, over the limit of {MOST_ALLELES}. "
                    "Remove it."
                )
            counts = many[len(alt) + 1][row] = np.zeros((1, groups, kinds_of_call(len(alt) + 1)), np.int64)
            self._count(record, len(alt) + 1, group, counts, 0)
            room -= counts.size
        if not sites:
            return None
        self._last = "{}:{}".format(*sites[-1])
        calls = [
            Calls(np.array(list(rows)), k, np.concatenate(list(rows.values()))) for k, rows in many.items()
        ]
        plain = np.setdiff1d(np.arange(len(sites)), [row for rows in many.values() for row in rows])
        frame = pd.DataFrame(sites, columns=["chrom", "pos", "id", "ref", "alt"])
        return Chunk(frame, [Calls(plain, 2, two[plain]), *calls])

    def _next(self, sites: list[tuple]) -> Any:
        try:
            return next(self._records, None)
        except Exception:  # cyvcf2 raises the base class, and htslib has printed the cause
            last = "{}:{}".format(*sites[-1]) if sites else self._last
            raise InputError(
                f"The record after {last} in {self.path} is malformed, or the file is cut short there. "
                "Correct that line, or copy the file again."
            ) from None

    def _count(self, record: Any, alleles: int, group: NDArray, counts: NDArray, row: int) -> None:
        try:
            calls = record.genotype.array()
        except Exception:  # cyvcf2 raises the base class for a record without GT
            if "GT" in record.FORMAT:
                raise InputError(
                    f"{self._place(record)} has a GT field that cannot be read. Correct it."
                ) from None
            counts[row, :, -2] = np.bincount(group[group >= 0], minlength=counts.shape[1])
            return
        if not count_calls(calls, group, max(alleles, 2), counts, row):
            raise InputError(
                f"{self._place(record)} has a call of an allele that ALT does not list. Correct it."
            )

    def _place(self, record: Any) -> str:
        return f"The variant at {record.CHROM}:{record.POS} in {self.path}"
