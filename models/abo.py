"""Do ABO blood groups follow from three alleles in equilibrium?

The alleles A, B and O have the frequencies p, q and r, and O is recessive. Under random mating,

    P(A) = p² + 2pr    P(B) = q² + 2qr    P(AB) = 2pq    P(O) = r²

and the counts of the four groups are multinomial. The rival leaves the four probabilities free.

Priors: (p, q, r) ~ Dirichlet(1, 1, 1), and Dirichlet(1, 1, 1, 1) for the rival.

In the textbook: the Hardy-Weinberg model of Example 1, with the genotypes as the hidden data of section 3.
"""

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


def in_plain_pymc() -> dict[str, pm.Model]:
    """The default models, written without the factories."""
    counts = [186, 38, 13, 284]
    with pm.Model() as three_alleles:
        p, q, r = pm.Dirichlet("allele_freq", [1, 1, 1])
        groups = pm.math.stack([p**2 + 2 * p * r, q**2 + 2 * q * r, 2 * p * q, r**2])
        pm.Multinomial("counts", sum(counts), groups, observed=counts)
    with pm.Model() as free:
        pm.Multinomial("counts", sum(counts), pm.Dirichlet("probs", [1, 1, 1, 1]), observed=counts)
    return {"three alleles": three_alleles, "free multinomial": free}
