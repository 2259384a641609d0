"""Which tree, and which substitution model? Evidence summed over every topology, from an alignment alone.

The sites x_i evolve independently along a tree with topology T and branch lengths t. A site of partition k has
that partition's substitution parameters theta_k and relative rate r_k:

    p(x | T, t, r, theta) = product over i of p(x_i | T, r_k t, theta_k)

Every unrooted binary topology is equally likely. The sum of t is Gamma(1, rate 0.1), split among the branches by a
flat Dirichlet, and the partitions' shares of the substitutions are flat Dirichlet too. theta has the priors of
`likebayes_pm.phylogeny`.

This is Example 28 of the textbook, with the tree unknown. The lengths' prior is from Rannala et al. (2012).
"""

from pathlib import Path

import pymc as pm

import likebayes_pm as lb

USUAL = {"dna": ("JC69", "HKY85", "HKY85+G4"), "protein": ("LG", "LG+G4"), "standard": ("Mk", "Mk+G4")}


def build(
    alignment: Path | None = None,
    substitution: list[str] | None = None,
    part: str | None = None,
    partitions: str | None = None,
    outgroup: list[str] | None = None,
) -> dict[str, pm.Model]:
    """One model for each substitution model, with the topology and the branch lengths unknown.

    Parameters
    ----------
    alignment
        A FASTA, PHYLIP, NEXUS, Clustal or Stockholm file. The default is mitochondrial DNA of 12 primates.
    substitution
        The models to compare, such as GTR+I+G4, or mixed to average over the groupings of the GTR rates.
        For DNA the default is JC69, HKY85 and HKY85+G4.
        One such as dna=GTR+G4,standard=Mkv+G4 gives partitions or alphabets their own.
    partitions
        A partition file of RAxML, IQ-TREE or MrBayes; charsets for those of a NEXUS alignment; or codon. Each
        partition has its own parameters and rate, and by default the model that its file names, or GTR+G4.
    part
        To read one part of a NEXUS file with mixed data: its number from 1 or its type, such as dna.
    outgroup
        The taxa to root the trees and figures on.
    """
    sequences = lb.read_alignment(alignment or lb.example_data("primates.nex"), part=part)
    return lb.rival_phylogenies(
        sequences, None, substitution, usual=USUAL, partitions=partitions, outgroup=outgroup
    )
