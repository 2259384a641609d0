"""Does each position of a sequence family prefer residues of its own?

A profile HMM has a match state for each position k, which emits the residue a with probability e[k, a]. A
sequence may also skip positions, or insert residues between them. Given its path z in the alignment,

    P(x, z) = P(z | gap probabilities) Π_matches e[k, x[k]] Π_insertions background(x)

The three models differ in their prior on e.

Priors: each e[k] ~ Dirichlet(0.2, ..., 0.2) if "conserved", and Dirichlet(1, ..., 1) if "uniform". If
"identical", all positions share one e ~ Dirichlet(1, ..., 1). A gap opens with a probability ~ Beta(1, 19),
and goes on with one ~ Beta(2, 2).

In the textbook: the profile HMM of Example 26.
"""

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
