"""Are some parts of a genome alignment conserved, or is all of it neutral?

Each column x[i] has a hidden state z[i], conserved or neutral, and the states form a Markov chain with the
transition matrix T. A neutral column evolves on the neutral tree, and a conserved one on the same tree with
every branch multiplied by ρ. Summing over all paths z,

    P(x) = Σ_z π(z[1]) P(x[1] | tree of z[1]) Π_i T(z[i-1], z[i]) P(x[i] | tree of z[i])

where π is the chain's stationary distribution. The rival has the neutral tree everywhere.

Priors: ρ (`relative_rate`) ~ Uniform(0, 1), and each row of T ~ Dirichlet(1, 1). A neutral model that is
estimated has the priors of phylogeny.py.

In the textbook: the phylo-HMM of Example 30.
"""

from pathlib import Path
from typing import Any

import pymc as pm

import likebayes_pm as lb


def build(
    alignment: Path | None = None,
    neutral: Path | None = None,
    tree: Path | None = None,
    substitution: str | None = None,
    chrom: str | None = None,
    start: int = 0,
) -> dict[str, pm.Model]:
    """The model of phastCons (Siepel et al. 2005), in which conserved sites evolve on a shrunken tree.

    Parameters
    ----------
    alignment
        A MAF or FASTA file, whose first sequence is the reference. The default is 15,000 columns of human,
        mouse, rat and cow, which bring their own neutral model.
    neutral
        A neutral model from phyloFit (.mod), to hold fixed.
    tree
        Without a neutral model, a tree whose branch lengths are to be estimated too.
    substitution
        The substitution model to estimate on that tree, by default HKY85.
    chrom
        The reference's chromosome: its name for FASTA, or the one to read from a MAF file with several.
    start
        For FASTA, the position of the reference's first base, from 0.
    """
    if alignment is None:
        alignment = lb.example_data("hmrc.fasta")
        neutral = neutral or (None if tree else lb.example_data("hmrc.mod"))
    if (neutral is None) == (tree is None):
        raise lb.InputError("Give either a neutral model (--neutral FILE.mod) or a tree (--tree FILE).")
    if neutral and substitution:
        raise lb.InputError(
            "The neutral model fixes the substitution model. Give --substitution with --tree only."
        )
    sequences = lb.as_alignment(lb.read_alignment(alignment, chrom=chrom))
    if sequences.positions is None:
        sequences = sequences.placed(chrom=chrom, start=start)
    elif start:
        raise lb.InputError(f"{alignment} has its own coordinates. Leave out --start.")
    shared: dict[str, Any] = (
        lb.read_tree_model(neutral) if neutral else {"tree": tree, "substitution": substitution or "HKY85"}
    )
    shared["tree"] = lb.as_tree(shared["tree"]).select(sequences.taxa)
    return {
        "conserved elements": lb.phylo_hmm(sequences, states=["conserved", "neutral"], **shared),
        "neutral only": lb.phylogeny(sequences, **shared),
    }
