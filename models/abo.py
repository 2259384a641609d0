"""Do ABO blood groups follow from three alleles in equilibrium? Gene counting against free frequencies."""

import pymc as pm

import likebayes_pm as lb


def build(counts: tuple[int, int, int, int] = (186, 38, 13, 284)) -> dict[str, pm.Model]:
    """Two models of blood groups, in which the allele O is recessive.

    Parameters
    ----------
    counts
        The numbers of people in the groups A, B, AB and O.
    """
    groups = dict(zip(("A", "B", "AB", "O"), counts, strict=True))
    return {
        "three alleles": lb.hardy_weinberg(groups, phenotypes="ABO"),
        "free multinomial": lb.multinomial(groups),
    }
