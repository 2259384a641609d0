"""The variables of the model of many loci."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from likebayes_pm.core.checks import refuse_entries
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import claim, data, dimension
from likebayes_pm.core.factory.parameters import Parameter, fixed_value, is_free, is_prior, parameter
from likebayes_pm.core.factory.priors import probability
from likebayes_pm.core.factory.supports import PROBABILITY
from likebayes_pm.counts.hardy_weinberg.loci.distribution import ManyLoci
from likebayes_pm.counts.hardy_weinberg.loci.frequencies import UniformFrequencies
from likebayes_pm.inference.model.roles import declare
from likebayes_pm.io.genotypes.study import Study, count_study

type By = Literal["locus", "population"] | None

_NULL_PRIOR = (0.5, 8.0)  # Beta: half of loci below 0.03, and one in sixteen above 0.2
_SUM_TOLERANCE = 1e-4


def is_zero(given: Parameter) -> bool:
    return isinstance(given, int | float) and given == 0


def add_many_loci(
    genotypes: pd.DataFrame,
    allele_freq: Parameter,
    inbreeding: Parameter,
    inbreeding_by: By,
    fst: Parameter,
    fst_by: By,
    null_freq: Parameter,
) -> None:
    """Add the variables to the current model. The arguments are those of `hardy_weinberg`."""
    study = count_study(_in_model_order(genotypes))
    dims = {"locus": dimension("locus", study.loci), "population": dimension("population", study.populations)}
    cells = dims["population"], dimension("genotype", study.genotype_labels)
    if inbreeding_by and is_zero(inbreeding):
        raise InputError(f'inbreeding_by is {inbreeding_by!r}, but inbreeding is 0. Add inbreeding="free".')
    if len(study.populations) == 1 and (fst_by or not (fst is None or is_zero(fst))):
        raise InputError("There is one population, so there is no F_ST. Leave out fst= and fst_by=.")

    def by_sample(name: str, given: Parameter, by: By) -> Variable:
        if by is None and isinstance(given, Variable | Mapping | pd.Series) and getattr(given, "ndim", 1) > 0:
            raise InputError(
                f'{name} has several values. Add {name}_by="locus" or "population", or give one.'
            )
        values = probability(name, given, () if by is None else (dims[by],))
        return values[:, None] if by == "locus" else values

    f = by_sample("inbreeding", inbreeding, inbreeding_by)
    drift = by_sample("fst", fst, fst_by) if len(study.populations) > 1 else 0.0
    if not is_zero(null_freq):
        null = parameter(
            "null_freq",
            null_freq,
            default=lambda: pm.Beta.dist(*_NULL_PRIOR),
            support=PROBABILITY,
            dims=[dims["locus"]],
        )[:, None]
        # Among the individuals that could be typed, a null allele acts exactly as more inbreeding does.
        f = (f + 2 * null * (1 - f)) / (1 + null * (1 - f))
    freq = _allele_freq(allele_freq, study)
    observed = data("observed_genotypes", study.counts, cells)
    pairs, first = data("genotype_alleles", study.pairs), data("first_alleles", study.first)
    ends = np.append(study.first_genotype[1:], len(study.pairs)) - 1
    running = observed.cumsum(axis=1)[:, ends].T
    sizes = pt.concatenate([running[:1], running[1:] - running[:-1]])
    zeros = np.zeros(study.sizes.shape)
    ManyLoci("genotypes", freq, f + zeros, drift + zeros, pairs, first, sizes, observed=observed, dims=cells)


def _in_model_order(genotypes: pd.DataFrame) -> pd.DataFrame:
    """Sort the loci and the populations as the current model does, if it has those dimensions already."""
    model = pm.modelcontext(None)
    loci, populations = (list(model.coords.get(model.name_for(d)) or ()) for d in ("locus", "population"))
    if set(loci) == set(genotypes.columns):
        genotypes = genotypes[loci]
    if set(populations) == set(genotypes.index.unique("population")):
        genotypes = genotypes.loc[populations]
    return genotypes


def _allele_freq(given: Parameter, study: Study) -> Variable:
    model, allele = pm.modelcontext(None), dimension("allele", study.allele_labels)
    if given is None or is_free(given):
        claim("allele_freq")
        freq = UniformFrequencies("allele_freq", study.locus_of_allele, dims=allele)
        # Estimating so many frequencies along with F_ST would shrink it by about one part in the populations.
        declare(model, likelihood=freq.name)
        return freq
    if is_prior(given) or isinstance(given, str | Variable):
        raise InputError(
            'With many loci, allele_freq is "free" or a frequency for each allele, labelled as in '
            f"{study.allele_labels[0]!r}. For another prior, call hardy_weinberg once for each locus."
        )
    values = fixed_value("allele_freq", given, PROBABILITY, [allele])
    sums = np.bincount(study.locus_of_allele, values)
    rule = "Give frequencies that sum to 1 at each locus."
    refuse_entries(abs(sums - 1) > _SUM_TOLERANCE, sums, "The sum of allele_freq", rule, [study.loci])
    return data("allele_freq", values / sums[study.locus_of_allele], [allele])
