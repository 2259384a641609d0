"""Are the genotypes in Hardy-Weinberg equilibrium, and if not, why not?

With allele frequencies p and inbreeding f, which is 0 in equilibrium,

    P(ii) = p[i]² + f p[i] (1 - p[i])        P(ij) = 2 p[i] p[j] (1 - f)

At one locus the rivals are inbreeding, and a free frequency for each genotype. At many loci they are inbreeding,
null alleles, and both; each population's frequencies then drift from p by F_ST (Balding and Nichols 1995).

Priors: a null allele's frequency ~ Beta(0.5, 8). Every other prior is uniform.

In the textbook: Examples 1 and 11, and the comparison after Example 14.
"""

from functools import partial
from pathlib import Path
from typing import Literal

import pymc as pm

import likebayes_pm as lb

By = Literal["locus", "population"]


def build(
    genotypes: Path | None = None,
    counts: tuple[int, int, int] | None = None,
    inbreeding_by: By | None = None,
    fst_by: By | None = None,
) -> dict[str, pm.Model]:
    """Three models of one locus, or four of many loci.

    Parameters
    ----------
    genotypes
        A file of genotypes, or of their counts, with any number of alleles. Or many loci: a Genepop, FSTAT or
        STRUCTURE file, or a table of individuals by loci.
    counts
        Without a file, the counts of AA, Aa and aa. The default is the textbook's sample, 81, 18 and 1.
    inbreeding_by
        With many loci, give each locus or each population its own F_IS.
    fst_by
        The same for F_ST.
    """
    if genotypes is not None and counts is not None:
        raise lb.InputError("Both genotypes and counts are given. Give the file or the counts.")
    if genotypes is not None and lb.has_many_loci(genotypes):
        loci = partial(lb.hardy_weinberg, lb.read_genotypes(genotypes), fst_by=fst_by)
        inbred = partial(loci, inbreeding="free", inbreeding_by=inbreeding_by)
        return {
            "Hardy-Weinberg": loci(),
            "inbreeding": inbred(),
            "null alleles": loci(null_freq="free"),
            "inbreeding and null alleles": inbred(null_freq="free"),
        }
    if inbreeding_by or fst_by:
        raise lb.InputError("inbreeding_by and fst_by need a file of many loci. Leave them out.")
    observed = lb.genotype_counts(genotypes or counts or (81, 18, 1))
    return {
        "Hardy-Weinberg": lb.hardy_weinberg(observed),
        "inbreeding": lb.hardy_weinberg(observed, inbreeding="free"),
        "free multinomial": lb.multinomial(observed),
    }
