"""The columns of a Hardy-Weinberg scan, for one part of its rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.counts.hardy_weinberg.exact_test import ExactTest, log_bayes_factors
from likebayes_pm.counts.hardy_weinberg.loci.f_statistics import diversity
from likebayes_pm.counts.hardy_weinberg.scan.beta_intervals import BetaIntervals
from likebayes_pm.counts.hardy_weinberg.scan.likelihoods import TESTS, with_likelihoods
from likebayes_pm.counts.hardy_weinberg.scan.ploidy import Counted
from likebayes_pm.io.genotypes.study import Study

type Columns = dict[str, Any]
"""By name: NumPy arrays of 64-bit numbers, and Arrow arrays of text."""

_CHUNK_ROWS = 2**13  # rows whose working arrays stay in the processor's cache
_FREQUENCY = ("allele_freq", "allele_freq_lower", "allele_freq_upper")
_LEFT_OUT = ("n_missing", "n_half", "n_haploid", "n_polyploid")


@dataclass(frozen=True)
class Scanner:
    """Turns genotype tables into the columns that `hardy_weinberg_scan` describes."""

    test: ExactTest
    intervals: BetaIntervals
    by_allele: bool
    wanted: Sequence[Any] | None
    """The columns that will be kept; None for all."""
    prob: float
    has_likelihoods: bool
    """Whether any of the scan's files has genotype likelihoods, so that every part needs their columns."""

    def columns(self, tables: NDArray, males: NDArray | None, k: int, left_out: Columns) -> Columns:
        """The results for tables that all have ``k`` alleles."""
        tables = np.asfortranarray(tables, np.int64)
        assessment = self.test.assess(tables, males, k)
        found = assessment._asdict()
        del found["simulated"]
        if k > 2:
            found["log_bayes_factor"] = np.fmin(*log_bayes_factors(tables, males, assessment, unseen=False))
        pooled, pooled_males = _against_the_rest(tables, males, k, 0)
        counts = dict(zip(("n_AA", "n_Aa", "n_aa"), pooled.T, strict=True))
        if pooled_males is not None:
            counts |= dict(zip(("n_male_A", "n_male_a"), pooled_males.T.astype(np.int64), strict=True))
        copies = found.pop("copies")
        if self.wanted is None or any(name in self.wanted for name in _FREQUENCY):
            found = dict(zip(_FREQUENCY, self._frequencies(copies), strict=True)) | found
        if not copies[0].all():
            uncalled = np.flatnonzero(~copies.any(axis=0))
            for values in found.values():
                values[uncalled] = np.nan
        return counts | left_out | found

    def _frequencies(self, copies: NDArray) -> NDArray:
        """The first allele's share and interval, with no prior weight on other alleles that nobody has."""
        if len(copies) == 2:
            return self.intervals(copies)
        further_alleles = np.maximum(np.count_nonzero(copies[1:], axis=0) - 1, 0)
        found = self.intervals(np.stack([copies[0], copies[1:].sum(axis=0) + further_alleles]))
        found[0] = copies[0] / np.maximum(copies.sum(axis=0), 1)
        return found

    def of_counts(self, tables: NDArray, males: NDArray | None, k: int) -> Iterator[Columns]:
        for start in range(0, len(tables), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            yield self.columns(tables[rows], None if males is None else males[rows], k, {})

    def of_study(self, study: Study) -> Columns:
        """A row for each locus in each population. The loci with the same number of alleles are tested together."""
        study = study.commonest_allele_first()
        populations, alleles, parts = len(study.populations), np.diff(study.first), []
        for k in np.unique(alleles).tolist():
            loci, genotypes = np.flatnonzero(alleles == k), k * (k + 1) // 2
            tables = study.counts[:, study.first_genotype[loci, None] + np.arange(genotypes)].swapaxes(0, 1)
            tables = tables.reshape(-1, genotypes)
            if k == 1:  # a monomorphic locus is tested as if it had a second allele that nobody carries
                tables = np.pad(tables, [(0, 0), (0, 2)])
            row, tested = (loci[:, None] * populations + np.arange(populations)).ravel(), max(k, 2)
            for allele in range(k if self.by_allele and k > 2 else 1):
                own = _against_the_rest(tables, None, tested, allele)[0] if self.by_allele else tables
                found = self.columns(own, None, 2 if self.by_allele else tested, {})
                parts.append({"row": row, "allele": study.first[row // populations] + allele} | found)
        columns = _in_row_order(parts)
        row, names = columns.pop("row"), [name for own in study.alleles for name in own]
        locus, population = np.divmod(row, populations)
        sizes, variety = study.sizes.ravel()[row], diversity(study)
        return {
            "locus": pa.array(study.loci, pa.large_string()).take(locus),
            "population": pa.array(study.populations, pa.large_string()).take(population),
            "n": sizes,
            "n_missing": study.individuals[population] - sizes,
            "n_alleles": alleles[locus],
            "observed_heterozygosity": variety.observed.ravel()[row],
            "expected_heterozygosity": variety.expected.ravel()[row],
            "fis": variety.fis.ravel()[row],
            "allele": pa.array(names, pa.large_string()).take(columns.pop("allele")),
        } | columns

    def of_sites(
        self, sites: pa.RecordBatch, counted: list[Counted], populations: list[str] | None
    ) -> Columns:
        """The rows of a chunk of a variant file, by site, then population, then allele."""
        n_populations, parts = 1 if populations is None else len(populations), []
        for variants, k, tables, males, left_out, likelihoods in counted:
            row = variants
            if n_populations > 1:
                row = (variants[:, None] * n_populations + np.arange(n_populations)).ravel()
            reasons = dict(zip(_LEFT_OUT, left_out, strict=True))
            tested = 2 if self.by_allele else k
            for allele in range(k if tested < k else 1):
                counts = _against_the_rest(tables, males, k, allele) if self.by_allele else (tables, males)
                keys = {
                    "row": row,
                    "allele": np.full(len(row), allele),
                    "n_alleles": np.full(len(row), tested),
                }
                found = self.columns(*counts, tested, reasons)
                if self.has_likelihoods:
                    pooled = np.stack([_against_the_rest(tables, None, k, own)[0] for own in range(k)])
                    found = with_likelihoods(
                        found, likelihoods, allele if self.by_allele else None, pooled, self.prob
                    )
                parts.append(keys | found)
        columns = _in_row_order(parts)
        row, alleles = columns.pop("row"), columns.pop("allele")
        if self.has_likelihoods:
            columns["test"] = pa.array(TESTS, pa.large_string()).take(columns["test"])
        if len(row) > len(sites):
            sites = sites.take(row // n_populations)
        labels = {name: sites[name] for name in sites.column_names}
        labels["pos"] = labels["pos"].to_numpy().copy()
        if populations is not None:
            labels["population"] = pa.array(populations, pa.large_string()).take(row % n_populations)
        return labels | {"allele": _allele_names(sites, alleles)} | columns


def _in_row_order(parts: list[Columns]) -> Columns:
    if len(parts) == 1:
        return parts[0]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.argsort(columns["row"], kind="stable")
    return {name: values[order] for name, values in columns.items()}


def _against_the_rest(
    tables: NDArray, males: NDArray | None, k: int, allele: int
) -> tuple[NDArray, NDArray | None]:
    """The counts with every allele but one pooled."""
    if k == 2 and allele == 0:
        return tables, males
    first, second = np.triu_indices(k)
    others = (first != allele).astype(int) + (second != allele)
    pooled = np.stack([tables[..., others == n].sum(axis=-1) for n in range(3)], axis=-1)
    if males is not None:
        males = np.stack([males[..., allele], males.sum(axis=-1) - males[..., allele]], axis=-1)
    return pooled, males


def _allele_names(sites: pa.RecordBatch, alleles: NDArray) -> pa.Array:
    if not alleles.any():
        return sites["ref"]
    alternatives = pc.split_pattern(sites["alt"], ",")
    chosen = alternatives.values.take(alternatives.offsets.to_numpy()[:-1] + np.maximum(alleles - 1, 0))
    return pc.if_else(alleles > 0, chosen, sites["ref"])


def select_columns(available: Iterable[Any], wanted: Sequence[Any] | None) -> list[Any]:
    """The names of the columns to keep, in the order asked for."""
    names = list(available)
    if wanted is None:
        return names
    if not len(wanted) or any(name not in names for name in wanted):
        names = list(dict.fromkeys([*names, *_FREQUENCY]))
        unknown = [name for name in wanted if name not in names]
        raise InputError(
            f"columns has {listing(unknown)}. This scan has {listing(names, 40)}; choose from those."
        )
    return list(dict.fromkeys(wanted))
