"""PLINK 1 binary filesets, counted straight from their packed bits."""

import codecs
import math
from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.text import open_bytes, read_text
from likebayes_pm.io.variants import SITES, Calls, Chunk, chunk_length, kinds_of_call
from likebayes_pm.io.variants_kernels import WORDS, count_bed, split_bim

_MAGIC = b"\x6c\x1b\x01"
_BUFFER_BYTES = 2**18  # small enough to stay in the processor's cache between reading and counting
_BIM_BYTES = 2**20
_LONGEST_LINE = 2**26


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
        self.length = self.path.stat().st_size // self._stride

    def chunks(self, group: NDArray, groups: int) -> Iterator[Chunk]:
        step = max(1, _BUFFER_BYTES // self._stride)
        buffer = np.zeros(step * self._stride + 8 * WORDS, np.uint8)
        layout = cache(lambda run: _masks(group // run, groups // run))

        def calls(file: IO[bytes], variants: int, run: int) -> list[Calls]:
            counts, (masks, spans) = (
                np.zeros((kinds_of_call(2), variants, groups // run), np.int64),
                layout(run),
            )
            for start in range(0, variants, step):
                stop = min(start + step, variants)
                wanted = (stop - start) * self._stride
                if file.readinto(buffer[:wanted]) < wanted:  # type: ignore[attr-defined]
                    raise self._mismatch("fewer")
                count_bed(buffer, self._stride, masks, spans, counts, start, stop)
            return [Calls(np.arange(variants), 2, np.moveaxis(counts, 0, -1))]

        with open_bytes(self.path) as file:
            file.read(3)
            for sites in self._sites(4 * chunk_length(groups)):
                yield Chunk(sites, partial(calls, file, len(sites)))
            if file.read(1):
                raise self._mismatch("more")

    def _mismatch(self, amount: str) -> InputError:
        return InputError(
            f"{self.path} holds {amount} genotypes than the variants of {self._bim.name} and the "
            f"{len(self.samples):,} samples of {self._fam.name} call for. Use the three files of one fileset."
        )

    def _sites(self, length: int) -> Iterator[pa.RecordBatch]:
        done = 0
        with open_bytes(self._bim) as file:
            while block := file.read(_BIM_BYTES) + file.readline(_LONGEST_LINE):
                sites = self._parse(block.removeprefix(codecs.BOM_UTF8), done)
                done += len(sites)
                pieces = math.ceil(len(sites) / length)
                for start, stop in pairwise(np.linspace(0, len(sites), pieces + 1).astype(int)):
                    yield sites.slice(start, stop - start)

    def _parse(self, block: bytes, done: int) -> pa.RecordBatch:
        rows, bad, positions, offsets, text = split_bim(np.frombuffer(block + b"\n", np.uint8))
        if bad >= 0:
            line = block[bad : bad + 100].splitlines()[0].decode(errors="replace")
            raise InputError(
                f"Variant {done + rows + 1:,} of {self._bim} reads {line!r}. "
                "Give PLINK's six fields for each variant, with a whole number as the fourth."
            )
        chrom, name, alt, ref = (
            pa.LargeStringArray.from_buffers(
                rows, pa.py_buffer(ends[: rows + 1].tobytes()), pa.py_buffer(own[: ends[rows]].tobytes())
            )
            for ends, own in zip(offsets, text, strict=True)
        )
        sites = pa.record_batch([chrom, positions[:rows].copy(), name, ref, alt], schema=SITES)
        try:
            sites.validate(full=not block.isascii())
        except pa.ArrowInvalid:
            raise InputError(f"{self._bim} is not UTF-8 text. Save it with that encoding.") from None
        return sites


def _masks(group: NDArray, groups: int) -> tuple[NDArray, NDArray]:
    """The arguments of `count_bed` that describe the groups."""
    samples = np.flatnonzero(group >= 0)
    masks = np.zeros((groups, len(group) // 32 + 1 + WORDS), np.int64)
    np.bitwise_or.at(masks, (group[samples], samples // 32), 1 << 2 * (samples % 32))
    used = masks != 0
    ends = (used * np.arange(1, used.shape[1] + 1)).max(axis=1)
    return masks, np.column_stack([used.argmax(axis=1), ends, np.bincount(group[samples], minlength=groups)])
