"""Does the tree change along an alignment, as it does after recombination?

Each column x[i] has a hidden topology z[i]. From one column to the next, the topology changes with
probability r, to any of the others alike. Summing over all paths z,

    P(x) = Σ_z P(z | r) Π_i P(x[i] | topology z[i])

Each rival has one topology throughout.

Priors: r (`breakpoint_rate`) ~ Beta(1, tract), and the first column's topology is uniform. The branch lengths
and the substitution model have the priors of phylogeny.py.

In the textbook: the phylo-HMM of Example 30.
"""

from pathlib import Path

import numpy as np
import pymc as pm

import likebayes_pm as lb


def build(
    alignment: Path | None = None,
    trees: Path | None = None,
    substitution: str = "HKY85",
    tract: float = 300.0,
) -> dict[str, pm.Model]:
    """A hidden chain of topologies, whose changes are recombination breakpoints, and its rivals without any.

    Parameters
    ----------
    alignment
        An alignment file. The default is an artificial recombinant: two apes and two macaques, in which one
        of each has swapped sites 301 to 600.
    trees
        A file of the candidate trees. Four sequences need none, as all three topologies are tried.
    substitution
        The substitution model, which all the topologies share.
    tract
        A typical number of sites between breakpoints: their rate per site has the prior Beta(1, tract).
    """
    sequences = mosaic() if alignment is None else lb.as_alignment(alignment)
    if not 0 < tract < np.inf:
        raise lb.InputError(f"tract is {tract}. Give a number of sites above 0.")
    if trees is not None:
        candidates = {f"tree{number}": tree for number, tree in enumerate(lb.read_trees(trees), 1)}
    elif len(sequences.taxa) == 4:
        tips, candidates = dict(enumerate(sequences.taxa)), {}
        for sister in (1, 2, 3):
            parents = [4 if tip in (0, sister) else 5 for tip in tips] + [5, -1]
            candidates[f"{tips[0]}+{tips[sister]}"] = lb.Tree.from_parents(tips, parents)
    else:
        raise lb.InputError(f"The alignment has {len(sequences.taxa)} sequences, not 4. Give --trees FILE.")
    if len(candidates) < 2:
        raise lb.InputError(f"{trees} has one tree. Give two or more.")
    with pm.Model() as model:
        change = pm.Beta("breakpoint_rate", 1.0, tract)
        stay = np.eye(len(candidates))
        transition = (1 - change) * stay + change * (1 - stay) / (len(candidates) - 1)
        uniform = np.full(len(candidates), 1 / len(candidates))
        lb.phylo_hmm(sequences, candidates, substitution, transition=transition, initial=uniform)
    rivals = {name: lb.phylogeny(sequences, tree, substitution) for name, tree in candidates.items()}
    return {"recombination": model, **rivals}


def mosaic() -> lb.Alignment:
    primates = lb.read_alignment(lb.example_data("primates.nex"))
    rows = primates.select(["Homo_sapiens", "Pan", "Macaca_fuscata", "M_mulatta"]).sequences()
    ape, monkey = rows["Pan"], rows["M_mulatta"]
    rows["Pan"] = ape[:300] + monkey[300:600] + ape[600:]
    rows["M_mulatta"] = monkey[:300] + ape[300:600] + monkey[600:]
    return lb.as_alignment(rows)
