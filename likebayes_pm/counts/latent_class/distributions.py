"""The distributions of answers under the latent class model: by subject, and as a frequency table.

Maximum likelihood for latent classes by EM alone, so that a fit compiles no graph.

What the latent class model offers the routes: EM, starts, closed forms and memberships.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise

from likebayes_pm.core.conjugate import Conjugate, combine, dirichlet_update, draw_dirichlet, fixed_prior
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.draws import labels_of
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.graphs import random_parents, shape_of
from likebayes_pm.core.ops import KernelOp, Kernels, LikelihoodOp
from likebayes_pm.core.protocols import (
    ClosedForms,
    EMStep,
    Figures,
    HiddenStates,
    Maximum,
    NewData,
    Point,
    Resampling,
    SampleSpace,
)
from likebayes_pm.counts import plots as pictures
from likebayes_pm.counts.latent_class import kernels as class_kernels
from likebayes_pm.counts.latent_class.answers import Answers, read_answers
from likebayes_pm.counts.latent_class.kernels import em_update
from likebayes_pm.counts.totals import free_simplex
from likebayes_pm.inference.optimise.em import finish_em, run_em
from likebayes_pm.inference.sampling.label_switching import Labelling, LabelSymmetry

_SPARE_ROWS = 5000


class DistinctRows(KernelOp):
    signature = "i2(t,m),f8(t)->i2(u,m),f8(u),i8(t)"
    kernels = Kernels(class_kernels.distinct_rows)


class ClassTerms(LikelihoodOp):
    signature = "i2(u,m),f8(u),i8(t),f8(t),f8(k),f8(k,m,l)->f8(t)"
    differentiable = (4, 5)
    kernels = Kernels(
        class_kernels.class_terms,
        pullback=class_kernels.class_pullback,
        total=class_kernels.class_total,
        gradient=class_kernels.class_gradient,
    )


def class_terms(answers: Variable, repeats: Variable, weights: Variable, probs: Variable) -> Variable:
    """The log probability of each row, times its ``repeats``."""
    return ClassTerms()(*DistinctRows()(answers, repeats), repeats, weights, probs)


class LatentClassRV(SimulatedRV):
    likelihood = "likebayes_pm.counts.latent_class.distributions:LatentClassLikelihood"
    name = "latent_class"
    signature = "(k),(k,m,l),(t,m)->(t,m)"
    dtype = "int16"
    _print_name = ("LatentClass", "\\operatorname{LatentClass}")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        weights, probs, answered = parameters
        member = rng.choice(len(weights), len(answered), p=weights / weights.sum())
        running = np.cumsum(probs, axis=-1)
        running /= running[..., -1:]
        answers = np.empty(answered.shape, np.int16)
        for item in range(probs.shape[1]):
            answers[:, item] = (running[member, item] <= rng.random((len(member), 1))).sum(axis=1)
        return np.where(answered, answers, -1)

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        return class_terms(value, pt.ones(value.shape[0]), *parameters[:2])


class LatentClass(pm.Discrete):
    """Subject by item: the numbers of the levels answered, and -1 wherever ``answered`` is false.

    ``item_probs`` is class by item by level. Each subject's class is summed out.
    """

    rv_op = LatentClassRV()

    @classmethod
    def dist(cls, weights: Any, item_probs: Any, answered: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(x) for x in (weights, item_probs, answered)], **kwargs)


def with_room(found: Answers) -> tuple[NDArray, list[Any]]:
    """A value of `LatentClassTable` and its rows' labels, with room for the patterns that a simulation may give."""
    answers, frequencies, levels = found.codes, found.repeats, len(found.levels)
    masks, subjects, _ = DistinctRows().run(answers >= 0, frequencies)
    with np.errstate(over="ignore"):
        most = np.minimum(subjects, np.where(masks, levels, 1).prod(axis=1, dtype=float)).sum()
    spare = int(np.clip(most - len(answers), 0, 2 * len(answers) + _SPARE_ROWS))
    named = isinstance(found.subjects[0], str)
    first = 1 if named else max(found.subjects) + 1
    labels = [f"spare row {i}" if named else i for i in range(first, first + spare)]
    return _padded(answers, frequencies, len(answers) + spare), [*found.subjects, *labels]


def _padded(answers: NDArray, frequencies: NDArray, rows: int) -> NDArray:
    table = np.full((rows, answers.shape[1] + 1), -1)
    table[:, -1] = 0
    table[: len(answers)] = np.column_stack([answers, frequencies])
    return table


class LatentClassTableRV(SimulatedRV):
    likelihood = "likebayes_pm.counts.latent_class.distributions:LatentClassTableLikelihood"
    name = "latent_class_table"
    signature = "(k),(k,m,l),(t,c)->(t,c)"
    dtype = "int64"
    _print_name = ("LatentClassTable", "\\operatorname{LatentClassTable}")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        """Split the subjects by class and then by each answer in turn, so that their number costs nothing."""
        weights, probs, like = parameters
        rows, subjects, _ = DistinctRows().run(np.minimum(like[:, :-1], 0), like[:, -1])
        members = rng.multinomial(subjects.astype(np.int64), weights / weights.sum())
        for item in range(probs.shape[1]):
            own = probs[:, item] / probs[:, item].sum(axis=-1, keepdims=True)
            asked = rows[:, item] >= 0
            split = rng.multinomial(members[asked], own)
            parent, level = np.nonzero(split.any(axis=1))
            children = rows[asked][parent]
            children[:, item] = level
            left = ~asked & members.any(axis=1)
            rows, members = (
                np.vstack([children, rows[left]]),
                np.vstack([split[parent, :, level], members[left]]),
            )
            if len(rows) > len(like):
                raise ModelError(
                    f"The simulated subjects give over {len(like):,} patterns of answers, more than this "
                    "frequency table has room for. Build the model from a row for each subject."
                )
        return _padded(rows, members.sum(axis=1), len(like))

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        return class_terms(value[:, :-1], value[:, -1], *parameters[:2])


class LatentClassTable(pm.Discrete):
    """Rows of `LatentClass`, with a last column that says how many subjects each stands for.

    The density is that of the subjects written out in any one order. A draw has the shape of the table
    ``like``, and its numbers of subjects with each set of missing answers. Spare rows have the frequency 0.
    """

    rv_op = LatentClassTableRV()

    @classmethod
    def dist(cls, weights: Any, item_probs: Any, like: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(x) for x in (weights, item_probs, like)], **kwargs)


_WORK_A_CALL = 20_000  # answers times classes; below this, Python's share of an iteration would dominate


def best_maximum(patterns: NDArray, counts: NDArray, starts: list[tuple[NDArray, NDArray]]) -> Maximum | None:
    """Climb from each start's weights and item probabilities, and finish the best. None if it is impossible.

    The point holds ``weights`` and ``probs``. The caller counts the parameters and names the boundaries.
    """
    steps = int(np.clip(_WORK_A_CALL / patterns.size / len(starts[0][0]), 1, 16))

    def step(point: Point) -> tuple[float, Point]:
        value, weights, probs = em_update(patterns, counts, point["weights"], point["probs"], steps)
        return value, {"weights": weights, "probs": probs}

    climbs = [run_em(step, {"weights": weights, "probs": probs}, tolerance=1e-6) for weights, probs in starts]
    climbs.sort(key=lambda climb: -climb[1][-1])
    point, trace, _ = climbs[0]
    if not np.isfinite(trace[-1]):
        return None
    point, rest, converged = finish_em(step, point)
    trace = [*trace, *(value for value in rest if value > trace[-1])]
    maxima = np.array([climb[1][-1] for climb in climbs])
    return Maximum(point, rest[-1], 0, converged, (), np.array(trace), maxima)


_MOST_WRITTEN_OUT = 2 * 10**8


class LatentClassLikelihood(ClosedForms, EMStep, Resampling, HiddenStates, Figures):
    unit = "subject"
    prefers_em = True

    def split(self, data: NDArray) -> tuple[NDArray, NDArray]:
        """The answers in one or more data sets, and how many subjects each row stands for."""
        return data, np.ones(data.shape[:-1], np.int64)

    @cached_property
    def patterns(self) -> list[NDArray]:
        """The distinct rows, their counts, and each row's among them."""
        return DistinctRows().run(*self.split(self.value))

    @cached_property
    def layout(self) -> tuple[NDArray, dict[str, NDArray]] | None:
        """If ``item_probs`` only arranges Dirichlet variables: its fixed entries, and their places."""
        free = random_parents(self.model, [self.inputs[1]])
        computed = any(
            isinstance(v.owner_op, Elemwise) and v.dtype == "float64"
            for v in ancestors([self.inputs[1]], blockers=free)
        )
        if computed or not all(isinstance(rv.owner.op, pm.Dirichlet) for rv in free):
            return None
        rng = np.random.default_rng(0)
        marks = {rv.name: 2 + rng.random(self._shape(rv)) for rv in free}
        plain = self.inputs[1] in free
        arranged = marks[free[0].name] if plain else self.at(marks, [self.inputs[1]])[0][0]
        order = np.argsort(arranged, axis=None)
        if not np.array_equal(
            np.sort(np.concatenate([[], *(m.ravel() for m in marks.values())])),
            np.sort(arranged[arranged >= 2]),
        ):
            return None
        places = {name: order[np.searchsorted(arranged.ravel()[order], mark)] for name, mark in marks.items()}
        return np.where(arranged >= 2, 0.0, arranged), places

    @cached_property
    def weights(self) -> str | NDArray | None:
        """The name of the weights if they are a Dirichlet variable, or their value if they are fixed."""
        free = free_simplex(self, self.inputs[0])
        return self.constant(self.inputs[0]) if free is None else free.name

    def _shape(self, variable: Variable) -> tuple[int, ...]:
        """From the labels if there are any, which is far quicker than from the graph."""
        labels = labels_of(self.model, variable.name) if variable.name in self.model.named_vars else [None]
        return shape_of(variable) if None in labels else tuple(len(x or ()) for x in labels)

    def _labels(self) -> tuple[list[Any], list[Any], list[Any]]:
        """Those of the classes, the items and the levels."""
        probs = self.inputs[1]
        named = labels_of(self.model, probs.name) if probs.name in self.model.named_vars else [None] * 3
        classes, items, levels = (list(x or range(n)) for x, n in zip(named, self._shape(probs), strict=True))
        return classes, items, levels

    def multiplicities(self) -> NDArray:
        answers, repeats = self.split(self.value)
        return repeats * (answers >= 0).any(axis=1)

    def with_multiplicities(self, counts: NDArray) -> NDArray:
        blank = self.value[self.multiplicities() == 0]
        return np.stack([np.vstack([np.repeat(self.value, row, axis=0), blank]) for row in counts])

    def sample_space(self) -> SampleSpace:
        return SampleSpace(
            self.value[self.multiplicities() > 0], discrete=True, ordered=False, columns=self._labels()[1]
        )

    def new_data(self, data: Any, **more: Any) -> NewData:
        _, items, levels = self._labels()
        value, rows = self.as_value(read_answers(data, items=items, levels=levels, **more))
        return NewData({self.data_name(self.observed): value}, {self.pointwise_dims(1)[0]: rows})

    def as_value(self, found: Answers) -> tuple[NDArray, Sequence[Any]]:
        """The answers as a value of this variable, and the labels of its rows."""
        if found.frequencies is None:
            return found.codes, found.subjects
        if found.frequencies.sum(dtype=float) * len(found.items) > _MOST_WRITTEN_OUT:
            raise InputError("That table is too large to write out for a model of a list. Build a new model.")
        return np.repeat(found.codes, found.frequencies, axis=0), range(found.frequencies.sum())

    def hidden_states(self) -> int:
        return self._shape(self.inputs[0])[0]

    def state_dims(self) -> tuple[str, ...]:
        dims = self.model.named_vars_to_dims.get(self.inputs[1].name) or ()
        return tuple(dims[:1]) if self.hidden_states() > 1 else ()

    def _point(self, weights: NDArray, probs: NDArray) -> Point:
        assert self.layout is not None
        point = {name: probs.take(places) for name, places in self.layout[1].items()}
        return point | {self.weights: weights} if isinstance(self.weights, str) else point

    def _arrays(self, point: Point) -> tuple[NDArray, NDArray]:
        assert self.layout is not None
        probs = self.layout[0].copy()
        for name, places in self.layout[1].items():
            probs.put(places, point[name])
        return np.array(point[self.weights] if isinstance(self.weights, str) else self.weights), probs

    def em_step(self) -> Callable[[Point], tuple[float, Point]] | None:
        if self.layout is None or self.weights is None:
            return None
        patterns, counts, _ = self.patterns

        def step(point: Point) -> tuple[float, Point]:
            value, weights, probs = class_kernels.em_update(patterns, counts, *self._arrays(point), 1)
            return value, self._point(weights, probs)

        return step

    def _draw(self, rng: np.random.Generator, members: NDArray, answers: NDArray) -> Point:
        """A point drawn as if these had been counted, under uniform priors."""
        point = self._point(members, answers)
        return {name: draw_dirichlet(rng, counts + 1, 1)[0] for name, counts in point.items()}

    def _random_points(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        assert self.layout is not None
        k, nothing = len(self.layout[0]), np.zeros_like(self.layout[0])
        count = count or max(1, min(10 * (k - 1), 40))
        return [self._draw(rng, np.full(k, 10.0), nothing) for _ in range(count)]

    def em_maximum(self, rng: np.random.Generator, starts: int | None) -> Maximum | None:
        if self.layout is None or not isinstance(self.weights, str):
            return None
        fixed, places = self.layout
        if not places or any(len(where) != len(fixed) for where in places.values()):
            return None
        patterns, counts, _ = self.patterns
        found = best_maximum(patterns, counts, [self._arrays(p) for p in self._random_points(rng, starts)])
        if found is None:
            return None
        draws = {name: value[None] for name, value in self._point(**found.point).items()}
        symmetry = LabelSymmetry(len(fixed), dict.fromkeys(draws, (0,)))
        point = {name: value[0] for name, value in Labelling(symmetry, draws).relabel(draws).items()}
        # The table of all possible answers cannot determine more parameters than it has cells, less one.
        cells = np.prod(
            (self._arrays({name: 1 + v for name, v in point.items()})[1][0] > 0).sum(axis=1), dtype=float
        )
        free = sum(value.size - value.size // value.shape[-1] for value in point.values())
        on_edge = tuple(name for name, value in point.items() if not value.all())
        return replace(found, point=point, n_parameters=int(min(free, cells - 1)), at_boundary=on_edge)

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        """Random points for an optimiser; for a sampler, draws around the maximum."""
        if self.layout is None or self.weights is None:
            return []
        if count is None or (best := self.em_maximum(rng, None)) is None:
            return self._random_points(rng, count)
        expected = class_kernels.expectations(*self.patterns[:2], *self._arrays(best.point))[2:]
        return [self._draw(rng, *expected) for _ in range(count)]

    def _one_class_counts(self, data: NDArray) -> Point | None:
        if self.layout is None or len(self.layout[0]) > 1:
            return None
        codes, repeats = self.split(data)
        levels = range(self.layout[0].shape[-1])
        answers = np.stack(
            [np.einsum("...t,...tm->...m", repeats, codes == level) for level in levels], axis=-1
        )
        return {
            name: answers.reshape(*data.shape[:-2], -1)[..., places]
            for name, places in self.layout[1].items()
        }

    def closed_form_ml(self, data: NDArray) -> Point | None:
        counts = self._one_class_counts(data)
        if counts is None or not all(n.sum(axis=-1).all() for n in counts.values()):
            return None
        return {name: n / n.sum(axis=-1, keepdims=True) for name, n in counts.items()}

    def conjugate(self) -> Conjugate | None:
        counts = self._one_class_counts(self.value)
        answers, repeats = self.split(self.value)
        if not counts or sum(n.sum() for n in counts.values()) < repeats @ (answers >= 0).sum(axis=1):
            return None
        priors = [fixed_prior(self.model, self.model[name], pm.Dirichlet) for name in counts]
        updates = [dirichlet_update(p[0], p[1][0], counts[p[0]]) for p in priors if p is not None]
        return combine(updates) if len(updates) == len(priors) else None

    def state_probabilities(self, result: Any, **options: Any) -> xr.DataArray:
        """Each subject's class probabilities, averaged over a posterior's draws."""
        (patterns, counts, index), (weights, probs) = (
            self.patterns,
            self.at(result, self.inputs[:2], max_draws=1000),
        )
        draws = max(len(weights), len(probs))
        shares = sum(
            class_kernels.expectations(
                patterns,
                counts,
                np.array(weights[i % len(weights)]),
                np.array(probs[i % len(probs)], order="C"),
            )[1]
            for i in range(draws)
        )
        subject, state = self.pointwise_dims(1)[0], (*self.state_dims(), "class")[0]
        coords = {
            subject: list(self.model.coords.get(subject) or range(len(index))),
            state: self._labels()[0],
        }
        return xr.DataArray(np.asarray(shares)[index] / draws, coords, (subject, state), "probability")

    def viterbi(self, result: Any, **options: Any) -> xr.DataArray:
        """Each subject's most probable class."""
        shares = self.state_probabilities(result)
        return shares.idxmax(str(shares.dims[1]))

    def statistics(self, data: NDArray) -> dict[str, float]:
        counts = DistinctRows().run(*self.split(data))[1]
        seen = float(np.count_nonzero(counts))
        return {"distinct patterns": seen, "subjects with the commonest pattern": counts.max()}

    def figures(self, result: Any) -> dict[str, Any]:
        weights, probs = self.at(result, self.inputs[:2], max_draws=1000)
        _, items, levels = self._labels()
        shown = probs.any(axis=(0, 1))
        shown[np.arange(len(items)), shown.argmax(axis=1)] = shown.sum(axis=1) != 2  # of two, one says it all
        answers = [f"{items[item]}: {levels[level]}" for item, level in np.argwhere(shown)]
        return {
            "Each class's answers, with 95% intervals": pictures.class_profiles(
                answers, weights, probs[..., shown]
            )
        }


class LatentClassTableLikelihood(LatentClassLikelihood):
    def split(self, data: NDArray) -> tuple[NDArray, NDArray]:
        return data[..., :-1], data[..., -1]

    def pointwise(self) -> Variable:
        return class_terms(self.observed[:, :-1], pt.ones(self.observed.shape[0]), *self.inputs[:2])

    def with_multiplicities(self, counts: NDArray) -> NDArray:
        tables = np.repeat(self.value[None], len(counts), axis=0)
        tables[..., -1] = counts
        return tables

    def sample_space(self) -> SampleSpace:
        counts = self.multiplicities()
        answers = self.value[counts > 0, :-1].astype(np.int16)
        return SampleSpace(
            answers, discrete=True, counts=counts[counts > 0], ordered=False, columns=self._labels()[1]
        )

    def as_value(self, found: Answers) -> tuple[NDArray, Sequence[Any]]:
        return with_room(found)

    def state_probabilities(self, result: Any, **options: Any) -> xr.DataArray:
        """Those of each row of the table, but not of the spare ones after them."""
        given = (self.value[:, :-1] >= 0).any(axis=1) | (self.value[:, -1] > 0)
        return super().state_probabilities(result)[: np.flatnonzero(given)[-1] + 1]
