"""The distribution of the rows of a discrete network; its closed forms, EM step and hidden states."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable
from pytensor.tensor.basic import Join
from pytensor.tensor.shape import Reshape
from scipy.special import xlogy

from likebayes_pm.core.conjugate import Conjugate, combine, dirichlet_posterior
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.graphs import current_values, shape_of
from likebayes_pm.core.ops import KernelOp, Kernels, LikelihoodOp
from likebayes_pm.core.protocols import ClosedForms, EMStep, HiddenStates, Maximum, Point, SampleSpace
from likebayes_pm.inference.optimise.em import (
    ROUGH_TOLERANCE,
    from_one_start,
    maximise_by_em,
    run_em,
)
from likebayes_pm.networks.columns import encode
from likebayes_pm.networks.discrete import likelihood_kernels
from likebayes_pm.networks.discrete.likelihood_kernels import sum_components
from likebayes_pm.networks.discrete.missing_kernels import BORDER, END, ROWS, START, find_components
from likebayes_pm.networks.discrete.network import Network, certain_tables
from likebayes_pm.networks.graphs import Graph, Parents, as_parents, known_nodes
from likebayes_pm.networks.junction_tree.cliques import MAX_ENTRIES, build_junction_tree
from likebayes_pm.networks.junction_tree.families import MISSING
from likebayes_pm.networks.junction_tree.layout import InferenceEngine, Layout
from likebayes_pm.networks.likelihood import RowLikelihood, dependence
from likebayes_pm.networks.states import by_node, state_dimension

_STARTS, _STEPS_A_START = 12, 30  # with a hidden node
_MAX_DRAWS = 100
_ROUNDING = 1e-13
_SURELY_SMALL_BITS = 20  # a component with at most 2**20 joint states needs no check of its junction tree


class MissingData(NamedTuple):
    """What `find_components` returns."""

    counts: NDArray
    cells: NDArray
    components: NDArray
    links: NDArray


def _missing_data(layout: Layout, codes: NDArray) -> MissingData:
    return MissingData(
        *find_components(np.array(codes, np.int32), layout.families, layout.sizes, layout.order)
    )


def check_missing_cells(layout: Layout, codes: NDArray, rows: Any) -> None:
    """Refuse a row whose missing cells need too large a junction tree."""
    _, cells, components, links = _missing_data(layout, codes)
    state = np.zeros(len(layout.sizes), np.int64)
    bits = (components[:, BORDER] - components[:, START]) * np.log2(layout.sizes.max())
    for component in np.flatnonzero(bits > _SURELY_SMALL_BITS):
        start, border, end = components[component, [START, BORDER, END]]
        state[cells[start:end, 0]] = cells[start:end, 1]
        unknown = cells[start:border, 0].copy()
        if build_junction_tree(layout.index, unknown, state)[0] > MAX_ENTRIES:
            row = rows[links[links[:, 1] == component][0, 0]]
            raise layout.too_large(
                unknown, f"It sums out the unseen cells of row {row!r}. Drop such rows, or use fewer edges."
            )


class DiscreteLikelihood(RowLikelihood, ClosedForms, EMStep, HiddenStates):
    prefers_em = True
    blank = MISSING

    @cached_property
    def layout(self) -> Layout:
        families, sizes = current_values([self.parameters.families, self.parameters.sizes])
        states = [self.model.coords.get(self.dimension(node)) for node in self.nodes]
        states = [own or tuple(range(size)) for own, size in zip(states, sizes, strict=True)]
        return Layout.from_families(families, self.nodes, states)

    def dimension(self, node: str) -> str:
        return self.named(state_dimension(node))

    @property
    def parents(self) -> Parents:
        return self.layout.parents

    def seen(self) -> NDArray:
        return self.value >= 0

    @cached_property
    def missing(self) -> MissingData:
        return _missing_data(self.layout, self.value)

    @cached_property
    def tables(self) -> dict[str, Any] | None:
        """For each node, its free variable or its fixed table; None if any table is something else."""
        theta, tables = self.parameters.theta, {}
        pieces = theta.owner.inputs[-len(self.nodes) :] if isinstance(theta.owner_op, Join) else [theta]
        if len(pieces) != len(self.nodes):
            return None
        for node, piece in zip(self.nodes, pieces, strict=True):
            piece = piece.owner.inputs[0] if isinstance(piece.owner_op, Reshape) else piece
            rv = self.free(piece)
            if (
                rv is not None
                and self.transform(rv) == "simplex"
                and shape_of(rv) == self.layout.shapes[node]
            ):
                tables[node] = rv
            else:
                tables[node] = self.constant(piece)
            if tables[node] is None:
                return None
        return tables

    def _by_variable(self, counts: NDArray) -> dict[str, NDArray]:
        """The counts that each free variable explains; several nodes may share one."""
        totals: dict[str, NDArray] = {}
        for node, own in self.layout.split(counts).items():
            if isinstance(rv := (self.tables or {})[node], Variable):
                totals[rv.name] = totals.get(rv.name, 0) + own
        return {rv.name: totals[rv.name] for rv in self.model.free_RVs if rv.name in totals}

    def _estimates(self, counts: NDArray) -> Point:
        """The M step. A combination of parents that never occurs gets equal probabilities."""
        point = {}
        for name, own in self._by_variable(counts).items():
            filled = np.where(own.any(axis=-1, keepdims=True), own, 1.0)
            point[name] = filled / filled.sum(axis=-1, keepdims=True)
        return point

    def conjugate(self) -> Conjugate | None:
        counts, _, components, _ = self.missing
        if self.tables is None or len(components):
            return None
        free = self._by_variable(counts)
        parts = [dirichlet_posterior(self.model, self.model[name], own) for name, own in free.items()]
        by_node = self.layout.split(counts)
        fixed = {node: table for node, table in self.tables.items() if not isinstance(table, Variable)}
        return combine(parts, sum(xlogy(by_node[node].ravel(), t.ravel()).sum() for node, t in fixed.items()))

    def closed_form_ml(self, data: NDArray) -> Point | None:
        counts = []
        for codes in data:
            own, _, components, _ = _missing_data(self.layout, codes)
            if self.tables is None or len(components):
                return None
            counts.append(own)
        return self._estimates(np.stack(counts))

    def _expected_counts(self, point: Point) -> tuple[float, NDArray]:
        """The E step: the log-likelihood, and the expected count of each entry of the tables."""
        tables = (self.tables or {}).values()
        theta = np.concatenate([np.ravel(point[t.name] if isinstance(t, Variable) else t) for t in tables])
        counts, cells, components, _ = self.missing
        expected, weights = counts.copy(), components[:, ROWS].astype(float)
        logs = sum_components(self.layout.index, theta, cells, components, weights, expected)
        return float(xlogy(counts, theta).sum() + logs @ weights), expected

    def em_step(self) -> Callable[[Point], tuple[float, Point]] | None:
        def step(point: Point) -> tuple[float, Point]:
            value, counts = self._expected_counts(point)
            return value, self._estimates(counts)

        return None if self.tables is None else step

    def fit_by_em(self, rng: np.random.Generator, starts: int | Point | None) -> Maximum | list[Point] | None:
        """Missing cells alone need no compiled density, which would be made anew for each graph."""
        if self.hidden or (step := self.em_step()) is None:
            return None
        seen = self._by_variable(self.missing.counts)

        def is_table(name: str, values: NDArray) -> bool:
            inside = name in seen and values.shape == seen[name].shape and (values > 0).all()
            return bool(inside and np.allclose(values.sum(axis=-1), 1, rtol=0, atol=_ROUNDING))

        def finish(start: Point) -> Maximum | Point:
            found = maximise_by_em(step, [start]) if all(map(is_table, start, start.values())) else None
            if found is None:
                return start
            # Only curvature can tell whether a row of a table that is never wholly observed is determined.
            determined = all(counts.any(axis=-1).all() for counts in seen.values())
            if found.converged and (found.at_boundary or determined):
                return found
            return run_em(step, start, ROUGH_TOLERANCE).point

        return from_one_start(self, finish, rng, starts) if seen else None

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        """A few smoothed EM steps from the observed counts, and from random ones if a node is hidden."""
        if self.tables is None:
            return []
        counts, found = self.missing.counts, []
        for attempt in range(max(count or 0, _STARTS) if self.hidden else count or 1):
            point = self._estimates(counts + rng.exponential(size=len(counts)) + 0.05)
            value = -float(attempt)
            if self.hidden:
                for _ in range(_STEPS_A_START):
                    value, expected = self._expected_counts(point)
                    point = self._estimates(expected + 0.5)
            found.append((value, point))
        return [point for _, point in sorted(found, key=lambda pair: -pair[0])][:count]

    def read(self, frame: pd.DataFrame) -> NDArray:
        codes = encode(frame, self.layout.states)
        check_missing_cells(self.layout, codes, frame.index)
        return codes

    def sample_space(self) -> SampleSpace:
        """Each column's codes count its states in sorted order, whatever order the model has them in."""
        columns, labels = [], set()
        for (node, states), codes in zip(self.layout.states.items(), self.value.T, strict=True):
            if node not in self.hidden:
                rank = {label: place for place, label in enumerate(sorted(states))}
                columns.append(np.array([*map(rank.get, states), MISSING])[codes])
                labels.add(tuple(map(str, rank)))
        rows = np.stack(columns, axis=1)[self.seen().any(axis=1)]
        shared = labels.pop() if len(labels) == 1 else None
        names = [node for node in self.layout.states if node not in self.hidden]
        return SampleSpace(
            rows[:, 0] if len(names) == 1 else rows, True, labels=shared, ordered=False, columns=names
        )

    def statistics(self, data: NDArray) -> dict[str, float]:
        counts = np.unique(np.ascontiguousarray(data).view(f"V{data[0].nbytes}"), return_counts=True)[1]
        found = {"distinct rows": float(len(counts)), "share of the commonest row": counts.max() / len(data)}
        return found | dependence(np.where(data < 0, np.nan, data))

    def hidden_states(self) -> int | None:
        return int(np.prod([len(self.layout.states[node]) for node in self.hidden])) if self.hidden else None

    def state_groups(self) -> list[tuple[str, ...]]:
        return [(self.dimension(node),) for node in self.hidden]

    def answers(
        self, result: Any, evidence: Any, do: dict[str, Any], max_draws: int
    ) -> tuple[list[tuple], NDArray, NDArray]:
        layout, thetas = self.layout, np.array(self.at(result, [self.parameters.theta], max_draws)[0])
        for node, table in certain_tables(do, layout.states).items():
            layout.split(thetas)[node][...] = table
        state = layout.state(by_node(evidence, "evidence") | do)
        tree = layout.junction_tree(state)
        logs, values = zip(
            *(InferenceEngine(layout, theta).marginals(tree, state) for theta in thetas), strict=True
        )
        nodes = [layout.nodes[place] for place in tree.unknown]
        return [(n, label) for n in nodes for label in layout.states[n]], np.array(values), np.array(logs)

    def network(self, result: Any) -> Network:
        theta = self.at(result, [self.parameters.theta])[0].mean(axis=0)
        return Network(parents=self.layout.parents, states=self.layout.states, probabilities=theta)

    def _distinct_rows(self) -> tuple[NDArray, NDArray, NDArray]:
        codes = np.where(self.layout.sizes > 1, self.value, 0).astype(np.int64)
        return np.unique(codes, axis=0, return_index=True, return_inverse=True)

    def _impossible(self, row: int) -> ModelError:
        return ModelError(
            f"Row {self.rows[row]!r} has probability zero under these tables. Check its entries."
        )

    def state_probabilities(self, result: Any, node: str | None = None, **options: Any) -> xr.DataArray:
        """The distribution of one node in each row, given the rest of that row."""
        if options or (node is None and len(self.hidden) != 1):
            raise InputError(f"Give node=, and no other option, to choose one of {listing(self.nodes, 20)}.")
        layout = self.layout
        [node] = known_nodes(self.hidden if node is None else [node], layout.place, "node")
        place, (states, first, which) = layout.place[node], self._distinct_rows()
        engines = [
            InferenceEngine(layout, theta)
            for theta in self.at(result, [self.parameters.theta], _MAX_DRAWS)[0]
        ]
        found = (states[:, [place]] == np.arange(layout.sizes[place])).astype(float)
        for row in np.flatnonzero(states[:, place] < 0):
            tree = layout.junction_tree(states[row])
            start = layout.sizes[tree.unknown[: tree.unknown.tolist().index(place)]].sum()
            for engine in engines:
                value, marginals = engine.marginals(tree, states[row])
                if value == -np.inf:
                    raise self._impossible(first[row])
                found[row] += marginals[start : start + layout.sizes[place]] / len(engines)
        coords = {self.dims[0]: self.rows, self.dimension(node): list(layout.states[node])}
        return xr.DataArray(found[which], coords, list(coords), name="probability")

    def viterbi(self, result: Any, **options: Any) -> xr.DataArray:
        """Each row with its most probable joint completion; for a posterior, at the mean tables."""
        if options:
            raise InputError(f"viterbi has no option {listing(options)} for a network. Leave it out.")
        layout, (states, first, which) = self.layout, self._distinct_rows()
        engine = InferenceEngine(layout, self.network(result).probabilities)
        for row, state in enumerate(states):
            value, states[row] = engine.most_probable(layout.junction_tree(state), state)
            if value == -np.inf:
                raise self._impossible(first[row])
        columns = zip(layout.states.values(), states[which].T, strict=True)
        labels = np.stack([np.array(own, dtype=object)[codes] for own, codes in columns], axis=1)
        return xr.DataArray(labels, dict(zip(self.dims, (self.rows, self.nodes), strict=True)), self.dims)


class FindComponents(KernelOp):
    """Depends on the data alone, so the routes compute it once; being in the graph, it cannot go stale."""

    signature = "i4(r,n),i8(n,w),i8(n),i8(m)->f8(p),i8(c,2),i8(g,4),i8(l,2)"
    kernels = Kernels(find_components)


class NetworkTerms(LikelihoodOp):
    signature = "i4(r,n),f8(p),i8(n,w),i8(n),f8(p),i8(c,2),i8(g,4),i8(l,2)->f8(r)"
    differentiable = (1,)
    kernels = Kernels(
        likelihood_kernels.row_terms,
        pullback=likelihood_kernels.weighted_gradient,
        total=likelihood_kernels.total,
        gradient=likelihood_kernels.total_and_gradient,
    )


class NetworkRowsRV(SimulatedRV):
    likelihood = DiscreteLikelihood
    name = "network_rows"
    signature = "(p),(n,w),(n),(m),(r,n)->(r,n)"
    dtype = "int32"
    _print_name = ("NetworkRows", "\\operatorname{NetworkRows}")

    def simulate(
        self,
        rng: np.random.Generator,
        theta: NDArray,
        families: NDArray,
        sizes: NDArray,
        order: NDArray,
        seen: NDArray,
    ) -> NDArray:
        nodes = [str(node) for node in range(len(sizes))]
        layout = Layout.from_families(families, nodes, [tuple(range(size)) for size in sizes])
        return np.where(seen, layout.simulate(theta, len(seen), rng), MISSING)

    def log_density(
        self,
        value: Variable,
        theta: Variable,
        families: Variable,
        sizes: Variable,
        order: Variable,
        seen: Variable,
    ) -> Variable:
        return NetworkTerms()(value, theta, families, sizes, *FindComponents()(value, families, sizes, order))


class NetworkRows(pm.Discrete):
    r"""Independent rows from a discrete Bayesian network, with one density term a row.

    .. math:: P(x) = \sum_{\text{missing}} \prod_i \theta_i(x_i \mid x_{\mathrm{pa}(i)})

    A value is row by node and holds each state's position, or -1 for a missing cell.

    Parameters
    ----------
    tables
        :math:`\theta`: one for each node, with an axis for each of its parents and then one for itself.
    graph
        A mapping from each node, in the order of ``tables`` and of the columns, to its parents.
    seen : (row, node) array
        Which cells a simulation reveals.
    """

    rv_op = NetworkRowsRV()

    @classmethod
    def dist(cls, tables: Sequence[Any], graph: Graph | Layout, seen: Any, **kwargs: Any) -> Variable:
        tensors = [pt.as_tensor(table).astype("float64") for table in tables]
        layout = graph if isinstance(graph, Layout) else _layout(tensors, graph)
        theta = pt.concatenate([table.ravel() for table in tensors])
        structure = layout.families, layout.sizes, layout.order, seen
        return super().dist([theta, *map(pt.as_tensor, structure)], **kwargs)


def _layout(tables: Sequence[Variable], graph: Graph) -> Layout:
    parents, shapes = as_parents(graph), [shape_of(table) for table in tables]
    if len(shapes) != len(parents) or not all(shapes):
        raise InputError(f"There are {len(shapes)} tables for {len(parents)} nodes. Give one array for each.")
    layout = Layout(parents, {n: tuple(range(s[-1])) for n, s in zip(parents, shapes, strict=True)})
    for (node, wanted), shape in zip(layout.shapes.items(), shapes, strict=True):
        if shape != wanted:
            raise InputError(f"The table of {node!r} has shape {shape}. Give shape {wanted}.")
    return layout
