"""PLINK 1 binary filesets, counted straight from their packed bits."""

import codecs
import math
import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from likebayes_pm._backend.intrinsics import WORDS
from likebayes_pm.core.errors import InputError, counted
from likebayes_pm.io.text import is_pipe, open_bytes
from likebayes_pm.io.variants.chunks import SITES, Calls, Chunk, chunk_length, kinds_of_call
from likebayes_pm.io.variants.kernels import count_bed, split_bim
from likebayes_pm.io.variants.pedigree import read_fam

SUFFIXES = (".bed", ".bim", ".fam")
_MAGIC = b"\x6c\x1b\x01"
_BUFFER_BYTES = 2**18  # small enough to stay in the processor's cache between reading and counting
_BIM_BYTES = 2**20
_MAX_LINE_BYTES = 2**26
_FIRST_VARIANT = re.compile(rb"(?:^|[\r\n])[ \t]*([^#\s][^\r\n]*)")
_PVAR_HEADER = re.compile(rb"#CHROM\s+POS")


class BedFile:
    """As in PLINK 2, the second allele of the bim file is the reference."""

    has_likelihoods = False

    def __init__(self, path: Path) -> None:
        prefix = path.with_suffix("") if path.suffix in SUFFIXES else path
        self.path, self._bim, self._fam = (Path(f"{prefix}{suffix}") for suffix in SUFFIXES)
        if not is_pipe(self.path):
            with open_bytes(self.path) as file:
                self._read_magic(file)
        pedigree = read_fam(self._fam)
        self.pedigree: pd.DataFrame | None = pedigree
        self.samples = pedigree["IID"].tolist()
        self._stride = (len(pedigree) + 3) // 4  # the bytes of one variant, at two bits a sample
        self.length = self.path.stat().st_size // self._stride
        self._excluded = 0

    def _read_magic(self, file: IO[bytes]) -> None:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise InputError(
                f"{self.path} is not a variant-major PLINK bed file. Write one with plink2 --make-bed."
            )

    def notes(self) -> list[str]:
        if not self._excluded:
            return []
        return [f"Left out {counted(self._excluded, 'variant')} with a negative position, as PLINK does."]

    def chunks(self, group: NDArray, groups: int) -> Iterator[Chunk]:
        step = max(1, _BUFFER_BYTES // self._stride)
        buffer = np.zeros(step * self._stride + 8 * WORDS, np.uint8)
        layout = cache(lambda merged: _masks(group // merged, groups // merged))

        def calls(file: IO[bytes], kept: NDArray, merged: int) -> list[Calls]:
            variants = len(kept)
            counts = np.zeros((kinds_of_call(2), variants, groups // merged), np.int64)
            masks, spans = layout(merged)
            for start in range(0, variants, step):
                stop = min(start + step, variants)
                wanted = (stop - start) * self._stride
                if file.readinto(buffer[:wanted]) < wanted:  # type: ignore[attr-defined]
                    raise self._mismatch("fewer")
                count_bed(buffer, self._stride, masks, spans, counts, start, stop)
            counts = counts if kept.all() else counts[:, kept]
            return [Calls(np.arange(counts.shape[1]), 2, np.moveaxis(counts, 0, -1))]

        with open_bytes(self.path) as file:
            self._read_magic(file)
            for sites in self._sites(4 * chunk_length(groups)):
                kept = sites["pos"].to_numpy() >= 0
                self._excluded += len(kept) - int(np.count_nonzero(kept))
                if kept.any():
                    yield Chunk(sites if kept.all() else sites.filter(kept), partial(calls, file, kept))
                else:
                    calls(file, kept, groups)  # to move past them
            if file.read(1):
                raise self._mismatch("more")

    def _mismatch(self, amount: str) -> InputError:
        return InputError(
            f"{self.path} holds {amount} genotypes than the variants of {self._bim.name} and the "
            f"{len(self.samples):,} samples of {self._fam.name} call for. Use the three files of one fileset."
        )

    def _sites(self, length: int) -> Iterator[pa.RecordBatch]:
        done, has_centimorgans = 0, True
        with open_bytes(self._bim) as file:
            while block := file.read(_BIM_BYTES) + file.readline(_MAX_LINE_BYTES):
                block = block.removeprefix(codecs.BOM_UTF8)
                if not done and (first := _FIRST_VARIANT.search(block)):
                    if _PVAR_HEADER.search(block, 0, first.start()):
                        raise InputError(
                            f"{self._bim} has the columns of a pvar file. Write a bim file with plink2 --make-bed."
                        )
                    has_centimorgans = len(first[1].split()) != 5
                sites = self._parse(block, done, has_centimorgans)
                done += len(sites)
                pieces = math.ceil(len(sites) / length)
                for start, stop in pairwise(np.linspace(0, len(sites), pieces + 1).astype(int)):
                    yield sites.slice(start, stop - start)

    def _parse(self, block: bytes, done: int, has_centimorgans: bool) -> pa.RecordBatch:
        rows, bad, positions, offsets, text = split_bim(
            np.frombuffer(block + b"\n", np.uint8), has_centimorgans
        )
        if bad >= 0:
            line = block[bad : bad + 100].splitlines()[0].decode(errors="replace")
            raise InputError(
                f"Variant {done + rows + 1:,} of {self._bim} reads {line!r}. "
                "Give PLINK's six fields for each variant, with a whole number as the fourth; or leave out "
                "the third, the genetic distance, on every line."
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
