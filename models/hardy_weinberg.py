"""Is a locus in Hardy-Weinberg equilibrium? Equilibrium against inbreeding and free genotype frequencies."""

from pathlib import Path

import pymc as pm

import likebayes_pm as lb


def build(genotypes: Path | None = None, counts: tuple[int, int, int] = (81, 18, 1)) -> dict[str, pm.Model]:
    """Three models of one locus, under uniform priors.

    Parameters
    ----------
    genotypes
        A file of genotypes, or of their counts, with any number of alleles.
    counts
        Without a file, the counts of AA, Aa and aa. The default is the textbook's sample.
    """
    observed = lb.genotype_counts(counts if genotypes is None else genotypes)
    return {
        "Hardy-Weinberg": lb.hardy_weinberg(observed),
        "inbreeding": lb.hardy_weinberg(observed, inbreeding="free"),
        "free multinomial": lb.multinomial(observed),
    }
