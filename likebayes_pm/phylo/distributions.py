"""The distribution of an alignment on a known tree."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray

import likebayes_pm.phylo.shortcuts  # noqa: F401  (registers them)
from likebayes_pm.io.newick import as_tree
from likebayes_pm.phylo.variables import PhylogeneticRV, with_group_axis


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
        sites = pt.as_tensor(sites)
        parts = pt.zeros((sites,), "int32") if sites.ndim == 0 else sites.astype("int32")
        structure = (
            as_tree(tree).parents,
            np.asarray(meanings, np.uint8),
            bool(reversible),
            bool(variable_only),
        )
        return super().dist([*process, parts, *(pt.constant(np.array(s)) for s in structure)], **kwargs)
