"""`simulate_alignment`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from likebayes_pm.core.checks import check_memory, whole_number
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.factory.parameters import Parameter
from likebayes_pm.core.options import route
from likebayes_pm.core.seeds import RandomSeed, generator
from likebayes_pm.io.sequences.alignment import Alignment, check_size, encode
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.phylo.distribution import known_tree
from likebayes_pm.phylo.model import phylogeny
from likebayes_pm.phylo.process import draw_sites
from likebayes_pm.phylo.substitution.names import parse_substitution
from likebayes_pm.phylo.substitution.proteins import PROTEIN_MODELS

_BYTES_A_SITE = 100  # for its label and its random numbers, beside one for each node


@route
def simulate_alignment(
    tree: Any,
    sites: int,
    substitution: str | None = None,
    *,
    alphabet: Any = None,
    random_seed: RandomSeed = None,
    **parameters: Parameter,
) -> Alignment:
    """Simulate an alignment along the branches of a tree.

    Parameters
    ----------
    tree
        A tree with branch lengths, in any form that `phylogeny` takes.
    sites
        The number of columns.
    substitution, **parameters
        As for `phylogeny`, with a value for each parameter. The default is JC69.
    alphabet
        As for `read_alignment`. Mk has the states 0 and 1 unless this lists others.
    random_seed
        A whole number or a Generator, to repeat the result.

    Returns
    -------
    Alignment

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> alignment = lb.simulate_alignment("(a:0.1,b:0.1,c:0.3);", 20_000, "K80", kappa=5, random_seed=1)
    >>> print(lb.pairwise_distances(alignment, "K80").loc["a", ["b", "c"]].values.round(1))
    [0.2 0.4]
    """
    tree, sites = as_tree(tree), whole_number(sites, "sites")
    check_size(len(tree.taxa), sites, "The simulated alignment")
    check_memory(sites * (len(tree.parents) + _BYTES_A_SITE), f"Simulating {sites:,} sites", "Ask for fewer.")
    if substitution is None and parameters.get("rate_matrix") is None:
        substitution = "JC69"
    base = str(substitution).strip().upper()
    if not alphabet and base.startswith(PROTEIN_MODELS):
        alphabet = "protein"
    elif not alphabet:
        alphabet = "standard" if base.startswith("MK") else "dna"
    template = encode(dict.fromkeys(tree.taxa, "?"), alphabet, "the alignment")
    frequencies = parameters.get("frequencies")
    if frequencies is None:
        custom = parameters.get("rate_matrix") is not None
        frequencies = parse_substitution(substitution, template, custom).frequencies
    if isinstance(frequencies, str) and frequencies == "counted":
        raise InputError(
            "There is no data to count frequencies in. Give numbers, as in frequencies=alignment.frequencies()."
        )
    codes = np.zeros((len(tree.taxa), sites), np.uint8)
    codes[0] = 1  # variable, as +ASC demands
    template = replace(template, codes=codes, own_states=False)
    if not parameters.get("clock"):
        parameters.setdefault("branch_length", "tree")
    with pm.Model(model=None) as model:
        phylogeny(template, tree, substitution, **parameters)
    if model.free_RVs:
        raise InputError(f"To simulate, give values for {listing(rv.name for rv in model.free_RVs)} too.")
    found = known_tree(model)
    [process] = found.processes(None, 1)
    drawn = draw_sites(generator(random_seed), process, found.parts, found.parents, found.variable_only)
    return replace(template, codes=np.ascontiguousarray(drawn.T))
