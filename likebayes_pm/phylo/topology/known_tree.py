"""A model with an unknown tree, as the same model on one known tree."""

from copy import deepcopy

import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import graph_inputs

from likebayes_pm.core.graphs import rebuild, substitute
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.alignment_likelihood import constants
from likebayes_pm.phylo.distribution import Phylogenetic
from likebayes_pm.phylo.topology.distribution import UnknownTree, UnknownTreeRV


def model_on_tree(model: pm.Model, tree: Tree) -> pm.Model:
    """A copy of ``model`` with ``tree`` for its one unknown topology, and that tree's names for its branches.

    The tree must be unrooted and binary, with its tips in the order of the model's taxa.
    """

    def on_tree(node: Apply, inputs: list[Variable]) -> Variable | None:
        if not isinstance(node.op, UnknownTreeRV):
            return None
        _rng, _size, *process, _topology, sites, meanings, variable_only = inputs
        meanings, variable_only = constants(meanings, variable_only)
        return Phylogenetic.dist(
            tree, *process, sites=sites, meanings=meanings, reversible=True, variable_only=bool(variable_only)
        )

    topology = likelihoods(model, UnknownTree)[0].topology
    assert topology is not None
    named = [variable for variable in model.named_vars.values() if variable is not topology]
    old = [*named, *model.dim_lengths.values(), *(model.rvs_to_values[rv] for rv in model.observed_RVs)]
    shared = {v: deepcopy(v) for v in graph_inputs(old) if isinstance(v, SharedVariable)}
    copies = dict(zip(old, rebuild(substitute(old, shared), on_tree), strict=True))

    result, branch_dims = pm.Model(model=None), model.named_vars_to_dims.get(topology.name, ())
    for dim, labels in model.coords.items():
        labels = tree.node_names()[:-1] if dim in branch_dims else labels
        result.add_coord(dim, labels, length=copies[model.dim_lengths[dim]])
    for variable in named:
        new, name, dims = copies[variable], variable.name, model.named_vars_to_dims.get(variable.name)
        new.name, dims = name, dims and tuple(dims)
        if variable in model.free_RVs:
            result.register_rv(new, name, dims=dims, default_transform=model.rvs_to_transforms[variable])
        elif variable in model.observed_RVs:
            result.register_rv(new, name, dims=dims, observed=copies[model.rvs_to_values[variable]])
        elif variable in model.data_vars:
            result.register_data_var(new, dims=dims)
        else:
            (result.potentials if variable in model.potentials else result.deterministics).append(new)
            result.add_named_variable(new, dims=dims)
    return result
