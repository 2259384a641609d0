"""From the calls in a variant file to the diploid genotypes and hemizygous males that a test counts."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.variants import Calls, Chunk

AUTOSOME, X, HAPLOID = 0, 1, 2
_NAMES = {"X": X, "Y": HAPLOID, "M": HAPLOID, "MT": HAPLOID}


class Counted(NamedTuple):
    """The variants of a chunk that have the same number of alleles, with a row for each population of each."""

    variants: NDArray
    alleles: int
    tables: NDArray
    males: NDArray | None
    left_out: tuple[NDArray, ...]
    """Missing, half, haploid and polyploid calls."""


@dataclass(frozen=True)
class Ploidy:
    sexes: int
    """2 if the groups alternate between a population's males and the rest."""
    test_males: bool
    diploid_coded: bool
    """Whether the format writes every haploid call as a homozygote."""
    x_range: tuple[int, int] | None
    autosomes: int

    def count(self, chunk: Chunk) -> list[Counted]:
        kinds = self._kinds(chunk.sites)
        sexes = 1 if kinds is None else self.sexes
        found = chunk.calls(self.sexes // sexes)
        return [self._count(calls, kinds, sexes) for calls in found if len(calls.rows)]

    def _kinds(self, sites: pa.RecordBatch) -> NDArray | None:
        """Whether each site is diploid, X-linked or haploid; None if no site needs special treatment."""
        if not (self.test_males or self.diploid_coded):
            return None
        runs = pc.run_end_encode(sites["chrom"])
        names = runs.values.dictionary_encode()
        by_name = np.array([self._kind(name) for name in names.dictionary.to_pylist()])
        if (by_name == AUTOSOME).all():
            return None
        kinds = np.repeat(by_name[names.indices], np.diff(runs.run_ends, prepend=0))
        if self.x_range is not None:
            positions = sites["pos"].to_numpy()
            kinds[(kinds == X) & (positions != positions.clip(*self.x_range))] = AUTOSOME
        return kinds

    def _kind(self, chromosome: str) -> int:
        name = chromosome.upper().removeprefix("CHR")
        code = int(name) - self.autosomes if name.isdecimal() else 0
        if code > 4 and self.diploid_coded:
            raise InputError(
                f"The file has a chromosome {chromosome}, beyond PLINK's codes for {self.autosomes} "
                "autosomes and X, Y, XY and MT. Give the species' number of autosomes as autosomes=."
            )
        kind = _NAMES.get({1: "X", 2: "Y", 4: "MT"}.get(code, name), AUTOSOME)
        return kind if self.diploid_coded or kind == X else AUTOSOME

    def _count(self, calls: Calls, kinds: NDArray | None, sexes: int) -> Counted:
        k, g = calls.alleles, calls.alleles * (calls.alleles + 1) // 2
        counts = calls.counts.reshape(len(calls.rows), -1, sexes, calls.counts.shape[-1])
        males = np.zeros((*counts.shape[:2], k), np.int64) if self.test_males else None
        if kinds is not None:
            kinds = kinds[calls.rows]
            counts[kinds == HAPLOID] = _as_haploid(counts[kinds == HAPLOID], k)
            if sexes == 2:
                linked = self._x_linked(counts[:, :, 1], kinds == X, k)
                hemizygous = _as_haploid(counts[linked, :, 1], k)
                if males is not None:
                    males[linked] = hemizygous[..., g : g + k] + hemizygous[..., g + k : -2]
                    hemizygous[..., g:-2] = 0
                counts[linked, :, 1] = hemizygous
        counts = counts[:, :, 0] + counts[:, :, 1] if sexes == 2 else counts[:, :, 0]
        rows = counts.reshape(-1, counts.shape[-1])
        half, haploid = (reduce(np.add, rows.T[start : start + k]) for start in (g + k, g))
        by_row = None if males is None else males.reshape(-1, k)
        return Counted(calls.rows, k, rows[:, :g], by_row, (rows[:, -2], half, haploid, rows[:, -1]))

    def _x_linked(self, males: NDArray, on_x: NDArray, k: int) -> NDArray:
        """The variants at which males have one copy: as the file says, unless it cannot or the user did."""
        if self.diploid_coded or self.x_range is not None:
            return on_x
        g = k * (k + 1) // 2
        linked = on_x & (males[..., g:-2].sum(axis=(1, 2)) > males[..., :g].sum(axis=(1, 2)))
        seen, expected = _heterozygotes(males[on_x & ~linked], k)
        if expected > 30 and seen < 0.25 * expected:
            raise InputError(
                f"Males have diploid calls on X, but only {seen:.0f} are heterozygous where {expected:.0f} "
                "would be expected, so they are probably hemizygous. Give the first and last X-linked "
                "position as x_range=; in GRCh37 that is (2699521, 154931043)."
            )
        return linked


def _heterozygotes(counts: NDArray, k: int) -> tuple[float, float]:
    """The heterozygotes seen in all, and the number that equilibrium would give."""
    first, second = np.triu_indices(k)
    tables = counts[..., : len(first)].astype(float)
    copies = tables @ (np.eye(k)[first] + np.eye(k)[second])
    total = copies.sum(axis=-1)
    expected = (total**2 - (copies**2).sum(axis=-1)) / np.maximum(2 * total - 2, 1)
    return float(tables[..., first != second].sum()), float(expected.sum())


def _as_haploid(counts: NDArray, k: int) -> NDArray:
    """Read homozygotes as haploid calls and heterozygotes as missing, as PLINK does."""
    seen, expected = _heterozygotes(counts, k)
    if expected > 100 and seen > 0.5 * expected:
        raise InputError(
            f"{seen:.0f} calls that should be haploid (males on X, or Y or MT) are heterozygous, of "
            f"{expected:.0f} expected in diploids. Check the sexes; leave pseudo-autosomal regions out of "
            "x_range=; or, if the chromosomes numbered from 23 are autosomes, give autosomes=."
        )
    first, second = np.triu_indices(k)
    g, result = len(first), counts.copy()
    result[..., g : g + k] += counts[..., np.flatnonzero(first == second)]
    result[..., -2] += counts[..., np.flatnonzero(first != second)].sum(axis=-1)
    result[..., :g] = 0
    return result


def against_the_rest(
    tables: NDArray, males: NDArray | None, k: int, allele: int
) -> tuple[NDArray, NDArray | None]:
    """The counts with every allele but one pooled."""
    if k == 2 and allele == 0:
        return tables, males
    first, second = np.triu_indices(k)
    others = (first != allele).astype(int) + (second != allele)
    pooled = np.stack([tables[..., others == n].sum(axis=-1) for n in range(3)], axis=-1)
    return pooled, None if males is None else np.stack(
        [males[..., allele], males.sum(axis=-1) - males[..., allele]], axis=-1
    )
