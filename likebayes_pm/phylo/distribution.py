"""The distribution of an alignment on a known tree."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.labels import positions
from likebayes_pm.core.likelihoods import find_likelihood
from likebayes_pm.core.options import checked
from likebayes_pm.core.protocols import NewData, SampleSpace
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.alignment_likelihood import AlignmentLikelihood, constants
from likebayes_pm.phylo.partitions import site_partitions
from likebayes_pm.phylo.process import Process, draw_sites, partition_of_sites
from likebayes_pm.phylo.pruning.ops import SiteTerms, symbolic_schedule
from likebayes_pm.phylo.pruning.traversal import joins_of
from likebayes_pm.phylo.substitution.names import refuse_constant_sites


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
        count = parts.max() + 1
        which = pt.arange(count * states)
        constant = pt.tile((which % states).astype("uint8")[:, None], (1, int(parents.min())))
        schedule = symbolic_schedule(constant, (which // states).astype("int32"), meanings, joins)
        unvarying = pt.exp(prune(schedule, *process)).reshape((count, states)).sum(axis=1)
        return terms - pt.log(pt.maximum(1 - unvarying, 1e-15))[parts]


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


class KnownTree(AlignmentLikelihood):
    """An observed `Phylogenetic` variable."""

    @cached_property
    def parents(self) -> NDArray:
        return constants(self.parameters.parents)[0]

    @cached_property
    def variable_only(self) -> bool:
        return bool(*constants(self.parameters.variable_only))

    def joins(self) -> NDArray:
        return joins_of(self.parents, reroot=bool(*constants(self.parameters.reversible)))[0]

    @cached_property
    def parts(self) -> NDArray:
        """For each site, the row of the parameters that it takes."""
        return current_values([self.parameters.parts])[0]

    @property
    def partitions(self) -> NDArray:
        """The partition of each site. Under Mk, `parts` divides these further by their sets of states."""
        if not self.alignment.own_states:
            return self.parts
        return self.parts % max(len(self.labels("partition")), 1)

    @cached_property
    def tree(self) -> Tree:
        """The topology, without lengths."""
        taxa, parents = self.alignment.taxa, np.array(self.parents)
        labels = ("",) * (len(parents) + 1 - len(taxa))
        return Tree(taxa=taxa, parents=parents, lengths=np.full(len(parents), np.nan), labels=labels)

    def processes(self, result: Any, max_draws: int | None) -> list[Process]:
        """The numerical parameters at each draw of a result."""
        return [Process(*arrays) for arrays in self.by_draw(result, self.process, max_draws)]

    def sample_space(self) -> SampleSpace:
        return replace(super().sample_space(), given="each site being variable" if self.variable_only else "")

    def new_data(self, data: Any, **more: Any) -> NewData:
        partitions, data = more.pop("partitions", None), self.read(data)
        names = self.labels("partition")
        if partitions is not None:
            if not names:
                raise InputError("The model has no partitions. Leave partitions= out, or build a new model.")
            data, given, parts, _ = site_partitions(partitions, data)
            order = np.argsort(positions(given, names, "partitions"))
            more[self.named("site_partition")] = order[parts].astype(np.int32)
        elif data.n_sites != len(self.parts) and len(names) == 1:
            more[self.named("site_partition")] = np.zeros(data.n_sites, np.int32)
        elif data.n_sites != len(self.parts) and self.partitions.any():
            raise InputError(
                f"The model's partitions cover {len(self.parts)} sites, not {data.n_sites}. Pass partitions=."
            )
        new = super().new_data(data, **more)
        if self.variable_only:
            refuse_constant_sites(data)
        return new


def known_tree(model: pm.Model, name: str | None = None) -> KnownTree:
    return find_likelihood(model, KnownTree, name, "alignment from phylogeny with a tree")
