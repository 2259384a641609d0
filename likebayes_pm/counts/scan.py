"""Hardy-Weinberg at every variant of a genome."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import interval_probability, whole_number
from likebayes_pm.core.errors import InputError
from likebayes_pm.counts.beta_intervals import BetaIntervals
from likebayes_pm.counts.exact import ExactTest
from likebayes_pm.counts.panels import read_panel
from likebayes_pm.counts.ploidy import Ploidy, against_the_rest
from likebayes_pm.io.genotype_rows import count_rows
from likebayes_pm.io.text import as_path
from likebayes_pm.io.variants import Chunk, VariantFile
from likebayes_pm.io.variants_bed import BedFile
from likebayes_pm.io.variants_vcf import VcfFile

type Columns = dict[str, Any]

_PIECE = 2**13
_LEFT_OUT = ("n_missing", "n_half", "n_haploid", "n_polyploid")


def hardy_weinberg_scan(
    source: Any,
    *,
    population: Any = None,
    population_column: str | None = None,
    sex: Any = None,
    x_range: tuple[int, int] | None = None,
    autosomes: int = 22,
    by_allele: bool = False,
    prob: float = 0.95,
    replicates: int = 10_000,
    random_seed: Any = None,
) -> pd.DataFrame:
    """The exact test and the Bayes factor for equilibrium at each variant.

    Parameters
    ----------
    source
        A VCF (gzipped or not), a BCF, a PLINK bed file, or counts with a row for each variant: an array of
        AA, Aa, aa and optionally male A and male a, or a table with a column for each genotype.
    population
        Each sample's population: a table or file with the samples in its first column, a mapping, or a list
        in the file's order. Each population gets its own row; samples without one are passed over.
    population_column
        That table's column, if it is not named ``population`` or ``pop``.
    sex
        Each sample's sex, in the same forms, or True for those of a PLINK fam file. On X, males' alleles then
        enter the test (Graffelman and Weir 2016). Without it, haploid calls are left out.
    x_range
        The first and last position of X outside the pseudo-autosomal regions. Give it if the file writes
        males as diploid there; otherwise a VCF's ploidy is believed, and all of a bed file's X is X-linked.
    autosomes
        Their number, which gives meaning to the numeric codes of X, Y and MT.
    by_allele
        Give a multi-allelic site a row for each allele against the rest, as PLINK does, not one whole test.
    prob
        The probability of the allele frequency's equal-tailed credible interval.
    replicates, random_seed
        For the Monte Carlo test of a site with too many tables to enumerate.

    Returns
    -------
    DataFrame
        ``chrom``, ``pos``, ``id``, ``ref``, ``alt``; ``population``; the row's ``allele`` A, which is the
        reference unless ``by_allele``; ``n_alleles`` tested; ``n_AA``, ``n_Aa`` and ``n_aa``, where a is any
        other allele; ``n_male_A`` and ``n_male_a``; the calls left out (``n_missing``, ``n_half``,
        ``n_haploid``, ``n_polyploid``); A's ``allele_freq``, ``allele_freq_lower`` and ``allele_freq_upper``;
        and ``inbreeding``, ``exact_p``, ``mid_p``, ``log10_exact_p``, ``exact_p_se`` and ``log_bayes_factor``
        as in `hardy_weinberg_test`. Where nobody was called the statistics are NaN.
    """
    parts = iter_hardy_weinberg_scan(
        source,
        population=population,
        population_column=population_column,
        sex=sex,
        x_range=x_range,
        autosomes=autosomes,
        by_allele=by_allele,
        prob=prob,
        replicates=replicates,
        random_seed=random_seed,
    )
    return next(parts) if _open_kind(source) is None else pd.concat(parts, ignore_index=True)


def iter_hardy_weinberg_scan(
    source: Any,
    *,
    population: Any = None,
    population_column: str | None = None,
    sex: Any = None,
    x_range: tuple[int, int] | None = None,
    autosomes: int = 22,
    by_allele: bool = False,
    prob: float = 0.95,
    replicates: int = 10_000,
    random_seed: Any = None,
) -> Iterator[pd.DataFrame]:
    """The rows of `hardy_weinberg_scan` a chunk at a time, in memory that does not grow with the file."""
    scanner = Scanner(
        ExactTest.checked("auto", replicates, random_seed), BetaIntervals(interval_probability(prob))
    )
    sex = None if sex is False else sex
    if (kind := _open_kind(source)) is None:
        if population is not None or sex is not None or x_range is not None:
            raise InputError(
                "population=, sex= and x_range= need a VCF, BCF or bed file. "
                "With counts, give each population "
                "its own row, and the males as a fourth and fifth column."
            )
        yield scanner.of_counts(source)
        return
    file: VariantFile = kind(as_path(source))
    panel = read_panel(file, population, population_column, sex)
    if x_range is not None:
        if np.shape(x_range) != (2,) or x_range[0] > x_range[1] or (sex is None and file.male is None):
            raise InputError(
                f"x_range is {x_range!r}. Give the first and last X-linked position, along with sex=."
            )
        x_range = whole_number(x_range[0], "x_range[0]", least=0), whole_number(x_range[1], "x_range[1]")
    ploidy = Ploidy(
        panel.sexes, sex is not None, file.male is not None, x_range, whole_number(autosomes, "autosomes")
    )
    empty = True
    for chunk in file.chunks(panel.group, panel.groups):
        empty = False
        yield scanner.of_chunk(chunk, ploidy, panel.populations, by_allele)
    if empty:
        raise InputError(f"{file.path} has no variants. Give a file with at least one.")


def _open_kind(source: Any) -> type[VcfFile] | type[BedFile] | None:
    """The reader for ``source``; None for counts."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = as_path(source)
    if path.name.lower().removesuffix(".gz").removesuffix(".bgz").endswith((".vcf", ".bcf")):
        return VcfFile
    is_prefix = not path.exists() and Path(f"{path}.bed").exists()
    return BedFile if is_prefix or path.suffix in {".bed", ".bim", ".fam"} else None


@dataclass(frozen=True)
class Scanner:
    test: ExactTest
    intervals: BetaIntervals

    def columns(self, tables: NDArray, males: NDArray | None, k: int, left_out: Columns) -> Columns:
        """The results for tables that all have ``k`` alleles."""
        found = self.test.assess(tables, males, k)
        pooled, pooled_males = against_the_rest(tables, males, k, 0)
        counts = dict(zip(("n_AA", "n_Aa", "n_aa"), pooled.T, strict=True))
        if pooled_males is not None:
            counts |= dict(zip(("n_male_A", "n_male_a"), pooled_males.T, strict=True))
        own, total = found.copies[0], found.copies.sum(axis=0)
        lower, upper = self.intervals(own + 1, total - own + (k - 1))
        statistics = {
            "allele_freq": own / np.maximum(total, 1),
            "allele_freq_lower": lower,
            "allele_freq_upper": upper,
            "inbreeding": found.inbreeding,
            "exact_p": found.exact_p,
            "mid_p": found.mid_p,
            "log10_exact_p": found.log_p / np.log(10),
            "exact_p_se": found.exact_p_se,
            "log_bayes_factor": found.log_evidence - found.log_evidence_free,
        }
        uncalled = np.flatnonzero(total == 0)
        for values in statistics.values():
            values[uncalled] = np.nan
        return counts | left_out | statistics

    def of_counts(self, source: Any) -> pd.DataFrame:
        """Work in pieces that stay in the processor's cache, and fill whole columns."""
        names, tables, males, k = count_rows(source)
        columns: Columns = {}
        for start in range(0, len(tables), _PIECE):
            rows = slice(start, start + _PIECE)
            for name, values in self.columns(
                tables[rows], None if males is None else males[rows], k, {}
            ).items():
                if not start:
                    columns[name] = np.empty(len(tables), values.dtype)
                columns[name][rows] = values
        return pd.DataFrame({name: names[name] for name in names} | columns, names.index, copy=False)

    def of_chunk(
        self, chunk: Chunk, ploidy: Ploidy, populations: list[str] | None, by_allele: bool
    ) -> pd.DataFrame:
        kinds, width, parts = ploidy.kinds(chunk.sites), len(populations or [0]), []
        for calls in (calls for calls in chunk.calls if len(calls.rows)):
            tables, males, left_out = ploidy.count(calls, kinds)
            tables = tables.reshape(-1, tables.shape[-1])
            males = None if males is None else males.reshape(len(tables), -1)
            reasons = dict(zip(_LEFT_OUT, left_out.reshape(4, -1), strict=True))
            k, place = calls.alleles, (calls.rows[:, None] * width + np.arange(width)).ravel()
            for allele in range(k if by_allele and k > 2 else 1):
                tested = (*against_the_rest(tables, males, k, allele), 2) if by_allele else (tables, males, k)
                keys = {
                    "place": place,
                    "allele": np.full(len(place), allele),
                    "n_alleles": np.full(len(place), tested[2]),
                }
                parts.append(keys | self.columns(*tested, reasons))
        columns, sites = parts[0], chunk.sites
        if len(parts) > 1:
            columns = {name: np.concatenate([part[name] for part in parts]) for name in columns}
            order = np.argsort(columns["place"], kind="stable")
            columns = {name: values[order] for name, values in columns.items()}
        place, allele = columns.pop("place"), columns.pop("allele")
        if len(place) > len(sites):
            sites = sites.take(place // width)
        labels = {name: sites[name].array for name in sites}
        if populations is not None:
            labels["population"] = pd.array(populations, dtype="str").take(place % width)
        return pd.DataFrame(labels | {"allele": _allele_names(sites, allele)} | columns, copy=False)


def _allele_names(sites: pd.DataFrame, allele: NDArray) -> Any:
    if not allele.any():
        return sites["ref"].array.copy()
    names, rows = sites["ref"].to_numpy(object, copy=True), np.flatnonzero(allele)
    names[rows] = [
        alt.split(",")[i - 1] for alt, i in zip(sites["alt"].take(rows), allele[rows], strict=True)
    ]
    return pd.array(names, dtype="str")
