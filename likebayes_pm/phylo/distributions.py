"""The distributions of an alignment on known trees."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import refuse_entries
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.supports import is_random
from likebayes_pm.core.graphs import current_values, shape_of
from likebayes_pm.core.options import checked
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.phylo.distribution import PhylogeneticRV, with_group_axis
from likebayes_pm.phylo.hmm.distribution import PhyloHMMRV


def _check_states(matrices: Variable, meanings: NDArray) -> None:
    """The kernels lay out their rows by the states of ``meanings``, and do not check bounds."""
    shape, states = shape_of(matrices)[1:], np.shape(meanings)[1]
    if shape != (states, states):
        raise InputError(f"rate_matrix has shape {shape}, but meanings has {states} states. Match them.")


class Phylogenetic(pm.Discrete):
    r"""An alignment whose sites evolve independently down a tree.

    .. math:: p(x) = \prod_s \sum_c w_c \sum_z \pi_{z_0} \prod_b \exp(Q r_c t_b)_{z_{\mathrm{top}(b)} z_b}

    The value is a site by taxon array of codes, such as ``alignment.select(tree.taxa).codes.T``, and the
    density has one term a site. The first five numerical parameters may have a first axis over partitions.

    Parameters
    ----------
    tree : Tree
        The topology. Its order of tips and of branches is the one used here.
    rate_matrix : (state, state)
        :math:`Q`, from row to column. It need not be reversible; its diagonal is not read.
    frequencies : (state,)
        :math:`\pi`, the distribution at the root.
    branch_length : (branch,)
        :math:`t`.
    rates, weights : (category,)
        :math:`r` and :math:`w`. By default there is one category, of rate 1.
    sites : int or (site,)
        The number of sites, or the partition of each.
    meanings : (code, state) array
        The states that each code allows: ``alignment.meanings``. The first codes are the states.
    reversible : bool
        A promise that Q is reversible with respect to :math:`\pi`, which allows a faster order of pruning.
    variable_only : bool
        Condition each site on not being constant.
    """

    rv_op = PhylogeneticRV()

    @classmethod
    @checked
    def dist(
        cls,
        tree: Any,
        rate_matrix: Any,
        frequencies: Any,
        branch_length: Any,
        rates: Any = (1.0,),
        weights: Any = (1.0,),
        *,
        sites: Any,
        meanings: NDArray,
        reversible: bool = False,
        variable_only: bool = False,
        **kwargs: Any,
    ) -> Any:
        process = with_group_axis(rate_matrix, frequencies, branch_length, rates, weights)
        _check_states(process[0], meanings)
        sites = pt.as_tensor(sites)
        if sites.ndim and not is_random(sites):
            [given] = current_values([sites])
            refuse_entries(given < 0, given, "sites", "Number the partitions from 0.")
        parts = pt.zeros((sites,), "int32") if sites.ndim == 0 else sites.astype("int32")
        structure = (
            as_tree(tree).parents,
            np.asarray(meanings, np.uint8),
            np.int8(reversible),
            np.int8(variable_only),
        )
        return super().dist([*process, parts, *(pt.constant(np.array(s)) for s in structure)], **kwargs)


class PhyloHMM(pm.Discrete):
    """An alignment in which a hidden Markov chain along the sites picks the tree and model of each.

    The states are summed out, and the density has one term a site: its log probability given those before.
    Arguments not listed here are those of `Phylogenetic`, with states in the place of partitions.

    Parameters
    ----------
    trees : sequence of Tree
        One for each state, all with the same tips in the same order.
    initial : (state,)
    transition : (state, state)
        From row to column.
    branches : sequence of integer arrays, optional
        For each tree, the entry of ``branch_length`` that each branch takes. By default its own number.
    sites : int
    """

    rv_op = PhyloHMMRV()

    @classmethod
    @checked
    def dist(
        cls,
        trees: Sequence[Any],
        initial: Any,
        transition: Any,
        rate_matrix: Any,
        frequencies: Any,
        branch_length: Any,
        rates: Any = (1.0,),
        weights: Any = (1.0,),
        *,
        sites: Any,
        meanings: NDArray,
        branches: Sequence[NDArray] | None = None,
        reversible: bool = False,
        **kwargs: Any,
    ) -> Any:
        trees = [as_tree(tree) for tree in trees]
        if len({tree.taxa for tree in trees}) != 1:
            raise InputError(
                "The trees differ in their tips or in their order. Use tree.select(taxa) on each."
            )
        forest = np.full((2, len(trees), max(len(tree.parents) for tree in trees)), -1, np.int32)
        for state, tree in enumerate(trees):
            count = len(tree.parents)
            forest[:, state, :count] = tree.parents, np.arange(count) if branches is None else branches[state]
        process = with_group_axis(rate_matrix, frequencies, branch_length, rates, weights)
        _check_states(process[0], meanings)
        chain = [pt.as_tensor(initial).astype("float64"), pt.as_tensor(transition).astype("float64")]
        structure = map(pt.constant, (*forest, np.asarray(meanings, np.uint8), np.array(reversible, np.int8)))
        return super().dist([*process, *chain, pt.as_tensor(sites).astype("int64"), *structure], **kwargs)
