"""The Hardy-Weinberg model of one locus."""

from collections.abc import Mapping, Sequence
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
from likebayes_pm.counts.hardy_weinberg.locus import read_locus
from likebayes_pm.counts.hardy_weinberg.populations import Subpopulations
from likebayes_pm.counts.lkj import CORRELATION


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
        Letter case matters. Missing and half calls are left out.
    allele_freq
        :math:`p`. Uniform by default; without inbreeding, any Dirichlet or Beta prior has an exact posterior
        and evidence. With two alleles, one number stands for the first.
    inbreeding
        :math:`f`. ``"free"`` makes it uniform over the range that ``allele_freq`` allows.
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
        their genotypes, or have a row of counts for each. Every population is in equilibrium at its own
        allele frequencies, which vary around ``allele_freq``; see `population_frequencies`.
    fst
        With populations, the variance of their frequencies as a share of :math:`p(1 - p)`. Uniform by
        default; 0 gives them all the same frequencies.
    name
        A prefix for the variables, to use the factory twice in one model.
    """
    locus = read_locus(
        genotypes, alleles=alleles, phenotypes=phenotypes, males=males, sex=sex, population=population
    )
    with building(name) as model:
        allele = dimension("allele", locus.alleles)
        cell = dimension("genotype" if phenotypes is None else "phenotype", locus.labels)
        freq = parameter(
            "allele_freq", allele_freq, default=lambda: flat_dirichlet(allele), support=SIMPLEX, dims=[allele]
        )
        if locus.populations is None:
            refuse_unused({"fst": fst}, ["allele_freq", "inbreeding"], "A single population")
            observed = data("observed_genotypes", locus.counts[0], [cell])
            f = _inbreeding(inbreeding, freq, len(locus.alleles))
            totals = locus.cells.totals(observed)
            HardyWeinberg("genotypes", freq, totals, f, locus.cells, observed=observed, dims=cell)
        else:
            if not (isinstance(inbreeding, int | float) and inbreeding == 0):
                raise InputError(
                    "inbreeding= cannot go with populations, each of which is taken to be in equilibrium. "
                    "Call hardy_weinberg once for each, with its own name=, in one `with pm.Model():`."
                )
            dims = (dimension("population", locus.populations), cell)
            observed = data("observed_genotypes", locus.counts, dims)
            drift, totals = probability("fst", fst), locus.cells.totals(observed)
            Subpopulations("genotypes", freq, drift, locus.cells, totals, observed=observed, dims=dims)
    return model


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
