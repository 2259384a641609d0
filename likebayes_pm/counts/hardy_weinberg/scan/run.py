"""Hardy-Weinberg at every variant of a genome."""

import inspect
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from types import SimpleNamespace
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from likebayes_pm.core.checks import interval_probability, whole_number
from likebayes_pm.core.errors import InputError, counted, listing
from likebayes_pm.core.options import checked
from likebayes_pm.counts.hardy_weinberg.exact_test import ExactTest
from likebayes_pm.counts.hardy_weinberg.scan.beta_intervals import BetaIntervals
from likebayes_pm.counts.hardy_weinberg.scan.columns import Columns, Scanner, select_columns
from likebayes_pm.counts.hardy_weinberg.scan.panel import Panel, read_panel
from likebayes_pm.counts.hardy_weinberg.scan.ploidy import UNRECOGNISED, Ploidy
from likebayes_pm.io.genotypes.count_tables import count_rows
from likebayes_pm.io.genotypes.other_formats import table_of_genotypes
from likebayes_pm.io.genotypes.reading import has_many_loci, read_genotypes
from likebayes_pm.io.genotypes.study import Study, count_study
from likebayes_pm.io.text import FilePath, regular_file
from likebayes_pm.io.variants.chunks import VariantFile
from likebayes_pm.io.variants.formats import open_variants

_log = logging.getLogger("likebayes_pm")


@checked
def hardy_weinberg_scan(
    source: Any,
    *,
    population: Any = None,
    population_column: str | None = None,
    sex: Any = None,
    x_range: tuple[int, int] | None = None,
    autosomes: int = 22,
    nonfounders: bool = False,
    by_allele: bool = False,
    likelihoods: bool = True,
    columns: Sequence[str] | None = None,
    prob: float = 0.95,
    replicates: int = 10_000,
    random_seed: Any = None,
) -> pd.DataFrame:
    """The exact test and the Bayes factor for equilibrium at each variant.

    Parameters
    ----------
    source
        A VCF, a BCF or a PLINK bed file, or a list of them, such as one for each chromosome.
        Or counts with a row for each variant: an array of AA, Aa, aa and optionally male A and male a, or a
        table with a column for each genotype. Or the table from `read_genotypes`, or its file.
    population
        Each sample's population: a table or file of samples, a PLINK cluster or fam file, a mapping, or a list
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
    nonfounders
        Also test the samples for whom a fam file names a parent. As in PLINK, they are left out by default.
    by_allele
        Give a multi-allelic site a row for each allele against the rest, as PLINK does, not one whole test.
    likelihoods
        Use a VCF's genotype likelihoods (PL or GL) wherever they leave its calls in doubt, as at low coverage.
    columns
        Those of the result to keep, which saves memory and time. By default all.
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
        as in `hardy_weinberg_test`. Where nobody was called the statistics are NaN. ``attrs["notes"]`` says
        which samples and variants were left out, and the logger ``likebayes_pm`` says so too.

        With likelihoods there are also ``test``, ``p_value`` and ``log10_p_value``. Where the test is the
        ``"likelihood ratio"``, the frequency, the inbreeding and the Bayes factor come from the likelihoods too.
        From `read_genotypes`, a row starts with ``locus``, ``population``, ``n``, ``n_missing``, ``n_alleles``,
        ``observed_heterozygosity``, ``expected_heterozygosity`` and Weir and Cockerham's ``fis``. Its allele A
        is the locus's commonest.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> scan = lb.hardy_weinberg_scan([[81, 18, 1], [50, 30, 20]])
    >>> scan["exact_p"].round(4).tolist()
    [1.0, 0.0008]
    """
    given = SimpleNamespace(**locals())
    with ExitStack() as stack:
        return _Scan(given, stack).whole()


def iter_hardy_weinberg_scan(source: Any, **options: Any) -> Iterator[pd.DataFrame]:
    """The rows of `hardy_weinberg_scan`, with its options, a chunk at a time in memory that does not grow."""
    given = inspect.signature(hardy_weinberg_scan).bind(source, **options)
    given.apply_defaults()
    with ExitStack() as stack:
        scan = _Scan(SimpleNamespace(**given.arguments), stack)
        if scan.files:
            yield from map(_frame, scan.parts())
        else:  # a table of counts is in memory already
            yield scan.whole()


class _Scan:
    """The checked arguments of `hardy_weinberg_scan`, with every file opened and matched to its samples."""

    def __init__(self, given: SimpleNamespace, stack: ExitStack) -> None:
        test = ExactTest.checked("auto", given.replicates, given.random_seed)
        self.wanted = [given.columns] if isinstance(given.columns, str) else given.columns
        prob = interval_probability(given.prob)
        self.notes: list[str] = []
        self.counts, files = _open(given, stack)
        has_likelihoods = any(file.has_likelihoods for file in files)
        self.scanner = Scanner(test, BetaIntervals(prob), given.by_allele, self.wanted, prob, has_likelihoods)
        if isinstance(self.counts, Study):
            given.population = None  # it has been used
        sex, population = (
            stack.enter_context(regular_file(value))
            if _is_path(value)
            else value  # each file reads them anew
            for value in (None if given.sex is False else given.sex, given.population)
        )
        self.files: list[tuple[VariantFile, Panel, Ploidy]] = []
        for file in files:
            panel = read_panel(file, population, given.population_column, sex, given.nonfounders)
            diploid_coded, autosomes = file.pedigree is not None, whole_number(given.autosomes, "autosomes")
            x_range = _x_range(given.x_range, diploid_coded or sex is not None)
            self.files.append(
                (file, panel, Ploidy(panel, sex is not None, diploid_coded, x_range, autosomes))
            )
        if not self.files and any(value is not None for value in (given.population, sex, given.x_range)):
            raise InputError(
                "population=, sex= and x_range= need a VCF, BCF or bed file. With counts, give each "
                "population its own row, and the males as a fourth and fifth column."
            )

    def parts(self) -> Iterator[Columns]:
        for file, panel, ploidy in self.files:
            chunk, doubtful = None, 0
            for chunk in file.chunks(panel.group, panel.groups):
                part = self.scanner.of_sites(chunk.sites, ploidy.count(chunk), panel.populations)
                doubtful += pc.not_equal(part["test"], "exact").true_count if "test" in part else 0
                yield {name: part[name] for name in select_columns(part, self.wanted)}
            if chunk is None:
                reasons = "".join(f" {note}" for note in file.notes())
                raise InputError(f"{file.path} has no variants. Give a file with at least one.{reasons}")
            for note in [*panel.notes, *file.notes(), *ploidy.notes(), *_likelihood_notes(doubtful)]:
                if note not in self.notes:
                    self.notes.append(note)
                    _log.warning("%s: %s", file.path.name, note)
        self._refuse_unused_sexes()

    def _refuse_unused_sexes(self) -> None:
        ploidies = [ploidy for *_, ploidy in self.files]
        chromosomes = {name: kind for ploidy in ploidies for name, kind in ploidy.chromosomes.items()}
        wanted = any(ploidy.test_males or ploidy.x_range for ploidy in ploidies)
        if (
            wanted
            and set(chromosomes.values()) == {UNRECOGNISED}
            and not any(p.found_x_linked for p in ploidies)
        ):
            raise InputError(
                f"sex= and x_range= apply to X, but the names {listing(chromosomes, 3)} do not say which "
                "chromosome that is. Rename it X, as with bcftools annotate --rename-chrs; or, for autosomes, "
                "leave them out."
            )

    def whole(self) -> pd.DataFrame:
        if self.files:
            rows = sum(file.length * panel.n_populations for file, panel, _ in self.files)
            frame = _frame(_concatenate(self.parts(), rows))
            frame.attrs["notes"] = self.notes
            return frame
        if isinstance(self.counts, Study):
            found = self.scanner.of_study(self.counts)
            return _frame({name: found[name] for name in select_columns(found, self.wanted)})
        names, tables, males, k = self.counts
        parts = self.scanner.of_counts(tables, males, k)
        first = next(parts)
        kept = select_columns([*names, *first], self.wanted)
        computed = ({name: part[name] for name in kept if name in part} for part in chain([first], parts))
        columns = dict(names.items()) | _concatenate(computed, len(tables))
        return pd.DataFrame({name: columns[name] for name in kept}, names.index, copy=False)


def _likelihood_notes(rows: int) -> list[str]:
    if not rows:
        return []
    return [
        f"Used genotype likelihoods in {counted(rows, 'row')} whose calls are in doubt. Read p_value, not exact_p."
    ]


def _is_path(source: Any) -> TypeGuard[FilePath]:
    return isinstance(source, str | os.PathLike)


def _open(given: SimpleNamespace, stack: ExitStack) -> tuple[Any, list[VariantFile]]:
    """Either the source's `Study` or `count_rows`, or the variant files that it names."""

    def counts(table: Any) -> Any:
        if has_many_loci(table, given.population):
            return count_study(read_genotypes(table, population=given.population))
        if not _is_path(table):
            return count_rows(table)
        with table_of_genotypes(table) as path:
            return count_rows(path)

    source = given.source
    listed = isinstance(source, list | tuple) and len(source) > 0 and all(map(_is_path, source))
    if not listed and not _is_path(source):
        return counts(source), []
    paths, files = source if listed else [source], []
    for path in paths:
        real = stack.enter_context(regular_file(path))
        if file := open_variants(real, given.likelihoods):
            files.append(file)
            continue
        if len(paths) > 1:
            raise InputError(f"{path} is not a VCF, BCF or bed file. Scan a table of counts by itself.")
        return counts(real), []
    return None, files


def _x_range(given: Any, sexes_are_known: bool) -> tuple[int, int] | None:
    if given is None:
        return None
    if np.shape(given) != (2,) or given[0] > given[1] or not sexes_are_known:
        raise InputError(f"x_range is {given!r}. Give the first and last X-linked position, along with sex=.")
    return whole_number(given[0], "x_range[0]", minimum=0), whole_number(given[1], "x_range[1]")


def _concatenate(parts: Iterable[Columns], capacity: int) -> Columns:
    """Copy each part's numbers, while they are in the processor's cache, into columns that grow if need be."""
    columns: Columns = {}
    rows = 0
    for part in parts:
        end = rows + len(next(iter(part.values()), ()))
        if end > capacity:
            capacity = 2 * end
        for name, values in part.items():
            if isinstance(values, pa.Array):
                columns.setdefault(name, []).append(values)
                continue
            if name not in columns or len(columns[name]) < capacity:
                earlier = columns[name][:rows] if rows else ()
                columns[name] = np.empty(capacity, values.dtype)
                columns[name][:rows] = earlier
            columns[name][rows:end] = values
        rows = end
    return {
        name: pa.chunked_array(values) if isinstance(values, list) else values[:rows]
        for name, values in columns.items()
    }


def _frame(columns: Columns) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: values if isinstance(values, np.ndarray) else pd.array(values, "str")
            for name, values in columns.items()
        },
        copy=False,
    )
