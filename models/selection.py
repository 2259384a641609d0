"""Is a gene under positive selection? Codon models with and without sites whose dN/dS exceeds 1.

Codon i changes to a codon j that differs at one base at the rate (Goldman and Yang 1994)

    Q[i, j] ∝ pi[j] * (kappa if it is a transition) * (omega if the amino acid changes).

M0 has one omega. M1a has a class of codons with omega0 < 1 and a class with omega = 1, and M2a adds one with
omega2 > 1. The branch and branch-site models give the foreground branches an omega of their own.

Priors: kappa / (1 + kappa), omega / (1 + omega) and omega0 are Uniform(0, 1); omega2 is LogNormal(0, 1.5) above 1;
the classes' shares are flat Dirichlet. The frequencies pi are counted; the lengths are as in `phylogeny`.

These are the models of PAML's codeml (Yang 2007), built on the tree model of the textbook's Example 28.
"""

import re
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
    # A tip such as human#1 is the taxon human with a mark, unless a sequence has that very name.
    taxon_of = {tip: tip if tip in codons.taxa else re.sub(r"\s*[#$]\d+$", "", tip) for tip in topology.taxa}
    marked = bool(topology.marks) or any(tip != taxon for tip, taxon in taxon_of.items())
    taxa, absent = split(foreground), set(taxon_of.values()) - set(codons.taxa)
    if set(codons.taxa) < set(taxon_of.values()):
        topology = topology.select(tip for tip, taxon in taxon_of.items() if taxon not in absent)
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
