"""PLINK 1 binary filesets, counted straight from their packed bits."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.text import open_bytes, read_text
from likebayes_pm.io.variants import Calls, Chunk, chunk_length, kinds_of_call
from likebayes_pm.io.variants_kernels import count_bed

_MAGIC = b"\x6c\x1b\x01"
_BUFFER_BYTES = 2**18  # small enough to stay in the processor's cache between reading and counting
_BIM_BYTES = 2**19
_LONGEST_LINE = 2**26
_BIM_COLUMNS = ["chrom", "id", "centimorgans", "pos", "alt", "ref"]
_SITE_TYPES = {"chrom": pa.large_string(), "pos": pa.int64()} | dict.fromkeys(
    ["id", "ref", "alt"], pa.large_string()
)


def read_fam(path: Path) -> list[list[str]]:
    """Each sample's family, name, father, mother, sex and phenotype."""
    rows = [(n, line.split()) for n, line in enumerate(read_text(path).splitlines(), 1) if line.strip()]
    for number, fields in rows or [(1, [])]:
        if len(fields) < 6:
            raise InputError(
                f"Line {number} of {path} has {len(fields)} fields. Give PLINK's six for each sample."
            )
    return [fields for _, fields in rows]


class BedFile:
    """As in PLINK 2, the second allele of the bim file is the reference."""

    def __init__(self, path: Path) -> None:
        prefix = path.with_suffix("") if path.suffix in {".bed", ".bim", ".fam"} else path
        self.path, self._bim, self._fam = (Path(f"{prefix}.{kind}") for kind in ("bed", "bim", "fam"))
        with open_bytes(self.path) as file:
            if file.read(3) != _MAGIC:
                raise InputError(
                    f"{self.path} is not a variant-major PLINK bed file. Write one with plink2 --make-bed."
                )
        rows = read_fam(self._fam)
        self.samples = [row[1] for row in rows]
        self.male: NDArray | None = np.array([row[4] == "1" for row in rows])
        self._stride = (len(rows) + 3) // 4

    def chunks(self, group: NDArray, groups: int) -> Iterator[Chunk]:
        masks, spans = _masks(group, groups)
        step = max(1, _BUFFER_BYTES // self._stride)
        buffer = np.zeros(step * self._stride + 8, np.uint8)
        with open_bytes(self.path) as file:
            file.read(3)
            for sites in self._sites(chunk_length(groups)):
                counts = np.zeros((len(sites), groups, kinds_of_call(2)), np.int64)
                for start in range(0, len(sites), step):
                    part = counts[start : start + step]
                    self._fill(file, buffer[: len(part) * self._stride])
                    count_bed(buffer, self._stride, masks, spans, part)
                yield Chunk(sites, [Calls(np.arange(len(sites)), 2, counts)])
            if file.read(1):
                raise self._mismatch("more")

    def _fill(self, file: IO[bytes], buffer: NDArray) -> None:
        if file.readinto(buffer) < len(buffer):  # type: ignore[attr-defined]
            raise self._mismatch("fewer")

    def _mismatch(self, amount: str) -> InputError:
        return InputError(
            f"{self.path} holds {amount} genotypes than the variants of {self._bim.name} and the "
            f"{len(self.samples):,} samples of {self._fam.name} call for. Use the three files of one fileset."
        )

    def _sites(self, length: int) -> Iterator[pd.DataFrame]:
        with open_bytes(self._bim) as file:
            while block := file.read(_BIM_BYTES) + file.readline(_LONGEST_LINE):
                table = self._parse(block)
                for start in range(0, len(table), length):
                    yield table.slice(start, length).to_pandas(use_threads=False)

    def _parse(self, block: bytes) -> pa.Table:
        try:
            return csv.read_csv(
                pa.BufferReader(block),
                csv.ReadOptions(column_names=_BIM_COLUMNS, use_threads=False, block_size=len(block) + 1),
                csv.ParseOptions(delimiter="\t" if b"\t" in block else " ", quote_char=False),
                csv.ConvertOptions(
                    column_types=_SITE_TYPES, include_columns=list(_SITE_TYPES), null_values=[]
                ),
            )
        except pa.ArrowInvalid as error:
            cause = re.sub(r"Row #\d+: ", "", str(error))[:200]  # it counts from the start of the block
            raise InputError(
                f"{self._bim} cannot be read ({cause}). "
                "Give PLINK's six fields for each variant, with one tab or one space between them."
            ) from None


def _masks(group: NDArray, groups: int) -> tuple[NDArray, NDArray]:
    """The arguments of `count_bed` that describe the groups."""
    samples = np.flatnonzero(group >= 0)
    masks = np.zeros((groups, (len(group) + 31) // 32), np.int64)
    np.bitwise_or.at(masks, (group[samples], samples // 32), 1 << 2 * (samples % 32))
    used = masks != 0
    sizes = np.bincount(group[samples], minlength=groups)
    return masks, np.column_stack([used.argmax(axis=1), used.shape[1] - used[:, ::-1].argmax(axis=1), sizes])
