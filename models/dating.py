r"""When did these lineages split, and is the clock strict? A time tree under each of three clocks.

A branch's length is its rate times its duration, :math:`r_b (t_{parent(b)} - t_b)`. Under the strict clock every
branch has the rate :math:`\mu`. Under the lognormal clock (Drummond et al. 2006), :math:`\log r_b` is independently
Normal(:math:`\log \mu`, :math:`\sigma`). Under the autocorrelated clock (Thorne et al. 1998) it is a Brownian
motion along the tree.

Priors: :math:`\mu` ~ LogNormal(log(0.02 / T), 2.5) and :math:`\sigma` ~ Exponential(mean 1/3), where T is the
period of sampling or the oldest calibration. The ages follow the coalescent if the tips have dates, and otherwise a
birth-death process. docs/dating.md has their priors.
"""

from pathlib import Path
from typing import Any

import pymc as pm

import likebayes_pm as lb


def build(
    alignment: Path | None = None,
    tree: Path | None = None,
    dates: Path | None = None,
    calibrations: Path | None = None,
    substitution: str | None = None,
    clock: list[str] | None = None,
    tree_prior: list[str] | None = None,
    outgroup: list[str] | None = None,
) -> dict[str, pm.Model]:
    """One dated model for each clock and tree prior.

    Parameters
    ----------
    alignment
        A FASTA, PHYLIP, NEXUS, Clustal or Stockholm file. The default is the envelope gene of 17 dengue viruses.
    tree
        A Newick or NEXUS file. If it is unrooted and there is no outgroup, the dates root it. Without one, the
        maximum-likelihood tree is searched for.
    dates
        A table of taxa and their dates. Without it or calibrations, each taxon's name must end in its date.
    calibrations
        A table with the columns clade, lower and upper: taxa parted by spaces, and soft bounds on their age.
    substitution
        The substitution model. For DNA the default is HKY85+G4.
    clock
        The clocks to compare. The default is strict, lognormal and autocorrelated.
    tree_prior
        The tree priors to compare: coalescent, exponential_growth, skygrid, yule or birth_death. The default is
        the coalescent with dates, and birth_death without.
    outgroup
        The taxa on one side of the root.
    """
    if alignment is None:
        alignment, tree = lb.example_data("dengue4.fasta"), tree or lb.example_data("dengue4.nwk")
    sequences = lb.read_alignment(alignment)
    substitution = substitution or ("HKY85+G4" if sequences.alphabet == "dna" else None)
    topology = lb.search_tree(sequences, substitution).tree if tree is None else lb.read_tree(tree)
    tip_dates = dates or (None if calibrations else "names")
    if outgroup:
        topology = topology.rooted(*_split(outgroup))
    elif not topology.is_rooted and tip_dates:
        topology = lb.root_to_tip(topology, tip_dates, permutations=0).tree
    clocks, priors = _split(clock or ["strict,lognormal,autocorrelated"]), _split(tree_prior or [])
    return {
        f"{name}, {prior}" if len(priors) > 1 else name: lb.dated_phylogeny(
            sequences,
            topology,
            substitution,
            dates=tip_dates,
            calibrations=calibrations,
            clock=name,
            tree_prior=prior,
        )
        for name in clocks
        for prior in priors or [None]
    }


def _split(values: list[str]) -> list[Any]:
    return [name.strip() for text in values for name in text.split(",")]
