"""From the calls in a variant file to the diploid genotypes and hemizygous males that a test counts.

What counts depends on the chromosome, which is known by its name, and on each sample's sex.
"""

import re
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, counted, listing
from likebayes_pm.counts.hardy_weinberg.scan.panel import Panel
from likebayes_pm.io.variants.chunks import Calls, Chunk
from likebayes_pm.io.variants.pedigree import FEMALE, MALE, UNKNOWN_SEX

AUTOSOME, X, HAPLOID, UNRECOGNISED = range(4)

_BY_NAME = (
    dict.fromkeys(["X", "0X"], X)
    | dict.fromkeys(["Y", "0Y", "M", "0M", "MT"], HAPLOID)
    | dict.fromkeys(["XY", "PAR1", "PAR2"], AUTOSOME)
)
# RefSeq and GenBank accessions: the human ones of GRCh37 and GRCh38, then of T2T-CHM13, then the mouse's.
_BY_ACCESSION = (
    dict.fromkeys(["NC_000023", "CM000685", "NC_060947", "NC_000086"], X)
    | dict.fromkeys(["NC_000024", "CM000686", "NC_060948", "NC_000087"], HAPLOID)
    | dict.fromkeys(["NC_012920", "J01415", "NC_005089"], HAPLOID)
    | {f"NC_{number:06}": AUTOSOME for number in range(1, 23)}
)
_AFTER_AUTOSOMES = {1: X, 2: HAPLOID, 3: AUTOSOME, 4: HAPLOID}  # PLINK's numbers for X, Y, XY and MT
_PREFIX = re.compile(r"^(CHROMOSOME|CHROM|CHR)[_-]?")

# A wrong ploidy shows in the heterozygotes: their number at equilibrium from which it can be told, and the
# share of that number which gives it away.
_ENOUGH_TO_JUDGE_MALES, _FEW_HETEROZYGOTES = 30, 0.25
_ENOUGH_TO_JUDGE_HAPLOIDS, _MANY_HETEROZYGOTES = 100, 0.5


def chromosome_kind(chromosome: str, autosomes: int, plink: bool) -> int:
    """`AUTOSOME`, `X`, `HAPLOID` or `UNRECOGNISED`. In a ``plink`` file, numbers stand for Y and MT too."""
    name = _PREFIX.sub("", chromosome.upper())
    if not re.fullmatch("[0-9]{1,18}", name):
        return _BY_NAME.get(name, _BY_ACCESSION.get(name.partition(".")[0], UNRECOGNISED))
    beyond = int(name) - autosomes
    if beyond <= 0:
        return AUTOSOME
    if not plink:
        return X if beyond == 1 else UNRECOGNISED
    if beyond not in _AFTER_AUTOSOMES:
        raise InputError(
            f"The file has a chromosome {chromosome}, beyond PLINK's codes for {autosomes} "
            "autosomes and X, Y, XY and MT. Give the species' number of autosomes as autosomes=."
        )
    return _AFTER_AUTOSOMES[beyond]


class Likelihoods(NamedTuple):
    """The genotype likelihoods of some variants, and which samples are diploid; see `fit_sites`."""

    values: NDArray
    members: NDArray
    starts: NDArray
    sexes: NDArray


class Counted(NamedTuple):
    """The variants of a chunk that have the same number of alleles, with a row for each population of each."""

    variants: NDArray
    alleles: int
    tables: NDArray
    males: NDArray | None
    left_out: tuple[NDArray, ...]
    """Missing, half, haploid and polyploid calls."""
    likelihoods: Likelihoods | None


# Along its last axis, `Calls.counts` has the kinds of call that `_call_slices` gives, and then these two.
_MISSING, _POLYPLOID = -2, -1


def _call_slices(alleles: int) -> tuple[slice, slice, slice]:
    """Where the diploid genotypes, the haploid calls and the half calls are counted."""
    genotypes = alleles * (alleles + 1) // 2
    return slice(genotypes), slice(genotypes, genotypes + alleles), slice(genotypes + alleles, _MISSING)


@dataclass
class Ploidy:
    """Counts the chunks of one file, and remembers the chromosomes that it met."""

    panel: Panel
    test_males: bool
    diploid_coded: bool
    """Whether the format writes every haploid call as a homozygote."""
    x_range: tuple[int, int] | None
    autosomes: int
    chromosomes: dict[str, int] = field(default_factory=dict)
    """The kind of each chromosome met so far."""
    found_x_linked: bool = False

    def count(self, chunk: Chunk) -> list[Counted]:
        kinds = self._kinds(chunk.sites)
        sexes = 1 if kinds is None else self.panel.sexes
        found = chunk.calls(self.panel.sexes // sexes)
        return [self._count(calls, kinds, sexes) for calls in found if len(calls.rows)]

    def notes(self) -> list[str]:
        """What the user should know of the chromosomes so far."""
        notes, unrecognised = [], [name for name, kind in self.chromosomes.items() if kind == UNRECOGNISED]
        named_x = any(kind == X and not name[-1].isdigit() for name, kind in self.chromosomes.items())
        if self.found_x_linked and self.panel.unknown_sex:
            notes.append(
                f"Counted {counted(self.panel.unknown_sex, 'sample')} of unknown sex as missing on X, which "
                "PLINK 2 leaves out too. Give their sexes as sex=, or if that chromosome is not X, autosomes=."
            )
        if self.found_x_linked and not self.test_males:
            notes.append(
                "Tested only females on X, as PLINK 1.9 does. For PLINK 2's test, which includes males, give "
                "the fam file as sex= (--sex)."
            )
        if named_x and not (self.test_males or self.diploid_coded):
            notes.append("Tested every diploid call on X. If males are written as diploid there, give sex=.")
        if unrecognised and (self.test_males or self.diploid_coded) and not self.found_x_linked:
            notes.append(f"Tested {listing(unrecognised, 3)} as autosomal. Name an X chromosome X.")
        return notes

    def _kinds(self, sites: pa.RecordBatch) -> NDArray | None:
        """The kind of each site's chromosome; None if no site needs special treatment."""
        runs = pc.run_end_encode(sites["chrom"])
        encoded = runs.values.dictionary_encode()
        names = encoded.dictionary.to_pylist()
        for name in names:
            if name not in self.chromosomes:
                self.chromosomes[name] = chromosome_kind(name, self.autosomes, self.diploid_coded)
        by_name = np.array([self.chromosomes[name] for name in names])
        if self.diploid_coded:
            by_name[by_name == UNRECOGNISED] = AUTOSOME
        elif not self.test_males:
            by_name[by_name != HAPLOID] = AUTOSOME
        if (by_name == AUTOSOME).all():
            return None
        kinds = np.repeat(by_name[encoded.indices], np.diff(runs.run_ends, prepend=0))
        if self.x_range is not None:
            positions = sites["pos"].to_numpy()
            kinds[(kinds == X) & (positions != positions.clip(*self.x_range))] = AUTOSOME
        return kinds

    def _count(self, calls: Calls, kinds: NDArray | None, sexes: int) -> Counted:
        k, (diploid, haploid, half) = calls.alleles, _call_slices(calls.alleles)
        # Variant by population by sex by kind of call.
        counts = calls.counts.reshape(len(calls.rows), -1, sexes, calls.counts.shape[-1])
        males = np.zeros((*counts.shape[:2], k), np.int64) if self.test_males else None
        diploid_sexes = np.full(len(calls.rows), self.panel.sexes)  # females come first
        if kinds is not None:
            kinds = kinds[calls.rows]
            diploid_sexes[kinds == HAPLOID] = 0
            if self.diploid_coded:
                _refuse_heterozygous(counts[kinds == HAPLOID], k)
            counts[kinds == HAPLOID] = _as_haploid(counts[kinds == HAPLOID], k)
        if kinds is not None and sexes > MALE:
            linked = self._x_linked(counts, kinds, k)
            diploid_sexes[linked] = 1
            self.found_x_linked |= bool(linked.any())
            _refuse_heterozygous(counts[linked, :, MALE], k)
            hemizygous = _as_haploid(counts[linked, :, MALE], k)
            if males is not None:
                males[linked] = hemizygous[..., haploid] + hemizygous[..., half]
                hemizygous[..., haploid] = hemizygous[..., half] = 0
            counts[linked, :, MALE] = hemizygous
            if sexes > UNKNOWN_SEX:
                unsexed = counts[:, :, UNKNOWN_SEX]
                unsexed[linked, :, _MISSING] += unsexed[linked, :, :_MISSING].sum(axis=-1)
                unsexed[linked, :, :_MISSING] = 0
        # Over such short axes, adding slices is much faster than NumPy's sum.
        counts = reduce(np.add, (counts[:, :, sex] for sex in range(sexes)))
        rows = counts.reshape(-1, counts.shape[-1])
        n_half, n_haploid = reduce(np.add, rows.T[half]), reduce(np.add, rows.T[haploid])
        left_out = rows[:, _MISSING], n_half, n_haploid, rows[:, _POLYPLOID]
        likelihoods = None
        if calls.likelihoods is not None:
            likelihoods = Likelihoods(calls.likelihoods, *self.panel.by_group, diploid_sexes)
        male_rows = None if males is None else males.reshape(-1, k)
        return Counted(calls.rows, k, rows[:, diploid], male_rows, left_out, likelihoods)

    def _x_linked(self, counts: NDArray, kinds: NDArray, k: int) -> NDArray:
        """The variants at which males have one copy: as the file says, unless it cannot or the user did."""
        on_x = kinds == X
        if self.diploid_coded:
            return on_x
        # Each of these is sex by variant.
        diploid, haploid, half = (counts[..., calls].sum(axis=(1, 3)).T for calls in _call_slices(k))
        surplus = (haploid - diploid)[:, on_x].sum(axis=1)
        if surplus[FEMALE] > 0 > surplus[MALE]:
            raise InputError(
                "On X most calls of the females in sex= are haploid, and most of the males' are diploid, so the "
                "sexes seem exchanged. Write M and F, or 1 for male and 2 for female."
            )
        # Whatever a contig is called, it is an X if its males are haploid and its females diploid.
        acts_as_x = (
            (kinds == UNRECOGNISED) & (haploid[MALE] > diploid[MALE]) & (diploid[FEMALE] > haploid[FEMALE])
        )
        if self.x_range is not None:
            return on_x | acts_as_x
        linked = acts_as_x | (on_x & (haploid[MALE] + half[MALE] > diploid[MALE]))
        seen, expected = _heterozygotes(counts[on_x & ~linked, :, MALE], k)
        if expected > _ENOUGH_TO_JUDGE_MALES and seen < _FEW_HETEROZYGOTES * expected:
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


def _refuse_heterozygous(counts: NDArray, k: int) -> None:
    seen, expected = _heterozygotes(counts, k)
    if expected > _ENOUGH_TO_JUDGE_HAPLOIDS and seen > _MANY_HETEROZYGOTES * expected:
        raise InputError(
            f"{seen:.0f} calls that should be haploid (males on X, or Y or MT) are heterozygous, of "
            f"{expected:.0f} expected in diploids. Check the sexes; leave pseudo-autosomal regions out of "
            "x_range=; or, if the chromosomes numbered from 23 are autosomes, give autosomes=."
        )


def _as_haploid(counts: NDArray, k: int) -> NDArray:
    """Read homozygotes as haploid calls and heterozygotes as missing, as PLINK does."""
    first, second = np.triu_indices(k)
    diploid, haploid, _ = _call_slices(k)
    result = counts.copy()
    result[..., haploid] += counts[..., np.flatnonzero(first == second)]
    result[..., _MISSING] += counts[..., np.flatnonzero(first != second)].sum(axis=-1)
    result[..., diploid] = 0
    return result
