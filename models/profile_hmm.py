"""How specific are a family's positions? Profile HMMs with conserved, arbitrary and identical positions."""

from pathlib import Path

import numpy as np
import pymc as pm

import likebayes_pm as lb


def build(alignment: Path | None = None, concentration: float = 0.2) -> dict[str, pm.Model]:
    """Three profile HMMs of one alignment, which differ in the prior on their emissions.

    Parameters
    ----------
    alignment
        A multiple alignment of DNA or proteins. The default is four globins.
    concentration
        The Dirichlet concentration of each residue in the "conserved" model. Below 1, it expects a few
        residues to dominate each position.
    """
    family = lb.read_alignment(alignment or lb.example_data("globins4.sto"))
    residues = sorted(family.states)
    with pm.Model(coords={"residue": residues}) as identical:
        lb.profile_hmm(family, emission=pm.Dirichlet("composition", np.ones(len(residues)), dims="residue"))
    sparse = pm.Dirichlet.dist(np.full(len(residues), concentration))
    return {
        "conserved": lb.profile_hmm(family, emission=sparse),
        "uniform": lb.profile_hmm(family),
        "identical": identical,
    }
