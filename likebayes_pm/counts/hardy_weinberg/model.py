"""The Hardy-Weinberg model: of one locus, of its genotype likelihoods, or of many loci."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import pymc as pm
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import building, data, dimension
from likebayes_pm.core.factory.parameters import FREE, Parameter, flat_dirichlet, parameter, refuse_unused
from likebayes_pm.core.factory.priors import probability
from likebayes_pm.core.factory.supports import SIMPLEX, is_random
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.options import route
from likebayes_pm.counts.hardy_weinberg.genotypes import HardyWeinberg, min_inbreeding
from likebayes_pm.counts.hardy_weinberg.loci.model import By, add_many_loci, is_zero
from likebayes_pm.counts.hardy_weinberg.locus import Cells, Locus, read_locus
from likebayes_pm.counts.hardy_weinberg.low_coverage.distribution import (
    Patterns,
    ReadPatterns,
    Scale,
    likelihood_scale,
    read_patterns,
)
from likebayes_pm.counts.hardy_weinberg.populations import Subpopulations
from likebayes_pm.counts.lkj import CORRELATION
from likebayes_pm.io.genotypes.reading import has_many_loci, read_genotypes
from likebayes_pm.io.text import without_pipes


@route
def hardy_weinberg(
    genotypes: Any,
    *,
    allele_freq: Parameter = FREE,
    inbreeding: Parameter = 0,
    alleles: Sequence[Any] | None = None,
    phenotypes: str | Mapping[str, Sequence[str]] | None = None,
    males: Any = None,
    sex: Any = None,
    population: Any = None,
    fst: Parameter = None,
    inbreeding_by: By = None,
    fst_by: By = None,
    null_freq: Parameter = 0,
    likelihoods: Scale | None = None,
    name: str = "",
) -> pm.Model:
    r"""Genotypes formed by drawing two alleles from the population.

    .. math:: P(A_i A_i) = p_i^2 + f p_i (1 - p_i), \qquad P(A_i A_j) = 2 p_i p_j (1 - f)

    Parameters
    ----------
    genotypes
        Three counts (AA, Aa, aa); counts by label, as ``{"AA": 81, "Aa": 18, "aa": 1}``; a list of genotypes
        written as ``Aa``, ``A/G`` or 0, 1, 2 copies of the second allele; a triangular table of counts; or a
        table or file with a ``genotype`` column (or ``allele1`` and ``allele2``) and perhaps a ``count``.
        Letter case matters. Missing and half calls are left out. Or many loci: the table from
        `read_genotypes`, or its file.
    allele_freq
        :math:`p`. Uniform by default; without inbreeding, any Dirichlet or Beta prior has an exact posterior
        and evidence. With two alleles, one number stands for the first. With many loci it is ``"free"``, or a
        value for each allele, labelled as ``"L1 101"``.
    inbreeding
        :math:`f`. ``"free"`` makes it uniform over the range that ``allele_freq`` allows; with populations
        or many loci that is 0 to 1, and it is F_IS.
    alleles
        Their names and order, including any not seen. By default those seen, sorted.
    phenotypes
        If ``genotypes`` counts phenotypes: ``"ABO"``, ``"dominant"`` (the counts of "dominant" and
        "recessive"), or a mapping from each phenotype to its genotypes.
    males, sex
        For an X-linked locus: either the males' counts by allele, with the females in ``genotypes``, or
        each row's sex (a column's name, or the values). The numbers of each sex are taken as given.
    population
        Each row's population (a column's name, or the values). ``genotypes`` may instead map populations to
        their genotypes, or have a row of counts for each. Every population has its own
        allele frequencies, which vary around ``allele_freq``; see `population_frequencies`.
    fst
        With populations, the variance of their frequencies as a share of :math:`p(1 - p)`. Uniform by
        default; 0 gives them all the same frequencies.
    inbreeding_by, fst_by
        With many loci, give each ``"locus"`` or each ``"population"`` its own value. By default all share one.
    null_freq
        With many loci, the frequency at each of a null allele, whose carriers look homozygous. ``"free"`` makes
        it Beta(0.5, 8).
    likelihoods
        If ``genotypes`` has a row of genotype likelihoods for each individual, their scale: ``"PL"`` (Phred),
        ``"GL"`` (log10) or ``"linear"``. The columns are named for the genotypes, or are in a VCF's order. The
        table from `read_genotype_likelihoods` needs no scale.
    name
        A prefix for the variables, to use the factory twice in one model.

    Returns
    -------
    pymc.Model
        The enclosing model, or a new one. Its observed variable is ``genotypes``.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.hardy_weinberg({"AA": 50, "Aa": 30, "aa": 20}, inbreeding="free")
    >>> round(lb.fit_ml(model).estimates["inbreeding"].item(), 3)
    0.341
    """
    one_locus = {"alleles": alleles, "phenotypes": phenotypes, "males": males, "sex": sex}
    many_loci = {
        "inbreeding_by": inbreeding_by,
        "fst_by": fst_by,
        "null_freq": None if is_zero(null_freq) else 1,
    }
    with ExitStack() as copies, building(name) as model:
        genotypes = without_pipes(genotypes, copies)
        if scale := likelihood_scale(genotypes, likelihoods):
            _refuse(
                one_locus | many_loci | {"alleles": None, "population": population, "fst": fst}, "likelihoods"
            )
            _add_read_patterns(read_patterns(genotypes, scale, alleles), allele_freq, inbreeding)
        elif has_many_loci(genotypes, population):
            _refuse(one_locus, "many loci")
            table = read_genotypes(genotypes, population=population)
            add_many_loci(table, allele_freq, inbreeding, inbreeding_by, fst, fst_by, null_freq)
        else:
            _refuse(many_loci, "one locus; give it the table from read_genotypes")
            locus = read_locus(genotypes, population=population, **one_locus)
            _add_locus(locus, "genotype" if phenotypes is None else "phenotype", allele_freq, inbreeding, fst)
    return model


def _refuse(options: Mapping[str, Any], data_given: str) -> None:
    if given := [f"{name}=" for name, value in options.items() if value is not None]:
        raise InputError(f"{' and '.join(given)} cannot go with {data_given}. Leave that out.")


def _allele_freq(given: Parameter, alleles: Sequence[str]) -> Variable:
    allele = dimension("allele", alleles)
    return parameter(
        "allele_freq", given, default=lambda: flat_dirichlet(allele), support=SIMPLEX, dims=[allele]
    )


def _add_locus(
    locus: Locus, cell: str, allele_freq: Parameter, inbreeding: Parameter, fst: Parameter
) -> None:
    freq, cell = _allele_freq(allele_freq, locus.alleles), dimension(cell, locus.labels)
    if locus.populations is None:
        refuse_unused({"fst": fst}, ["allele_freq", "inbreeding"], "A single population")
        observed = data("observed_genotypes", locus.counts[0], [cell])
        f = _inbreeding(inbreeding, freq, len(locus.alleles))
        totals = locus.cells.totals(observed)
        HardyWeinberg("genotypes", freq, totals, f, locus.cells, observed=observed, dims=cell)
        return
    if not is_zero(inbreeding):
        raise InputError(
            "inbreeding= cannot go with populations in this form of data. Give the table from read_genotypes, "
            "which has a row for each individual and may have a single locus."
        )
    dims = (dimension("population", locus.populations), cell)
    observed = data("observed_genotypes", locus.counts, dims)
    drift, totals = probability("fst", fst), locus.cells.totals(observed)
    Subpopulations("genotypes", freq, drift, locus.cells, totals, observed=observed, dims=dims)


def _add_read_patterns(patterns: Patterns, allele_freq: Parameter, inbreeding: Parameter) -> None:
    freq, pattern = _allele_freq(allele_freq, patterns.alleles), dimension("pattern", len(patterns.counts))
    f, pairs = (
        _inbreeding(inbreeding, freq, len(patterns.alleles)),
        Cells.codominant(len(patterns.alleles)).pairs,
    )
    observed, probs = (
        data("observed_patterns", patterns.counts, [pattern]),
        data("pattern_probs", patterns.probs),
    )
    ReadPatterns("genotypes", freq, f, pairs, probs, observed.sum(), observed=observed, dims=pattern)


def _inbreeding(given: Parameter, freq: Variable, alleles: int) -> Variable:
    f = parameter(
        "inbreeding",
        given,
        default=lambda: pm.Uniform.dist(min_inbreeding(freq), 1.0),
        support=CORRELATION,
    )
    if not is_random(f):
        [value] = current_values([f])
        least = 1 / (1 - alleles) if is_random(freq) else min_inbreeding(current_values([freq])[0])
        if value < least - 1e-12:
            raise InputError(
                f"inbreeding is {value}, which would make a homozygote's probability negative. "
                f"Give at least {least:.6g}."
            )
    return f
