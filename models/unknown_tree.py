"""Which tree, and which substitution model? Evidence summed over every topology, from an alignment alone."""

from pathlib import Path

import pymc as pm

import likebayes_pm as lb

USUAL = {"dna": ("JC69", "HKY85", "HKY85+G4"), "protein": ("LG", "LG+G4"), "standard": ("Mk", "Mk+G4")}


def build(
    alignment: Path | None = None, substitution: list[str] | None = None, part: str | None = None
) -> dict[str, pm.Model]:
    """One model for each substitution model, with the topology and the branch lengths unknown.

    Parameters
    ----------
    alignment
        A FASTA, PHYLIP, NEXUS, Clustal or Stockholm file. The default is mitochondrial DNA of 12 primates.
    substitution
        The models to compare, such as GTR+I+G4, or mixed to average over the groupings of the GTR rates.
        For DNA the default is JC69, HKY85 and HKY85+G4.
    part
        For a NEXUS file with mixed data: the part to read, by its number from 1 or its type, such as dna.
    """
    sequences = lb.read_alignment(alignment or lb.example_data("primates.nex"), part=part)
    names = [name.strip() for text in substitution or USUAL[sequences.alphabet] for name in text.split(",")]
    return {name: lb.phylogeny(sequences, substitution=name) for name in names}
