"""A model with an unknown tree, as the search and the sampler take it.

The model's PyMC graph is its only definition. Nothing here knows a parameter by name, except to choose a start.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import batched
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.logprob.transforms import SimplexTransform
from pytensor.graph import Variable

from likebayes_pm.core.errors import ModelError, listing
from likebayes_pm.core.factory.supports import default_transform, prior_bounds
from likebayes_pm.core.graphs import current_values, interpret, random_parents, substitute
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.ops import TotalAndGradient
from likebayes_pm.core.protocols import Point
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.phylo.ascertainment import constant_columns, log_variable
from likebayes_pm.phylo.process import Process
from likebayes_pm.phylo.pruning.ops import SiteTerms, schedule_for
from likebayes_pm.phylo.pruning.traversal import joins_of
from likebayes_pm.phylo.starts import parsimony_lengths
from likebayes_pm.phylo.topology.distribution import UnknownTree
from likebayes_pm.phylo.topology.encoding import joins_and_validity
from likebayes_pm.phylo.topology.parts import Part, PartProcess
from likebayes_pm.phylo.topology.workspace import TreeWorkspace

type Gradient = Callable[[NDArray, NDArray], tuple[float, NDArray, NDArray]]
"""From branch lengths and values to the log-likelihood and its gradient for each."""

_TRIAL_LENGTHS = (1e-7, 1e2)  # the range over which a property of the branch lengths is tried


class TreeModel:
    """The alignments on one unknown tree of ``model``, and the free variables that their processes depend on.

    A vector of ``values`` holds those variables on their own scales, but for the topology and its lengths.
    """

    def __init__(self, model: pm.Model, topology: Variable | None = None) -> None:
        found = [each for each in likelihoods(model, UnknownTree) if each.topology is not None]
        topology = found[0].topology if topology is None else topology
        assert topology is not None
        self.model, self.topology = model, topology
        self.likelihoods = [each for each in found if each.topology is self.topology]
        self.taxa, self.prefix = self.likelihoods[0].alignment.taxa, self.likelihoods[0].tree_name
        self.branches = 2 * len(self.taxa) - 3
        self.lengths = self.likelihoods[0].free_lengths
        """The tree's branch lengths, if they are a free variable."""
        behind = random_parents(model, [v for each in self.likelihoods for v in each.process])
        self.variables = {rv.name: rv for rv in behind if rv in model.free_RVs and rv is not self.lengths}
        self.shapes = {name: self._shape(name) for name in self.variables}
        self.free, size = {}, 0
        """Where each variable is among the values."""
        for name, shape in self.shapes.items():
            self.free[name], size = slice(size, size + prod(shape)), size + prod(shape)
        self.lower, self.upper = np.empty((2, size))
        self.simplexes = []
        """Where there are values that sum to 1."""
        for name, where in self.free.items():
            rv = self.variables[name]
            self.lower[where], self.upper[where] = prior_bounds(rv) or (-np.inf, np.inf)
            if isinstance(default_transform(rv), SimplexTransform):
                width = self.shapes[name][-1]
                self.simplexes += [slice(i, i + width) for i in range(where.start, where.stop, width)]

    def __getstate__(self) -> dict[str, Any]:
        """Another process makes its own functions."""
        return {name: value for name, value in vars(self).items() if name not in ("_evaluate", "_gradient")}

    def _shape(self, name: str) -> tuple[int, ...]:
        """By its labels where it has them, which is quicker than by its graph."""
        labels = [self.model.coords.get(dim) for dim in self.model.named_vars_to_dims.get(name, ())]
        if len(labels) == self.model[name].ndim and None not in labels:
            return tuple(map(len, labels))
        return workspace(self.model).shape(name)

    @cached_property
    def parts(self) -> list[Part]:
        processes = self.whole_processes(np.ones(self.branches), self.values)
        return [
            part
            for number, (each, process) in enumerate(zip(self.likelihoods, processes, strict=True))
            for part in each.divided(number, process.rates.shape[1])
        ]

    @property
    def n_sites(self) -> int:
        return sum(len(each.value) for each in self.likelihoods)

    @property
    def n_units(self) -> int:
        """The number of sites that have any data."""
        return sum(int(each.has_data.sum()) for each in self.likelihoods)

    @property
    def n_parameters(self) -> int:
        counted = sum(each.counted_parameters() for each in self.likelihoods)
        return len(self.lower) - len(self.simplexes) + counted + self.branches

    @property
    def substitution(self) -> str:
        """The names of the substitution models."""
        names = (str(name) for each in self.likelihoods for name in each.labels("substitution"))
        return ", ".join(dict.fromkeys(names)) or "a model of your own"

    @cached_property
    def start(self) -> Point:
        """Values that are usual for real data, for those variables that have such."""
        point: Point = {}
        for each in self.likelihoods:
            point |= each.start({"partition_rate": 1.0})
        for name in self.variables:
            prefix, _, last = name.rpartition("partition_share")
            if not last and prefix + "partition_size" in self.model.named_vars:
                [point[name]] = current_values([self.model[prefix + "partition_size"]])
        return {name: value for name, value in point.items() if name in self.variables}

    @cached_property
    def values(self) -> NDArray:
        """Where to start."""
        values = np.full(len(self.lower), np.nan)
        for where in self.simplexes:
            values[where] = 1 / (where.stop - where.start)
        for name, value in self.start.items():
            values[self.free[name]] = value.ravel()
        if unknown := [name for name, where in self.free.items() if np.isnan(values[where]).any()]:
            layout = workspace(self.model).space().layout()
            centre = layout.point(layout.centre)
            for name in unknown:
                values[self.free[name]] = centre[name].ravel()
        return values

    def named(self, values: NDArray) -> Point:
        """The variables in ``values``, or in each of its rows."""
        rows = values.shape[:-1]
        return {
            name: values[..., self.free[name]].reshape(rows + shape) for name, shape in self.shapes.items()
        }

    def workspace(self) -> TreeWorkspace:
        return TreeWorkspace(self.parts)

    def parsimony_lengths(self, parents: NDArray) -> NDArray:
        """Each branch's substitutions per site in one of Fitch's reconstructions."""
        joins = joins_and_validity(parents)[0]
        lengths = [parsimony_lengths(each.value, each.meanings, joins) for each in self.likelihoods]
        return np.average(lengths, axis=0, weights=[len(each.value) for each in self.likelihoods])

    # The graph

    @cached_property
    def _graph(self) -> tuple[list[Variable], list[Process]]:
        """Inputs for the lengths and each variable, and every alignment's process as a function of them."""
        rvs = [self.lengths, *self.variables.values()]
        inputs = [pt.dvector() if rv is None else rv.type() for rv in rvs]
        given = {rv: value for rv, value in zip(rvs, inputs, strict=True) if rv is not None}
        given |= {rv: self.model.rvs_to_values[rv] for rv in self.model.observed_RVs}
        return inputs, [Process(*substitute(each.process, given)) for each in self.likelihoods]

    @cached_property
    def _evaluate(self) -> Callable[..., list[NDArray]]:
        inputs, processes = self._graph
        return interpret(inputs, [array for process in processes for array in process])

    def whole_processes(self, lengths: NDArray, values: NDArray) -> list[Process]:
        """The process of each alignment."""
        return as_processes(self._evaluate(lengths, *self.named(values).values()))

    def by_part(self, processes: Sequence[Process]) -> list[tuple[PartProcess, NDArray]]:
        """Each part's own process and branch lengths, from the process of each alignment."""
        found = []
        for part in self.parts:
            matrix, roots, lengths, rates, weights = (
                a[part.row % len(a)] for a in processes[part.likelihood]
            )
            if len(part.states) < len(roots):
                matrix, roots = matrix[np.ix_(part.states, part.states)], roots[part.states]
            own = PartProcess(matrix, roots, rates[: part.categories], weights[: part.categories])
            found.append((own, lengths))
        return found

    def processes(self, values: NDArray) -> list[PartProcess]:
        """The process of each part on the tree's lengths, which must be `proportional`."""
        found = self.by_part(self.whole_processes(np.ones(self.branches), values))
        return [process._replace(rates=process.rates * scale[0]) for process, scale in found]

    @cached_property
    def proportional(self) -> bool:
        """Whether the tree's lengths are a free variable, of which every part's lengths are a multiple."""
        if self.lengths is None:
            return False
        others = [v for each in self.likelihoods for v in each.process if v is not each.process.lengths]
        if self.lengths in random_parents(self.model, others):
            return False
        behind = random_parents(self.model, [each.process.lengths for each in self.likelihoods])
        rng, values = np.random.default_rng(0), self.values.copy()
        for rv in behind:  # at a start, rates that differ by branch may all be equal
            if rv.name in self.free and rv.dtype.startswith("float"):
                values[self.free[rv.name]] += rng.uniform(0, 1e-3, prod(self.shapes[rv.name]))
            elif rv is not self.lengths:
                return False
        lengths = rng.permutation(np.geomspace(*_TRIAL_LENGTHS, self.branches))
        ones, found = (self.whole_processes(t, values) for t in (np.ones(self.branches), lengths))
        return all(
            np.allclose(process.lengths, one.lengths[:, :1] * lengths, rtol=1e-10, atol=0)
            for one, process in zip(ones, found, strict=True)
        )

    # For the search

    def obstacle_to_search(self) -> str:
        """A message, unless the model is these alignments alone, with continuous parameters and no hierarchy."""
        model, own = self.model, [self.topology, self.lengths, *self.variables.values()]
        if any(name.rpartition("::")[2] == "rate_grouping" for name in self.variables):
            return (
                "The tree search needs one substitution model, and 'mixed' averages over many. "
                "Use search_tree(alignment, 'auto') to choose one."
            )
        known = {*own, *(each.rv for each in self.likelihoods)}
        faults = [term for term in (*model.basic_RVs, *model.potentials) if term not in known]
        faults += [rv for rv in own[1:] if rv is not None and random_parents(model, rv.owner.inputs)]
        faults += [rv for rv in self.variables.values() if not rv.dtype.startswith("float")]
        if faults:
            return (
                "The tree search needs alignments on one tree, whose parameters are fixed or free but not "
                f"discrete or part of a hierarchy, and this model has {listing(term.name for term in faults)}. "
                "Use sample, or search_tree(alignment, 'auto') for a tree and a model."
            )
        if not self.proportional:
            return (
                "The tree search needs one free set of branch lengths, which each alignment takes at its own "
                "rate. Use partition_rate= for the rates, or use sample, which allows any lengths."
            )
        return ""

    def refuse_unsearchable(self) -> None:
        if message := self.obstacle_to_search():
            raise ModelError(message)

    @cached_property
    def _gradient(self) -> Callable[..., list[NDArray]]:
        """From the inputs of `_graph`, and then the schedules of `on_topology`."""
        (inputs, processes), schedules, total = self._graph, [], 0.0
        for each, process in zip(self.likelihoods, processes, strict=True):
            states = each.meanings.shape[1]
            prune = SiteTerms(states <= 4)
            schedules.append(pt.ivector())
            total += TotalAndGradient(prune)(schedules[-1], *process)[0]
            if each.variable_only:
                schedules.append(pt.ivector())
                total -= log_variable(prune(schedules[-1], *process), states) @ np.bincount(each.parts)
        return interpret(inputs + schedules, [total, *pt.grad(total, inputs, disconnected_inputs="ignore")])

    def on_topology(self, parents: NDArray) -> Gradient:
        """The log-likelihood on a canonical topology, with its gradient."""
        joins, schedules = joins_of(parents, reroot=True)[0], []
        for each in self.likelihoods:
            schedules.append(schedule_for(each.value, each.parts, each.meanings, joins))
            if each.variable_only:
                constant = constant_columns(pt.as_tensor(each.parts), len(self.taxa), each.meanings.shape[1])
                columns, rows = current_values(constant)
                schedules.append(schedule_for(columns, rows, each.meanings, joins))

        def evaluate(lengths: NDArray, values: NDArray) -> tuple[float, NDArray, NDArray]:
            total, for_lengths, *others = self._gradient(lengths, *self.named(values).values(), *schedules)
            return float(total), for_lengths, np.concatenate([np.empty(0), *map(np.ravel, others)])

        return evaluate


def as_processes(arrays: Sequence[NDArray]) -> list[Process]:
    """Processes from the fields of one after another."""
    return [Process(*fields) for fields in batched(arrays, len(Process._fields))]


def refuse_impossible_data(log_likelihood: float) -> None:
    if not np.isfinite(log_likelihood):
        raise ModelError(
            "The alignment has probability zero on every tree. A state that occurs has frequency 0, or the "
            "fixed rates forbid a change that occurs. Free those parameters."
        )
