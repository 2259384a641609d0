"""The distribution of an alignment whose rate matrix depends on the class of a site and the group of a branch."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable
from scipy.special import softmax

from likebayes_pm.core.checks import as_numbers, refuse_entries
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.graphs import random_parents, shape_of
from likebayes_pm.core.options import checked
from likebayes_pm.core.protocols import HiddenStates, Point
from likebayes_pm.inference.model.simulation import prior_draws
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.phylo.alignment_likelihood import constants
from likebayes_pm.phylo.process import Process, draw_sites
from likebayes_pm.phylo.pruning.ops import ClassTerms, MixtureTerms, schedule_for, symbolic_schedule
from likebayes_pm.phylo.pruning.schedule import site_patterns
from likebayes_pm.phylo.pruning.traversal import joins_of
from likebayes_pm.phylo.routes import KnownTreeRoutes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PRIOR_STARTS = 4


def _grouped_joins(parents: NDArray, groups: NDArray, reversible: Any) -> NDArray:
    joins = joins_of(parents, reroot=bool(reversible))[0]
    return np.column_stack([joins, groups[joins[:, 2]]]).astype(np.int32)


def _draw(
    rng: np.random.Generator, process: Process, shares: NDArray, sites: int, parents: NDArray, groups: NDArray
) -> NDArray:
    classes = rng.choice(len(shares), sites, p=shares / shares.sum())
    return draw_sites(rng, process, classes, parents, groups=groups)


class MixturePhylogeneticRV(SimulatedRV):
    """Its inputs are a `Process` over classes and groups, the classes' weights, a 0 a site, and four constants."""

    likelihood = "likebayes_pm.phylo.mixture.distribution:SiteMixture"
    name = "mixture_phylogenetic"
    signature = (
        "(m,g,k,k),(b,k),(c,branch),(d,r),(e,r),(m),(site),(branch),(branch),(code,k),()->(site,taxon)"
    )
    dtype = "uint8"
    _print_name = ("MixturePhylogenetic", "\\operatorname{MixturePhylogenetic}")

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple:
        *_, parts, parents, _, _, _ = dist_params
        return parts.shape[-1], parents.min().astype("int64")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        *process, class_weights, parts, parents, groups, _, _ = parameters
        return _draw(rng, Process(*process), class_weights, len(parts), parents, groups)

    def log_density(
        self,
        value: Variable,
        matrices: Variable,
        roots: Variable,
        lengths: Variable,
        rates: Variable,
        weights: Variable,
        class_weights: Variable,
        parts: Variable,
        parents: Any,
        groups: Any,
        meanings: Any,
        reversible: Any,
    ) -> Variable:
        if value.ndim != 2:
            raise NotImplementedError("MixturePhylogenetic takes one alignment. Make a variable for each.")
        parents, groups, meanings, reversible = constants(parents, groups, meanings, reversible)
        schedule = symbolic_schedule(value, parts, meanings, _grouped_joins(parents, groups, reversible))
        prune = MixtureTerms(meanings.shape[1] <= 4)
        return prune(schedule, matrices, roots, lengths, rates, weights, class_weights)


class MixturePhylogenetic(pm.Discrete):
    r"""An alignment whose sites fall into hidden classes, each with a rate matrix for each group of branches.

    .. math:: p(x) = \prod_s \sum_m v_m \sum_c w_c \sum_z \pi_{m, z_0}
        \prod_b \exp(Q_{m, g(b)} r_c t_b)_{z_{\mathrm{top}(b)} z_b}

    The value is that of `Phylogenetic`, and so are the arguments not listed here. `mixture_phylogeny` builds a
    whole model around it.

    Parameters
    ----------
    rate_matrices : (class, group, state, state)
        :math:`Q`, from row to column. The diagonals are not read.
    frequencies : (state,) or (class, state)
        :math:`\pi`, the distribution at the root.
    class_weights : (class,)
        :math:`v`, which must sum to 1. By default there is one class.
    branch_groups : (branch,) array of int
        :math:`g`, from 0. By default there is one group.
    sites : int
        The number of sites.

    Examples
    --------
    >>> import numpy as np
    >>> import likebayes_pm as lb
    >>> slow, fast = np.full((2, 2), 0.1), np.full((2, 2), 2.0)
    >>> sites = lb.MixturePhylogenetic.dist(
    ...     "(a,b,c);", [[slow], [fast]], [0.5, 0.5], [0.1, 0.2, 0.3], [0.9, 0.1], sites=5, meanings=np.eye(2)
    ... )
    >>> sites.ndim
    2
    """

    rv_op = MixturePhylogeneticRV()

    @classmethod
    @checked
    def dist(
        cls,
        tree: Any,
        rate_matrices: Any,
        frequencies: Any,
        branch_length: Any,
        class_weights: Any = (1.0,),
        branch_groups: Any = 0,
        *,
        rates: Any = (1.0,),
        weights: Any = (1.0,),
        sites: Any,
        meanings: NDArray,
        reversible: bool = False,
        **kwargs: Any,
    ) -> Any:
        parents, states = as_tree(tree).parents, np.shape(meanings)[1]
        groups = as_numbers(branch_groups, "branch_groups")
        if groups.shape not in ((), parents.shape):
            raise InputError(
                f"branch_groups has shape {groups.shape}. Give one for each of {len(parents)} branches."
            )
        refuse_entries((groups < 0) | (groups % 1 != 0), groups, "branch_groups", "Number the groups from 0.")
        matrices, shares = as_floats(rate_matrices), as_floats(class_weights)
        needed = (*shape_of(shares), int(groups.max()) + 1, states, states)
        if (shape := shape_of(matrices)) != needed or len(shape) != 4:
            raise InputError(
                f"rate_matrices has shape {shape}, but the classes, groups and states make {needed}. Match them."
            )
        rows = [pt.atleast_2d(as_floats(value)) for value in (frequencies, branch_length, rates, weights)]
        fixed = (
            parents,
            np.full(len(parents), groups, np.int32),
            np.asarray(meanings, np.uint8),
            np.int8(reversible),
        )
        parts = pt.zeros((sites,), "int32")
        return super().dist(
            [matrices, *rows, shares, parts, *(pt.constant(np.array(a)) for a in fixed)], **kwargs
        )


def as_floats(value: Any) -> Variable:
    """Numbers, an expression, or a list of either, as one tensor."""
    if isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
        return pt.stack([as_floats(item) for item in value])
    return value.astype("float64") if isinstance(value, Variable) else pt.as_tensor(np.asarray(value, float))


class SiteMixture(KnownTreeRoutes, HiddenStates):
    """An observed `MixturePhylogenetic` variable."""

    variable_only = False

    @cached_property
    def groups(self) -> NDArray:
        """The group of each branch."""
        return constants(self.parameters.groups)[0]

    def hidden_states(self) -> int:
        return shape_of(self.parameters.class_weights)[0]

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        """Classes that start alike would stay alike, so an optimiser also gets your variables from their priors."""
        [usual] = super().starts(rng, count)
        parents = random_parents(self.model, [self.parameters.matrices])
        own = [rv.name for rv in parents if rv in self.model.free_RVs and rv.name not in usual]
        if count is not None or self.hidden_states() == 1 or not own:
            return [usual]
        try:
            draws = prior_draws(self.model, _PRIOR_STARTS, rng)
        except NotImplementedError:  # an improper prior; without any starts, the optimiser scatters its own
            return []
        return [usual, *(usual | {name: draws[name][i] for name in own} for i in range(_PRIOR_STARTS))]

    def mixtures(self, result: Any, max_draws: int | None) -> Iterator[tuple[Process, NDArray]]:
        """The process and the classes' weights at each draw of a result."""
        for *process, shares in self.by_draw(
            result, [*self.process, self.parameters.class_weights], max_draws
        ):
            yield Process(*process), shares

    def processes(self, result: Any, max_draws: int | None) -> list[Process]:
        processes = [process for process, _ in self.mixtures(result, max_draws)]
        if processes[0].matrices.shape[:2] != (1, 1):
            raise ModelError(
                "This needs one rate matrix for all sites and branches, and the model has several. Use a model "
                "with one, such as M0, or see site_classes and site_omegas."
            )
        return [process._replace(matrices=process.matrices[0]) for process in processes]

    def class_probabilities(self, result: Any, max_draws: int) -> NDArray:
        """Draw by site by class: the probability of each class given the site's column."""
        joins = _grouped_joins(self.parents, self.groups, *constants(self.parameters.reversible))
        schedule = schedule_for(self.value, self.parts, self.meanings, joins)
        prune, found = ClassTerms(self.meanings.shape[1] <= 4), []
        for process, shares in self.mixtures(result, max_draws):
            with np.errstate(divide="ignore"):
                terms = (prune.run(schedule, *process, shares)[0].T + np.log(shares))[site_patterns(schedule)]
            if len(impossible := self.site_labels()[terms.max(axis=1) == -np.inf]):
                raise ModelError(
                    f"Site {impossible[0]} has probability zero in every class. Free the values that forbid it."
                )
            found.append(softmax(terms, axis=1))
        return np.array(found)

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray:
        [(process, shares)], missing = self.mixtures(point, 1), self.meanings.all(axis=1)[self.value]
        drawn = _draw(rng, process, shares, count * len(self.value), self.parents, self.groups)
        return np.where(missing, self.value, drawn.reshape(count, *self.value.shape))

    def figures(self, result: Any) -> dict[str, "Figure"]:
        from likebayes_pm.phylo.plots import plot_tree  # Matplotlib is slow to import

        return {"The tree": plot_tree(self.model, result, name=self.rv.name)}
