"""A model's posterior over one unknown tree, compiled from its graph for the sampler's kernels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.logprob.transforms import IntervalTransform, LogOddsTransform, LogTransform, SimplexTransform
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from likebayes_pm._backend.graphs import BoundDensity, CompiledDensity
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.factory.supports import is_random, prior_bounds
from likebayes_pm.core.graphs import current_values, shape_of, substitute
from likebayes_pm.core.protocols import Point
from likebayes_pm.core.reuse import reuse
from likebayes_pm.inference.model.simplex import by_kernel
from likebayes_pm.inference.model.terms import total
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.phylo.mcmc.starting_mode import starting_mode
from likebayes_pm.phylo.mcmc.target import (
    FIXED_LENGTHS,
    JACOBIAN,
    LengthPrior,
    Target,
    evaluate_graph,
    take_up,
)
from likebayes_pm.phylo.topology.distribution import log_topologies
from likebayes_pm.phylo.topology.tree_model import TreeModel, as_processes
from likebayes_pm.phylo.topology.workspace import TreeWorkspace

_ELEMENTWISE = LogTransform | IntervalTransform | LogOddsTransform | None
_TRIALS, _TRIAL_SPREAD = 5, 0.1  # of the points near the start at which a symmetry of the prior is tried
_MAX_SHIFT = 3.0  # of an unconstrained value from its usual start, since a chain is slow near a boundary
_MARGIN = 1e-3  # the share of its range by which a starting length is moved inside its prior's


class TreePosterior:
    """A vector of ``values`` holds, unconstrained, every free variable but those that the tree moves change.

    These always change the topology. They change the branch lengths too (``moves_lengths``) if each part takes
    a multiple of one free vector of them, whose prior treats all internal branches alike. Otherwise each branch
    keeps its number through a move, and whatever sets the lengths is among the values.
    """

    start: NDArray

    def __init__(self, tree: TreeModel, initvals: Point | None = None) -> None:
        self.tree, self.model, self._initvals = tree, tree.model, initvals or {}
        plain = tree.proportional and isinstance(self.model.rvs_to_transforms[tree.lengths], _ELEMENTWISE)
        if not (plain and self._compile(moves_lengths=True)):
            self._compile(moves_lengths=False)
        self.stretch = 1.0
        """The factor by which a chain multiplies the lengths of the parsimony trees that it starts from."""
        if self.moves_lengths and (mode := starting_mode(self.tree)):
            shift = self.layout.vector(mode.values | self._initvals)[self.columns] - self.start
            self.start = self.start + shift.clip(-_MAX_SHIFT, _MAX_SHIFT)
            self.stretch = mode.stretch

    def _compile(self, moves_lengths: bool) -> bool:
        """False if the tree moves cannot change the lengths after all."""
        tree, work = self.tree, workspace(self.model)
        moved = [tree.lengths] if moves_lengths and tree.lengths is not None else []
        self.moves_lengths, self.branches = moves_lengths, tree.branches * len(moved)
        self.moved_names = [rv.name for rv in moved]
        """The name of the branch lengths, if the tree moves change them."""
        space = work.space(unwrapped=tuple(self.moved_names))
        self.layout = space.layout()
        inputs = {
            rv: pt.tensor(dtype="float64", shape=x.type.shape)
            for rv, x in zip(space.rvs, space.inputs, strict=True)
        }
        casts = {x: inputs[rv].astype(x.dtype) for rv, x in zip(space.rvs, space.inputs, strict=True)}
        express, priors, jacobians = by_kernel(space)

        def of_inputs(variables: Any) -> list[Variable]:
            return substitute(work.terms.with_data(express(list(variables))), casts)

        def entered(variables: Sequence[Variable]) -> list[Variable]:
            found = set(ancestors(variables))
            return [rv for rv, value in inputs.items() if value in found]

        own = {tree.topology.name, *(each.rv.name for each in tree.likelihoods)}
        groups = [
            of_inputs(term for name, term in terms.items() if name not in own)
            for terms in (priors, work.terms.likelihood, jacobians)
        ]
        process = [array for each in tree.likelihoods for array in each.process]
        # Shared, so that a tree of another size needs no new compilation.
        ones = {rv: pytensor.shared(np.ones(tree.branches, rv.dtype), shape=rv.type.shape) for rv in moved}
        process = of_inputs(work.terms.express(substitute(process, ones)))
        if set(moved) & set(entered(process)):
            return False
        of_lengths = [[term for term in group if set(moved) & set(entered([term]))] for group in groups]

        # The function of the lengths takes only the start of the point.
        first = list(dict.fromkeys([*moved, *entered([term for group in of_lengths for term in group])]))
        order = [*first, *(rv for rv in inputs if rv not in first and rv is not tree.topology)]
        self._lay_out(order[len(moved) :])
        shapes = dict(zip(space.rvs, self.layout.shapes, strict=True))
        self.sources, self.starts, self._outputs = self._find_sources()
        size = self.branches + len(self.columns)
        if moves_lengths:
            point = {inputs[rv]: shapes[rv] for rv in first}
            self._lengths = _compiled(self.model, point, _sums(of_lengths)[:JACOBIAN]).callback(
                size, JACOBIAN
            )
        point = {inputs[rv]: shapes[rv] for rv in order}
        self._whole = _compiled(self.model, point, [*_sums(groups), *process]).callback(size, self._outputs)
        return not moves_lengths or self._treats_internal_branches_alike()

    def _lay_out(self, variables: list[Variable]) -> None:
        """Place the variables among the values, and say how each is to be moved."""
        slices, everything = (
            dict(zip(self.layout.names, self.layout.slices, strict=True)),
            np.arange(self.layout.size),
        )
        self.columns = np.concatenate([everything[:0], *(everything[slices[rv.name]] for rv in variables)])
        """The place of each value in the model's `Layout`."""
        self.start = self.layout.vector(self.tree.start | self._initvals)[self.columns]
        self.places = {rv.name: np.flatnonzero(self.layout.mask([rv.name])[self.columns]) for rv in variables}
        self.continuous = ~self.layout.mask(workspace(self.model).discrete)[self.columns]
        self.simplexes, integers, jumps = [], [], []
        for rv in variables:
            places, shape = self.places[rv.name], self.layout.shapes[self.layout.names.index(rv.name)]
            rates = rv.name.removesuffix("rate_grouping") + "group_rates"
            if isinstance(self.model.rvs_to_transforms[rv], SimplexTransform):
                self.simplexes += list(places.reshape(-1, shape[-1]))
            elif rv.name.rpartition("::")[2] == "rate_grouping" and rates in self.places:
                jumps.append((places[0], self.places[rates][0]))
            elif not rv.dtype.startswith("float"):
                integers += [(place, *_integer_range(rv)) for place in places]
        self.integers = np.array(integers, np.int64).reshape(-1, 3)
        """For each integer value its place, and the ends of its range; an empty range stands for an unknown one."""
        self.jumps = np.array(jumps, np.int64).reshape(-1, 2)
        """For each mixed model, the places of its grouping and of its first rate."""

    def _find_sources(self) -> tuple[NDArray, NDArray, int]:
        """`Target.sources` and `Target.starts`, and the number of outputs."""
        tree, count, numbered = self.tree, JACOBIAN + 1, []
        for process in tree.whole_processes(np.ones(tree.branches), tree.values):
            for array in process:
                numbered.append(count + np.arange(array.size).reshape(array.shape))
                count += array.size
        sources = []
        for (matrix, *vectors), lengths in tree.by_part(as_processes(numbered)):
            matrix = np.where(
                np.eye(len(matrix)), vectors[0], matrix
            )  # the diagonal is negative, and never read
            sources.append(
                np.concatenate([matrix.ravel(), *vectors, lengths[: 1 if self.moves_lengths else None]])
            )
        return np.concatenate(sources), np.cumsum([0, *map(len, sources)]), count

    def _treats_internal_branches_alike(self) -> bool:
        rng, target, taxa = np.random.default_rng(0), self.target(), len(self.tree.taxa)
        tried = False
        for _ in range(_TRIALS):
            values = self.start + self.continuous * rng.normal(0, _TRIAL_SPREAD, len(self.start))
            lengths = self.typical_lengths() * rng.lognormal(0, _TRIAL_SPREAD, self.branches)
            lengths, found = self.within_bounds(lengths), []
            for _ in range(2):
                target.point[:] = np.concatenate([lengths, values])
                found.append(
                    target.outputs[:JACOBIAN].copy() if evaluate_graph(target) else np.full(JACOBIAN, -np.inf)
                )
                lengths[taxa:] = np.roll(lengths[taxa:], 1)
            if not np.allclose(found[0], found[1], rtol=1e-10, atol=1e-10):
                return False
            tried |= bool(np.isfinite(found).all())
        return tried

    def typical_lengths(self) -> NDArray:
        """Lengths that the prior allows."""
        return self.layout.centre[self.layout.mask(self.moved_names)]

    def within_bounds(self, lengths: NDArray) -> NDArray:
        lower, upper = prior_bounds(self.tree.lengths) or (0.0, np.inf)
        margin = _MARGIN * min(upper - lower, lower or np.inf, upper)
        return lengths.clip(lower + margin * (lower > 0), upper - margin) if np.isfinite(margin) else lengths

    def target(self) -> Target:
        """Each chain needs one of its own, and must keep this object for as long."""
        return Target(
            *self._whole[:2],
            point=np.zeros(self.branches + len(self.start)),
            branches=self.branches,
            outputs=np.zeros(self._outputs),
            sources=self.sources,
            starts=self.starts,
            states=np.array([len(part.states) for part in self.tree.parts]),
            taken=np.zeros(len(self.sources)),
            log_likelihoods=np.full(len(self.tree.parts), np.nan),
        )

    def length_prior(self, target: Target) -> LengthPrior:
        if not self.moves_lengths:
            return FIXED_LENGTHS
        return LengthPrior(*self._lengths[:2], target.point, FIXED_LENGTHS.terms.copy())

    def log_densities(
        self, workspace: TreeWorkspace, parents: NDArray, lengths: NDArray, values: NDArray
    ) -> tuple[NDArray, NDArray]:
        """For rows of draws, the log prior of the topology, the lengths and the values; and the log-likelihood."""
        target, found = self.target(), np.full((2, len(parents)), -np.inf)
        for i, topology in enumerate(parents):
            target.point[: self.branches], target.point[self.branches :] = (
                lengths[i, : self.branches],
                values[i],
            )
            if evaluate_graph(target):
                workspace.set_tree(topology, lengths[i])
                target.log_likelihoods[:] = np.nan
                found[:, i] = target.outputs[0], take_up(workspace.trees, target)
        return found[0] - log_topologies(len(self.tree.taxa)), found[1]

    def draws(self, parents: NDArray, lengths: NDArray, values: NDArray) -> Point:
        """Rows of a chain's states as the model's free variables."""
        vectors = np.zeros((len(values), self.layout.size))
        vectors[:, self.columns], vectors[:, self.layout.mask([self.tree.topology.name])] = values, parents
        if self.moves_lengths:
            vectors[:, self.layout.mask(self.moved_names)] = lengths
        return self.layout.constrain(vectors)

    def values_of(self, draws: Point) -> NDArray:
        return self.layout.unconstrain(draws)[:, self.columns]


def _compiled(model: pm.Model, point: Mapping[Variable, tuple], outputs: list[Variable]) -> BoundDensity:
    """``outputs`` end to end, under the present data. ``point`` has the inputs and their shapes."""

    def build(inputs: list[Variable], outputs: list[Variable]) -> CompiledDensity:
        joined = pt.concatenate([output.ravel().astype("float64") for output in outputs])
        with model:  # whose check_bounds setting pm.compile reads
            return CompiledDensity(inputs, joined, len(point))

    purpose = "tree posterior", len(point), model.check_bounds
    compiled, shared = reuse(purpose, list(point), outputs, build, stored=True)
    return compiled.bind(list(point.values()), current_values(shared))


def _sums(groups: Sequence[Sequence[Variable]]) -> list[Variable]:
    """The outputs before the processes, from the terms of the prior, the likelihood and the Jacobian."""
    prior, likelihood, jacobian = groups
    return [total([*prior, *jacobian]), total(likelihood), total(jacobian)]


def _integer_range(rv: Variable) -> tuple[int, int]:
    op = rv.owner.op
    if isinstance(op, pm.Bernoulli):
        return 0, 1
    if isinstance(op, pm.Categorical):
        return 0, shape_of(*op.dist_params(rv.owner))[-1] - 1
    if isinstance(op, pm.DiscreteUniform) and not any(map(is_random, ends := op.dist_params(rv.owner))):
        lower, upper = current_values(ends)
        return int(lower.min()), int(upper.max())
    if op.ndim_supp:
        raise ModelError(
            f"The tree sampler changes one whole number at a time, which cannot explore {rv.name}. "
            "Write it as single variables, such as pm.Categorical."
        )
    return 0, -1
