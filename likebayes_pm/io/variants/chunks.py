"""What the readers of variant files return: counts of calls, a chunk of variants at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

SITES = pa.schema(
    {"chrom": pa.large_string(), "pos": pa.int64()} | dict.fromkeys(["id", "ref", "alt"], pa.large_string())
)
_ROWS_A_CHUNK = 2**15


class Calls(NamedTuple):
    """The variants of a chunk that have the same number of alleles."""

    rows: NDArray
    alleles: int
    counts: NDArray
    """Variant, group, kind of call: each diploid genotype (00, 01, ..., 11, ...), each allele called as a
    haploid, each allele in a half call, missing, and polyploid."""
    likelihoods: NDArray | None = None
    """Variant, diploid genotype in a VCF's order (00, 01, 11, 02, ...), sample: relative to the sample's best.
    A call without likelihoods is certain. A sample that has neither or is not diploid has zeros, as has every
    sample of a record without the field."""


def kinds_of_call(alleles: int) -> int:
    return alleles * (alleles + 5) // 2 + 2


def chunk_length(groups: int) -> int:
    return max(64, _ROWS_A_CHUNK // groups)


@dataclass(frozen=True)
class Chunk:
    sites: pa.RecordBatch
    """With the columns of `SITES`."""
    calls: Callable[[int], list[Calls]]
    """Call this once, before taking the next chunk, with how many successive groups to count as one."""


class VariantFile(Protocol):
    path: Path
    samples: list[str]
    pedigree: pd.DataFrame | None
    """A PLINK fileset's fam file. Such a fileset writes haploid calls as homozygotes."""
    length: int
    """The likely number of variants, or 0 if it is unknown."""
    has_likelihoods: bool

    def notes(self) -> list[str]:
        """What the user should know of the variants that were read."""
        ...

    def chunks(self, group: NDArray, groups: int) -> Iterator[Chunk]:
        """Count the calls of each group of samples, numbered from 0; group -1 is passed over."""
        ...
