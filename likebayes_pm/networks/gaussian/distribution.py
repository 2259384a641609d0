"""The distribution of the rows of a linear Gaussian network; its closed forms and EM step."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable
from scipy.linalg import cho_solve, solve_triangular

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.conjugate import Conjugate, fixed_prior
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.priors import RootInverseGamma
from likebayes_pm.core.graphs import current_values, random_parents, shape_of
from likebayes_pm.core.ops import Kernels, LikelihoodOp
from likebayes_pm.core.protocols import ClosedForms, EMStep, Point, SampleSpace
from likebayes_pm.networks.columns import measurements
from likebayes_pm.networks.gaussian import likelihood_kernels
from likebayes_pm.networks.gaussian.likelihood_kernels import condition_rows
from likebayes_pm.networks.gaussian.network import (
    SD_OF_SET_NODE,
    GaussianNetwork,
    condition,
    evidence_row,
    gaussian_network,
    simulate_rows,
)
from likebayes_pm.networks.graphs import Parents, as_parents
from likebayes_pm.networks.likelihood import RowLikelihood, dependence
from likebayes_pm.networks.states import by_node

type Parameters = tuple[NDArray, NDArray, NDArray]
"""Every node's intercept, every edge's weight and every node's sd."""

_TRANSFORMS = {"intercept": None, "weight": None, "sd": "log", "loading": "log"}  # of the factory's variables
_STARTS, _STEPS_A_START = 6, 30  # with a hidden node
_STEPS_WITH_MISSING_CELLS = 3


class GaussianLikelihood(RowLikelihood, ClosedForms, EMStep):
    prefers_em = True
    blank = np.nan

    @cached_property
    def edges(self) -> NDArray:
        return np.array(current_values([self.parameters.edges])[0])

    @property
    def _variables(self) -> list[Variable]:
        return [self.parameters.intercept, self.parameters.weight, self.parameters.sd]

    @property
    def _named_edges(self) -> list[tuple[str, str]]:
        return [(self.nodes[parent], self.nodes[child]) for parent, child in self.edges]

    @property
    def parents(self) -> Parents:
        return dict.fromkeys(self.nodes, ()) | as_parents(self._named_edges)

    def seen(self) -> NDArray:
        return ~np.isnan(self.value)

    def read(self, frame: pd.DataFrame) -> NDArray:
        return measurements(frame, self.nodes)

    def sample_space(self) -> SampleSpace:
        measured = self.seen().any(axis=0)
        rows = self.value[self.seen().any(axis=1)][:, measured]
        names = np.array(self.nodes)[measured].tolist()
        return SampleSpace(
            rows[:, 0] if len(names) == 1 else rows, discrete=False, ordered=False, columns=names
        )

    def statistics(self, data: NDArray) -> dict[str, float]:
        values = data[:, self.seen().any(axis=0)]
        scores = (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0)
        found = {"largest z-score": np.nanmax(abs(scores)), "mean skewness": np.nanmean(scores**3)}
        return found | dependence(values)

    def sampler_settings(self) -> dict[str, Any]:
        return {"adaptation": "low_rank"}  # an intercept and its weights are tied unless the data is centred

    # The factory's variables, which leave out what a hidden node has fixed

    @cached_property
    def hidden_count(self) -> int:
        """How many hidden nodes the factory put last, each with one of the last edges as its loading."""
        return len(self.labels("hidden"))

    def _point(self, intercept: NDArray, weight: NDArray, sd: NDArray) -> Point:
        nodes, edges = len(sd) - self.hidden_count, len(weight) - self.hidden_count
        parts = intercept[:nodes], weight[:edges], sd[:nodes], weight[edges:]
        return {self.named(name): part for name, part in zip(_TRANSFORMS, parts, strict=True) if len(part)}

    @cached_property
    def _probe(self) -> Parameters:
        """Arbitrary values, at which to test that the model's graph computes what the closed forms assume."""
        rng, nodes = np.random.default_rng(0), len(self.nodes)
        return rng.uniform(1, 2, nodes), rng.uniform(1, 2, len(self.edges)), rng.uniform(1, 2, nodes)

    @cached_property
    def _centre(self) -> NDArray | None:
        """The parents' values at which hidden nodes have mean 0; None unless every parameter is free."""
        point = self._point(*self._probe)
        free = {
            rv.name: rv for rv in random_parents(self.model, self._variables) if rv in self.model.free_RVs
        }
        if set(free) != set(point):
            return None
        transforms = {self.named(name): transform for name, transform in _TRANSFORMS.items()}
        for name, rv in free.items():
            if self.transform(rv) != transforms[name] or shape_of(rv) != point[name].shape:
                return None
        centre: Any = np.zeros(len(self.nodes))
        if self.hidden_count:
            centre = self.constant(self.model[self.named("centre")])
        found = self.at(point, self._variables)
        same = all(np.allclose(a[0], b) for a, b in zip(found, self._parameters(point, centre), strict=True))
        return centre if same else None

    def _parameters(self, point: Point, centre: Any) -> Parameters:
        intercept, weight, sd, loading = (point.get(self.named(name), np.zeros(0)) for name in _TRANSFORMS)
        weight = np.concatenate([weight, loading])
        intercept = np.concatenate([intercept, -self._weighted(weight, centre)[len(sd) :]])
        return intercept, weight, np.concatenate([sd, np.ones(self.hidden_count)])

    def _weighted(self, weight: NDArray, values: NDArray) -> NDArray:
        """Each node's weighted sum of its parents' ``values``."""
        return np.bincount(self.edges[:, 1], weight * values[self.edges[:, 0]], len(self.nodes))

    # Maximum likelihood

    def _regress(self, filled: NDArray, extra: Any = 0.0) -> Point:
        """Regress each node on its parents, given the sum ``extra`` of the filled cells' covariances."""
        mean = filled.mean(axis=0)
        covariance = ((filled - mean).T @ (filled - mean) + extra) / len(filled)
        scale = np.sqrt(covariance.diagonal()) + 1e-300
        covariance = covariance / np.outer(scale, scale)
        weight, variance = np.zeros(len(self.edges)), covariance.diagonal().copy()
        for node in np.unique(self.edges[:, 1]):
            parents = self.edges[own := self.edges[:, 1] == node, 0]
            solved = np.linalg.lstsq(covariance[np.ix_(parents, parents)], covariance[parents, node])[0]
            variance[node] -= solved @ covariance[parents, node]
            weight[own] = solved * scale[node] / scale[parents]
        sd = scale * np.sqrt(variance.clip(0))
        return self._standardised(mean - self._weighted(weight, mean), weight, sd)

    def _standardised(self, intercept: NDArray, weight: NDArray, sd: NDArray) -> Point:
        """The same distribution of the data, with each hidden node shifted and scaled as the model has it."""
        nodes, (parent, child) = len(sd), self.edges.T
        shift, scale = np.zeros(nodes), np.ones(nodes)
        first, centre = nodes - self.hidden_count, np.asarray(self._centre)
        order = []
        if self.hidden_count:
            order = [n for n in nx.topological_sort(nx.DiGraph(self.edges.tolist())) if n >= first]
        for node in reversed(order):
            loading = len(weight) - nodes + node
            scale[node] = math.copysign(sd[node], weight[loading] * scale[child[loading]])
        for node in order:
            shift[node] = intercept[node] + self._weighted(weight, shift + scale * centre)[node]
        intercept = intercept + self._weighted(weight, shift)
        return self._point(intercept, weight * scale[parent] / scale[child], sd)

    def closed_form_ml(self, data: NDArray) -> Point | None:
        seen = ~np.isnan(data)
        if self._centre is None or (seen.any(axis=2) != seen.all(axis=2)).any():
            return None
        points = [self._regress(rows[own[:, 0]]) for rows, own in zip(data, seen, strict=True)]
        return {name: np.stack([point[name] for point in points]) for name in points[0]}

    def em_step(self) -> Callable[[Point], tuple[float, Point]] | None:
        values = self.value[self.seen().any(axis=1)]

        def step(point: Point) -> tuple[float, Point]:
            parameters = self._parameters(point, self._centre)
            terms, filled, extra = condition_rows(values, *parameters, self.edges, np.ones(len(values)))
            return float(terms.sum()), self._regress(filled, extra) if np.isfinite(terms.sum()) else point

        return None if self._centre is None else step

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        """A few EM steps from rows whose missing cells are filled with noise."""
        if (step := self.em_step()) is None:
            return []
        columns = np.ma.masked_invalid(self.value)
        mean, spread, found = columns.mean(axis=0).filled(0), columns.std(axis=0).filled(1), []
        attempts, steps = count or 1, 0 if self.seen().all() else _STEPS_WITH_MISSING_CELLS
        if self.hidden_count:
            attempts, steps = max(attempts, _STARTS), _STEPS_A_START
        for _ in range(attempts):
            filled = np.where(self.seen(), self.value, rng.normal(mean, spread, self.value.shape))
            value, point = 0.0, self._regress(filled, np.diag(spread**2))
            for _ in range(steps):
                value, point = step(point)
            found.append((value, point))
        return [point for _, point in sorted(found, key=lambda pair: -pair[0])][:count]

    # The exact posterior

    def _conjugate_prior(self) -> tuple[NDArray, ...] | None:
        """If the prior is normal-inverse-gamma: its alpha, beta and centre, and the unit sds of the rest."""
        if self.hidden_count or self._centre is None:
            return None
        normals = [self.free(self.parameters.intercept)]
        if len(self.edges):
            normals.append(self.free(self.parameters.weight))
        found = fixed_prior(self.model, self.parameters.sd, RootInverseGamma)
        if found is None or not all(rv is not None and isinstance(rv.owner.op, pm.Normal) for rv in normals):
            return None
        moments = [v for rv in normals for v in rv.owner.op.dist_params(rv.owner)]  # type: ignore[union-attr]
        if any(rv.name not in self._point(*self._probe) for rv in random_parents(self.model, moments)):
            return None
        intercept, weight, sd = self._probe
        origin = self._point(np.zeros_like(intercept), np.zeros_like(weight), np.ones_like(sd))
        unit = [v[0] for v in self.at(origin, moments)]
        centre, level_sd = (np.broadcast_to(v, sd.shape) for v in unit[:2])
        weight_sd = np.broadcast_to(unit[3], weight.shape) if len(weight) else weight
        wanted = centre - self._weighted(weight, centre), level_sd * sd, 0, weight_sd * sd[self.edges[:, 1]]
        pairs = zip(self.at(self._point(*self._probe), moments), wanted, strict=False)
        if not all(np.allclose(a[0], b, rtol=1e-9, atol=0) for a, b in pairs):
            return None
        return *(np.broadcast_to(v, sd.shape) for v in found[1]), centre, level_sd, weight_sd

    def conjugate(self) -> Conjugate | None:
        """One Bayesian linear regression for each node, under its normal-inverse-gamma prior."""
        values = self.value[self.seen().any(axis=1)]
        if np.isnan(values).any() or (prior := self._conjugate_prior()) is None:
            return None
        alpha, beta, centre, level_sd, weight_sd = prior
        rows, values, log_evidence, posteriors = len(values), values - centre, 0.0, []
        for node, response in enumerate(values.T):
            own = self.edges[:, 1] == node
            # In units of their prior sds, the coefficients have a standard normal prior.
            units = np.array([level_sd[node], *weight_sd[own]])
            design = np.column_stack([np.ones(rows), values[:, self.edges[own, 0]]]) * units
            factor = np.linalg.cholesky(design.T @ design + np.eye(len(units)))
            mean = cho_solve((factor, True), design.T @ response)
            shape = alpha[node] + rows / 2
            rate = beta[node] + (np.sum((response - design @ mean) ** 2) + mean @ mean) / 2
            log_evidence += alpha[node] * math.log(beta[node]) - shape * math.log(rate)
            log_evidence += math.lgamma(shape) - math.lgamma(alpha[node])
            log_evidence -= rows * math.log(2 * math.pi) / 2 + np.log(factor.diagonal()).sum()
            posteriors.append((own, units, factor, mean, shape, rate))

        def draw(rng: np.random.Generator, count: int) -> Point:
            intercept, weight, sd = (np.empty((len(v), count)) for v in self._probe)
            for node, (own, units, factor, mean, shape, rate) in enumerate(posteriors):
                sd[node] = np.sqrt(rate / rng.standard_gamma(shape, count))
                noise = solve_triangular(factor.T, rng.standard_normal((len(units), count))) * sd[node]
                coefficients = (mean[:, None] + noise) * units[:, None]
                weight[own] = coefficients[1:]
                intercept[node] = centre[node] + coefficients[0] - centre[self.edges[own, 0]] @ weight[own]
            return {name: draws.T for name, draws in self._point(intercept, weight, sd).items()}

        return Conjugate(tuple(self._point(*self._probe)), float(log_evidence), draw)

    # Queries

    def network(self, result: Any) -> GaussianNetwork:
        intercept, weight, sd = (draws.mean(axis=0) for draws in self.at(result, self._variables))
        by_edge = dict(zip(self._named_edges, weight, strict=True))
        return gaussian_network(self.parents, intercept=intercept, weight=by_edge, sd=sd)

    def answers(
        self, result: Any, evidence: Any, do: dict[str, Any], max_draws: int
    ) -> tuple[list[tuple], NDArray, NDArray]:
        row = evidence_row(self.nodes, by_node(evidence, "evidence") | do)
        unknown, is_set = np.flatnonzero(np.isnan(row[0])), np.isin(self.nodes, list(do))
        intercept, weight, sd = map(np.array, self.at(result, self._variables, max_draws))
        intercept[:, is_set] = as_numbers(row[0, is_set], "do")
        weight[:, is_set[self.edges[:, 1]]], sd[:, is_set] = 0.0, SD_OF_SET_NODE
        found = [condition(row, *draw, self.edges) for draw in zip(intercept, weight, sd, strict=True)]
        values = [
            np.column_stack([mean, np.sqrt(spread.diagonal())])[unknown].ravel() for _, mean, spread in found
        ]
        cells = [(self.nodes[node], moment) for node in unknown for moment in ("mean", "sd")]
        return cells, np.array(values), np.array([log_density for log_density, _, _ in found])

    def predictive(self, values: NDArray, weights: NDArray) -> NDArray:
        """The mean and sd of a mixture of normals. Means and sds alternate in ``values``."""
        mixture = weights @ values
        mixture[1::2] = np.sqrt(weights @ (values[:, 1::2] ** 2 + (values[:, ::2] - mixture[::2]) ** 2))
        return mixture


class GaussianNetworkTerms(LikelihoodOp):
    signature = "f8(r,n),f8(n),f8(e),f8(n),i8(e,2)->f8(r)"
    differentiable = (1, 2, 3)
    kernels = Kernels(
        likelihood_kernels.row_terms,
        pullback=likelihood_kernels.weighted_gradient,
        total=likelihood_kernels.total,
        gradient=likelihood_kernels.total_and_gradient,
    )


class GaussianNetworkRowsRV(SimulatedRV):
    likelihood = GaussianLikelihood
    name = "gaussian_network_rows"
    signature = "(n),(e),(n),(e,k),(r,n)->(r,n)"
    dtype = "float64"
    _print_name = ("GaussianNetworkRows", "\\operatorname{GaussianNetworkRows}")

    def simulate(
        self,
        rng: np.random.Generator,
        intercept: NDArray,
        weight: NDArray,
        sd: NDArray,
        edges: NDArray,
        seen: NDArray,
    ) -> NDArray:
        return np.where(seen, simulate_rows(rng, intercept, weight, sd, edges, len(seen)), np.nan)

    def log_density(
        self,
        value: Variable,
        intercept: Variable,
        weight: Variable,
        sd: Variable,
        edges: Variable,
        seen: Variable,
    ) -> Variable:
        return GaussianNetworkTerms()(value, intercept, weight, sd, edges)


class GaussianNetworkRows(pm.Continuous):
    r"""Independent rows from a linear Gaussian network, with one density term a row.

    .. math:: x_i \sim N\Big(\nu_i + \sum_{j \to i} w_{ji} x_j, \sigma_i^2\Big)

    A value is row by node. Cells that are NaN are integrated out.

    Parameters
    ----------
    intercept, sd : (node,) arrays
        :math:`\nu` and :math:`\sigma`.
    weight : (edge,) array
        :math:`w`.
    edges : (edge, 2) array
        The columns of each edge's parent and child.
    seen : (row, node) array
        Which cells a simulation reveals.
    """

    rv_op = GaussianNetworkRowsRV()

    @classmethod
    def dist(cls, intercept: Any, weight: Any, sd: Any, edges: Any, seen: Any, **kwargs: Any) -> Variable:
        edges, seen = np.asarray(edges, np.int64).reshape(-1, 2), pt.as_tensor(seen)
        as_parents(edges.tolist())
        nodes = shape_of(seen)[-1]
        if ((edges < 0) | (edges >= nodes)).any() or len(np.unique(edges, axis=0)) < len(edges):
            raise InputError(
                f"edges is {edges.tolist()}. Give distinct pairs of columns from 0 to {nodes - 1}."
            )
        numbers = [pt.as_tensor(value).astype("float64") for value in (intercept, weight, sd)]
        return super().dist([*numbers, pt.as_tensor(edges), seen], **kwargs)
