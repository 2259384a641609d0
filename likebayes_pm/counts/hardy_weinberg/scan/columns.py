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
from likebayes_pm.counts.hardy_weinberg.scan.beta_intervals import BetaIntervals
from likebayes_pm.counts.hardy_weinberg.scan.ploidy import Counted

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

    def of_sites(
        self, sites: pa.RecordBatch, counted: list[Counted], populations: list[str] | None
    ) -> Columns:
        """The rows of a chunk of a variant file, by site, then population, then allele."""
        n_populations, parts = 1 if populations is None else len(populations), []
        for variants, k, tables, males, left_out in counted:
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
                parts.append(keys | self.columns(*counts, tested, reasons))
        columns = parts[0]
        if len(parts) > 1:
            columns = {name: np.concatenate([part[name] for part in parts]) for name in columns}
            order = np.argsort(columns["row"], kind="stable")
            columns = {name: values[order] for name, values in columns.items()}
        row, alleles = columns.pop("row"), columns.pop("allele")
        if len(row) > len(sites):
            sites = sites.take(row // n_populations)
        labels = {name: sites[name] for name in sites.column_names}
        labels["pos"] = labels["pos"].to_numpy().copy()
        if populations is not None:
            labels["population"] = pa.array(populations, pa.large_string()).take(row % n_populations)
        return labels | {"allele": _allele_names(sites, alleles)} | columns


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
