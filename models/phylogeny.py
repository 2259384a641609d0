"""Which substitution model best explains an alignment?

Each site evolves independently down a tree, as a continuous-time Markov chain with the rate matrix Q and the
frequencies π. Summing over the unseen states of the ancestors,

    P(column) = Σ π(root) Π_branches exp(Q t)[parent, child]

for branch lengths t. JC69 has equal rates and frequencies. K80 makes transitions κ times as fast as
transversions, HKY85 also frees π, and +G4 lets the sites' rates vary as a gamma distribution of shape α.

Priors: the tree's length ~ Gamma(1, rate 0.1), shared among the branches by Dirichlet(1, ..., 1);
κ / (1 + κ) ~ Uniform(0, 1); π ~ Dirichlet(1, 1, 1, 1); and α ~ Exponential(1).

In the textbook: the tree of Example 28, with Jukes-Cantor (Example 20), Kimura (Exercise 23) and gamma rates
(Example 29). The workshop works through the likelihood of one site.
"""

from pathlib import Path

import pymc as pm

import likebayes_pm as lb

USUAL = {
    "dna": ("JC69", "K80", "HKY85", "HKY85+G4"),
    "protein": ("WAG", "LG", "LG+G4"),
    "standard": ("Mk", "Mk+G4"),
}


def build(
    alignment: Path | None = None,
    tree: Path | None = None,
    substitution: list[str] | None = None,
    part: str | None = None,
    partitions: str | None = None,
    outgroup: list[str] | None = None,
) -> dict[str, pm.Model]:
    """One model of the alignment for each substitution model, with free branch lengths.

    Parameters
    ----------
    alignment
        A FASTA, PHYLIP, NEXUS, Clustal or Stockholm file. The default is mitochondrial DNA of 12 primates.
    tree
        A Newick or NEXUS file. The primates bring their own; otherwise, without one, the tree is unknown too.
    substitution
        The models to compare, such as GTR+I+G4. For DNA the default is JC69, K80, HKY85 and HKY85+G4.
        One such as dna=GTR+G4,standard=Mkv+G4 gives partitions or alphabets their own.
    partitions
        A partition file of RAxML, IQ-TREE or MrBayes; charsets for those of a NEXUS alignment; or codon. Each
        partition has its own parameters and rate, and by default the model that its file names, or GTR+G4.
    part
        To read one part of a NEXUS file with mixed data: its number from 1 or its type, such as dna.
    outgroup
        The taxa to root the trees and figures on.
    """
    if alignment is None:
        alignment, tree = lb.example_data("primates.nex"), tree or lb.example_data("primates.nwk")
    sequences = lb.read_alignment(alignment, part=part)
    topology = None if tree is None else lb.read_tree(tree)
    return lb.rival_phylogenies(
        sequences, topology, substitution, usual=USUAL, partitions=partitions, outgroup=outgroup
    )
