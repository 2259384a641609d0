"""Is a gene under positive selection? Codon models with and without sites whose dN/dS exceeds 1."""

from pathlib import Path
from typing import Any

import pymc as pm

import likebayes_pm as lb

SITE_MODELS = ("M0", "M1a", "M2a")
FOREGROUND_MODELS = ("M0", "two_ratio", "branch_site_A_null", "branch_site_A")


def build(
    alignment: Path | None = None,
    tree: Path | None = None,
    models: list[str] | None = None,
    foreground: list[str] | None = None,
    matrix: str = "GY94",
    frequencies: str = "F3x4",
    code: str = "standard",
) -> dict[str, pm.Model]:
    """One codon model of the alignment for each name, with free branch lengths.

    Parameters
    ----------
    alignment
        Coding DNA, aligned by codon. The default is the V3 region of HIV's envelope gene.
    tree
        A Newick or NEXUS file, in which #1 may mark the foreground. Tips without a sequence are left out, so
        that one species tree serves many genes.
    models
        Any of M0, M1a, M2a, M7, M8, M8a, two_ratio, free_ratio, branch_site_A and branch_site_A_null. The default
        is M0, M1a and M2a; or, with a foreground, M0, two_ratio and the two branch-site models.
    foreground
        The taxa on one side of the branch to test.
    matrix
        GY94 or MG94.
    frequencies
        F1x4, F3x4, F61 or equal.
    code
        The genetic code, by NCBI's number or by name, such as vertebrate_mitochondrial.
    """
    if alignment is None:
        alignment, tree = lb.example_data("hiv_env.fasta"), tree or lb.example_data("hiv_env.nwk")
    if tree is None:
        raise lb.InputError("Codon models need a tree. Give --tree FILE; `likebayes search-tree` finds one.")
    codons, topology = lb.codon_alignment(alignment, code), lb.read_tree(tree)
    taxa, absent = split(foreground), set(topology.taxa) - set(codons.taxa)
    marked = bool(topology.marks) or any(tip.endswith(("#1", "$1")) for tip in absent)
    if set(codons.taxa) < set(topology.taxa):
        topology = topology.select(tip for tip in topology.taxa if tip not in absent)
        if taxa and not (taxa := [taxon for taxon in taxa if taxon not in absent]):
            raise lb.InputError(f"{alignment} has none of the foreground's taxa. Leave this gene out.")
    names = split(models) or (FOREGROUND_MODELS if taxa or marked else SITE_MODELS)
    with_foreground = [name for name in names if name.lower().startswith(("two_ratio", "branch_site"))]
    if taxa and not with_foreground:
        raise lb.InputError(
            "None of these models has a foreground. Add two_ratio or branch_site_A to --models."
        )
    shared: dict[str, Any] = {"matrix": matrix, "frequencies": frequencies, "code": code}
    return {
        name: lb.codon_phylogeny(
            codons, topology, name, foreground=taxa if taxa and name in with_foreground else None, **shared
        )
        for name in names
    }


def split(words: list[str] | None) -> list[str]:
    return [word.strip() for text in words or () for word in text.split(",")]
