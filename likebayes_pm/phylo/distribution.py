"""The distribution of an alignment on a known tree."""

from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.likelihoods import find_likelihood
from likebayes_pm.core.options import checked
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.alignment_likelihood import PartitionedSites, constants
from likebayes_pm.phylo.ascertainment import constant_columns, log_variable
from likebayes_pm.phylo.process import Process, draw_sites, partition_of_sites
from likebayes_pm.phylo.pruning.ops import SiteTerms, symbolic_schedule
from likebayes_pm.phylo.pruning.traversal import joins_of


class PhylogeneticRV(SimulatedRV):
    """Its inputs are a `Process`, the partition of each site, and four constants."""

    likelihood = "likebayes_pm.phylo.routes:KnownTreeRoutes"
    name = "phylogenetic"
    signature = "(a,k,k),(b,k),(c,branch),(d,r),(e,r),(site),(branch),(code,k),(),()->(site,taxon)"
    dtype = "uint8"
    _print_name = ("Phylogenetic", "\\operatorname{Phylogenetic}")

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple:
        *_, parts, parents, _, _, _ = dist_params
        return parts.shape[-1], parents.min().astype("int64")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        *process, parts, parents, _, _, variable_only = parameters
        return draw_sites(rng, Process(*process), parts, parents, bool(variable_only))

    def log_density(
        self,
        value: Variable,
        matrices: Variable,
        roots: Variable,
        lengths: Variable,
        rates: Variable,
        weights: Variable,
        parts: Variable,
        parents: Any,
        meanings: Any,
        reversible: Any,
        variable_only: Any,
    ) -> Variable:
        if value.ndim != 2:
            raise NotImplementedError("Phylogenetic takes one alignment. Make a variable for each.")
        process = Process(matrices, roots, lengths, rates, weights)
        parents, meanings, reversible, variable_only = constants(parents, meanings, reversible, variable_only)
        joins, states = joins_of(parents, reroot=bool(reversible))[0], meanings.shape[1]
        prune = SiteTerms(states <= 4)
        terms = prune(symbolic_schedule(value, parts, meanings, joins), *process)
        if not variable_only:
            return terms
        # Lewis (2001): divide by the probability that a site of this partition is not constant.
        schedule = symbolic_schedule(*constant_columns(parts, int(parents.min()), states), meanings, joins)
        return terms - log_variable(prune(schedule, *process), states)[parts]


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
        process = Process(rate_matrix, frequencies, branch_length, rates, weights).as_tensors(meanings)
        flags = np.int8(reversible), np.int8(variable_only)
        fixed = (
            pt.constant(np.array(a)) for a in (as_tree(tree).parents, np.asarray(meanings, np.uint8), *flags)
        )
        return super().dist([*process, partition_of_sites(sites), *fixed], **kwargs)


class KnownTree(PartitionedSites):
    """An observed `Phylogenetic` variable."""

    @cached_property
    def parents(self) -> NDArray:
        return constants(self.parameters.parents)[0]

    def joins(self) -> NDArray:
        return joins_of(self.parents, reroot=bool(*constants(self.parameters.reversible)))[0]

    @cached_property
    def tree(self) -> Tree:
        """The topology, without lengths."""
        taxa, parents = self.alignment.taxa, np.array(self.parents)
        labels = ("",) * (len(parents) + 1 - len(taxa))
        return Tree(taxa=taxa, parents=parents, lengths=np.full(len(parents), np.nan), labels=labels)

    def processes(self, result: Any, max_draws: int | None) -> list[Process]:
        """The numerical parameters at each draw of a result."""
        return [Process(*arrays) for arrays in self.by_draw(result, self.process, max_draws)]


def known_tree(model: pm.Model, name: str | None = None) -> KnownTree:
    return find_likelihood(model, KnownTree, name, "alignment from phylogeny with a tree")
