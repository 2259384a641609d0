"""Which substitution model explains an alignment? JC69, K80, HKY85 and HKY85+G4 on one tree."""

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
    part
        For a NEXUS file with mixed data: the part to read, by its number from 1 or its type, such as dna.
    """
    if alignment is None:
        alignment, tree = lb.example_data("primates.nex"), tree or lb.example_data("primates.nwk")
    sequences = lb.read_alignment(alignment, part=part)
    topology = None if tree is None else lb.read_tree(tree)
    names = [name for text in substitution or USUAL[sequences.alphabet] for name in text.split(",")]
    return {name: lb.phylogeny(sequences, topology, name) for name in names}
