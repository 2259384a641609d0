"""The tree of a fitted model, and alignments simulated on a tree."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from likebayes_pm.core.checks import check_memory, interval_probability, whole_number
from likebayes_pm.core.errors import InputError, choose, listing
from likebayes_pm.core.factory.parameters import Parameter
from likebayes_pm.core.options import route
from likebayes_pm.io.sequences.alignment import Alignment, check_size, encode
from likebayes_pm.io.text import FilePath
from likebayes_pm.io.trees.newick import as_tree, write_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.hmm.likelihood import hidden_trees
from likebayes_pm.phylo.likelihood import KnownTree, known_tree
from likebayes_pm.phylo.model import phylogeny
from likebayes_pm.phylo.simulation import draw_sites
from likebayes_pm.phylo.substitution.names import parse_substitution
from likebayes_pm.phylo.substitution.proteins import PROTEIN_MODELS

_BYTES_A_SITE = 100  # for its label and its random numbers, beside one for each node


def length_draws(found: KnownTree, result: Any, partition: str | None) -> NDArray:
    """Branch lengths, as draw by branch."""
    [lengths] = found.at(result, [found.inputs[2]])
    rows = lengths.shape[1]
    if partition is None:
        return np.einsum(
            "dpb,p->db", lengths, np.bincount(found.parts % rows, minlength=rows) / len(found.parts)
        )
    names = found.labels("partition")
    return lengths[:, names.index(choose("partition", partition, names)) % rows]


@route
def fitted_tree(
    model: pm.Model, result: Any = None, *, partition: str | None = None, name: str | None = None
) -> Tree:
    """The model's tree, with the branch lengths of a fit or the mean ones of a posterior.

    Where partitions have their own lengths, these are averaged over sites unless ``partition`` picks one.
    ``name`` picks one of several alignments.
    """
    found = known_tree(model, name)
    tree = found.tree.with_lengths(length_draws(found, result, partition).mean(axis=0))
    return _in_branch_order(tree, found.labels("branch"))


def _in_branch_order(tree: Tree, branches: list[str]) -> Tree:
    """``tree`` with its tips in the order of a model's branches, so that its lengths can go back into it."""
    tips = tuple(branches[: len(tree.taxa)])
    return tree.select(tips) if tips != tree.taxa and set(tips) == set(tree.taxa) else tree


@route
def state_trees(model: pm.Model, result: Any = None, *, name: str | None = None) -> dict[Any, Tree]:
    """The tree of each state of a phylo-HMM, with lengths as in `fitted_tree` times the state's rate."""
    found = hidden_trees(model, name)
    lengths, rates, weights = found.at(result, found.inputs[2:5])
    scaled = (lengths * (rates * weights).sum(axis=-1, keepdims=True)).mean(axis=0)
    trees = {}
    for state, label in enumerate(found.states):
        parents, branches = found.forest.tree(state)
        own = np.append(scaled[state % len(scaled)], 0.0)[branches]
        tree = Tree.from_parents(dict(enumerate(found.alignment.taxa)), [*parents, -1], [*own, 0.0])
        trees[label] = _in_branch_order(tree, found.labels("branch"))
    return trees


@route
def write_fitted_tree(
    model: pm.Model,
    result: Any,
    path: FilePath,
    *,
    prob: float = 0.95,
    partition: str | None = None,
    name: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write `fitted_tree` as NEXUS for FigTree, with each branch's median and equal-tailed interval.

    Under a clock each node also gets its height and an interval, which FigTree can draw as node bars.
    """
    found, tail = known_tree(model, name), (1 - interval_probability(prob)) / 2
    quantities = {"length": length_draws(found, result, partition)}
    if found.named("root_age") in model.named_vars:
        quantities["height"] = heights = np.zeros((len(quantities["length"]), len(found.tree.parents) + 1))
        for node, parent in enumerate(found.tree.parents):
            heights[:, parent] = heights[:, node] + quantities["length"][:, node]
    annotations = {}
    for quantity, draws in quantities.items():
        annotations[f"{quantity}_median"] = np.median(draws, axis=0)
        if len(draws) > 1:
            annotations[f"{quantity}_{100 * prob:g}%_interval"] = np.quantile(
                draws, [tail, 1 - tail], axis=0
            ).T
    tree = found.tree.with_lengths(quantities["length"].mean(axis=0))
    write_tree(tree, path, annotations=annotations, overwrite=overwrite)


@route
def simulate_alignment(
    tree: Any,
    sites: int,
    substitution: str | None = None,
    *,
    alphabet: Any = None,
    random_seed: int | np.random.Generator | None = None,
    **parameters: Parameter,
) -> Alignment:
    """Simulate an alignment along the branches of ``tree``.

    ``substitution`` (by default JC69) and ``parameters`` are those of `phylogeny`, each given a value.
    ``alphabet`` is that of `read_alignment`; Mk has the states 0 and 1 unless it lists others.
    """
    tree, sites = as_tree(tree), whole_number(sites, "sites")
    check_size(len(tree.taxa), sites, "The simulated alignment")
    check_memory(sites * (len(tree.parents) + _BYTES_A_SITE), f"Simulating {sites:,} sites", "Ask for fewer.")
    if substitution is None and parameters.get("rate_matrix") is None:
        substitution = "JC69"
    base = str(substitution).strip().upper()
    alphabet = alphabet or (
        "protein" if base.startswith(PROTEIN_MODELS) else "standard" if base.startswith("MK") else "dna"
    )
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
    [process], structure = found.processes(None, 1), found.structure
    rng = np.random.default_rng(random_seed)
    drawn = draw_sites(rng, process, found.parts, structure.parents, bool(structure.variable_only))
    return replace(template, codes=np.ascontiguousarray(drawn.T))
