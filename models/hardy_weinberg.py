"""Is a locus in Hardy-Weinberg equilibrium? Equilibrium against inbreeding and free genotype frequencies."""

from pathlib import Path

import pymc as pm

import likebayes_pm as lb


def build(genotypes: Path | None = None, counts: tuple[int, int, int] | None = None) -> dict[str, pm.Model]:
    """Three models of one locus, under uniform priors.

    Parameters
    ----------
    genotypes
        A file of genotypes, or of their counts, with any number of alleles.
    counts
        Without a file, the counts of AA, Aa and aa. The default is the textbook's sample, 81, 18 and 1.
    """
    if genotypes is not None and counts is not None:
        raise lb.InputError("Both genotypes and counts are given. Give the file or the counts.")
    observed = lb.genotype_counts(genotypes or counts or (81, 18, 1))
    return {
        "Hardy-Weinberg": lb.hardy_weinberg(observed),
        "inbreeding": lb.hardy_weinberg(observed, inbreeding="free"),
        "free multinomial": lb.multinomial(observed),
    }
