"""The likelihood of the latent class model, with its EM, starts, closed forms and class memberships."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise

from likebayes_pm.core.conjugate import (
    Conjugate,
    combine,
    dirichlet_posterior,
    draw_dirichlet,
)
from likebayes_pm.core.draws import labels_of
from likebayes_pm.core.errors import InputError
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
from likebayes_pm.counts import plots
from likebayes_pm.counts.closed_forms import free_simplex
from likebayes_pm.counts.latent_class import kernels
from likebayes_pm.counts.latent_class.answers import Answers, read_answers
from likebayes_pm.counts.multinomial_kernels import distinct_rows
from likebayes_pm.inference.optimise.em import maximise_by_em
from likebayes_pm.inference.sampling.label_switching import Labelling, LabelSymmetry

_SPARE_ROWS = 5000  # in a frequency table, besides twice its own
_MAX_WRITTEN_OUT = 2 * 10**8  # answers, when a model of a list is given a frequency table
_MIN_WORK_PER_CALL = 20_000  # answers times classes; below this, Python's share of an EM step would dominate
_MAX_STEPS_PER_CALL = 16
_STARTS_PER_CLASS, _MAX_STARTS = 10, 40


class DistinctRows(KernelOp):
    signature = "i2(t,m),f8(t)->i2(u,m),f8(u),i8(t)"
    kernels = Kernels(distinct_rows)


class ClassTerms(LikelihoodOp):
    signature = "i2(u,m),f8(u),i8(t),f8(t),f8(k),f8(k,m,l)->f8(t)"
    differentiable = (4, 5)
    kernels = Kernels(
        kernels.class_terms,
        pullback=kernels.class_pullback,
        total=kernels.class_total,
        gradient=kernels.class_gradient,
    )


def class_terms(answers: Variable, repeats: Variable, weights: Variable, probs: Variable) -> Variable:
    """The log probability of each row, times its ``repeats``."""
    return ClassTerms()(*DistinctRows()(answers, repeats), repeats, weights, probs)


def with_spare_rows(found: Answers) -> tuple[NDArray, list[Any]]:
    """A value of `LatentClassTable` and its rows' labels, with room for the patterns that a simulation may give."""
    answers, frequencies, levels = found.codes, found.repeats, len(found.levels)
    masks, subjects, _ = DistinctRows().run(answers >= 0, frequencies)
    with np.errstate(over="ignore"):
        possible = np.minimum(subjects, np.where(masks, levels, 1).prod(axis=1, dtype=float)).sum()
    spare = int(np.clip(possible - len(answers), 0, 2 * len(answers) + _SPARE_ROWS))
    named = isinstance(found.subjects[0], str)
    first = 1 if named else max(found.subjects) + 1
    labels = [f"spare row {i}" if named else i for i in range(first, first + spare)]
    return padded_table(answers, frequencies, len(answers) + spare), [*found.subjects, *labels]


def padded_table(answers: NDArray, frequencies: NDArray, rows: int) -> NDArray:
    table = np.full((rows, answers.shape[1] + 1), -1)
    table[:, -1] = 0
    table[: len(answers)] = np.column_stack([answers, frequencies])
    return table


class Layout(NamedTuple):
    """How ``item_probs`` is put together from free variables."""

    fixed: NDArray
    """Class by item by level, with 0 where a variable's entry goes."""
    places: dict[str, NDArray]
    """By variable: the flat position of each of its entries."""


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
    def layout(self) -> Layout | None:
        """None unless ``item_probs`` only arranges Dirichlet variables, each entry of them once."""
        probs = self.parameters.item_probs
        free = random_parents(self.model, [probs])
        computed = any(
            isinstance(v.owner_op, Elemwise) and v.dtype == "float64"
            for v in ancestors([probs], blockers=free)
        )
        if computed or not all(isinstance(rv.owner.op, pm.Dirichlet) for rv in free):
            return None
        # Give each free entry a mark of its own, above any probability, and see where the marks end up.
        rng = np.random.default_rng(0)
        marks = {rv.name: 2 + rng.random(self._shape(rv)) for rv in free}
        arranged = marks[probs.name] if probs in free else self.at(marks, [probs])[0][0]
        every_mark = np.concatenate([[], *(mark.ravel() for mark in marks.values())])
        if not np.array_equal(np.sort(every_mark), np.sort(arranged[arranged >= 2])):
            return None
        order = np.argsort(arranged, axis=None)
        places = {name: order[np.searchsorted(arranged.ravel()[order], mark)] for name, mark in marks.items()}
        return Layout(np.where(arranged >= 2, 0.0, arranged), places)

    @cached_property
    def weights(self) -> str | NDArray | None:
        """The name of the weights if they are a Dirichlet variable, or their value if they are fixed."""
        free = free_simplex(self, self.parameters.weights)
        return self.constant(self.parameters.weights) if free is None else free.name

    def _shape(self, variable: Variable) -> tuple[int, ...]:
        """From the labels if there are any, which is far quicker than from the graph."""
        labels = labels_of(self.model, variable.name) if variable.name in self.model.named_vars else [None]
        return shape_of(variable) if None in labels else tuple(len(x or ()) for x in labels)

    def _labels(self) -> tuple[list[Any], list[Any], list[Any]]:
        """Those of the classes, the items and the levels."""
        probs = self.parameters.item_probs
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
        if found.frequencies.sum(dtype=float) * len(found.items) > _MAX_WRITTEN_OUT:
            raise InputError("That table is too large to write out for a model of a list. Build a new model.")
        return np.repeat(found.codes, found.frequencies, axis=0), range(found.frequencies.sum())

    def hidden_states(self) -> int:
        return self._shape(self.parameters.weights)[0]

    def state_dims(self) -> tuple[str, ...]:
        dims = self.model.named_vars_to_dims.get(self.parameters.item_probs.name) or ()
        return tuple(dims[:1]) if self.hidden_states() > 1 else ()

    def _point(self, weights: NDArray, probs: NDArray) -> Point:
        """The free variables' values, from the arrays that the kernels take. `_arrays` is the inverse."""
        assert self.layout is not None
        point = {name: probs.take(places) for name, places in self.layout.places.items()}
        return point | {self.weights: weights} if isinstance(self.weights, str) else point

    def _arrays(self, point: Point) -> tuple[NDArray, NDArray]:
        assert self.layout is not None
        probs = self.layout.fixed.copy()
        for name, places in self.layout.places.items():
            probs.put(places, point[name])
        return np.array(point[self.weights] if isinstance(self.weights, str) else self.weights), probs

    def em_step(self) -> Callable[[Point], tuple[float, Point]] | None:
        if self.layout is None or self.weights is None:
            return None
        patterns, counts, _ = self.patterns

        def step(point: Point) -> tuple[float, Point]:
            value, weights, probs = kernels.em_update(patterns, counts, *self._arrays(point), 1)
            return value, self._point(weights, probs)

        return step

    def _draw(self, rng: np.random.Generator, members: NDArray, answers: NDArray) -> Point:
        """A point drawn as if these had been counted, under uniform priors."""
        point = self._point(members, answers)
        return {name: draw_dirichlet(rng, counts + 1, 1)[0] for name, counts in point.items()}

    def _random_points(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        assert self.layout is not None
        k, nothing = len(self.layout.fixed), np.zeros_like(self.layout.fixed)
        count = count or max(1, min(_STARTS_PER_CLASS * (k - 1), _MAX_STARTS))
        return [self._draw(rng, np.full(k, 10.0), nothing) for _ in range(count)]

    def fit_by_em(self, rng: np.random.Generator, starts: int | Point | None) -> Maximum | None:
        """The whole fit by EM from random starts, so that no graph is compiled."""
        if self.layout is None or not isinstance(self.weights, str) or isinstance(starts, dict):
            return None
        classes, places = len(self.layout.fixed), self.layout.places
        if not places or any(len(where) != classes for where in places.values()):
            return None
        patterns, counts, _ = self.patterns
        steps = int(np.clip(_MIN_WORK_PER_CALL / patterns.size / classes, 1, _MAX_STEPS_PER_CALL))

        def step(point: Point) -> tuple[float, Point]:
            value, weights, probs = kernels.em_update(
                patterns, counts, point["weights"], point["probs"], steps
            )
            return value, {"weights": weights, "probs": probs}

        arrays = map(self._arrays, self._random_points(rng, starts))
        found = maximise_by_em(step, [{"weights": weights, "probs": probs} for weights, probs in arrays])
        if found is None:
            return None
        # Of the equal maxima that label switching makes, report the one that the optimiser would.
        draws = {name: value[None] for name, value in self._point(**found.point).items()}
        symmetry = LabelSymmetry(classes, dict.fromkeys(draws, (0,)))
        point = {name: value[0] for name, value in Labelling(symmetry, draws).relabel(draws).items()}
        at_boundary = tuple(name for name, value in point.items() if not value.all())
        return replace(
            found, point=point, n_parameters=self._count_parameters(point), at_boundary=at_boundary
        )

    def _count_parameters(self, point: Point) -> int:
        """The table of all possible answers cannot determine more parameters than it has cells, less one."""
        _, possible = self._arrays({name: np.ones_like(value) for name, value in point.items()})
        cells = np.prod((possible[0] > 0).sum(axis=1), dtype=float)
        free = sum(value.size - value.size // value.shape[-1] for value in point.values())
        return int(min(free, cells - 1))

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        """Random points for an optimiser; for a sampler, draws around the maximum."""
        if self.layout is None or self.weights is None:
            return []
        if count is None or (best := self.fit_by_em(rng, None)) is None:
            return self._random_points(rng, count)
        expected = kernels.expectations(*self.patterns[:2], *self._arrays(best.point))[2:]
        return [self._draw(rng, *expected) for _ in range(count)]

    def _one_class_counts(self, data: NDArray) -> Point | None:
        if self.layout is None or len(self.layout.fixed) > 1:
            return None
        codes, repeats = self.split(data)
        levels = range(self.layout.fixed.shape[-1])
        answers = np.stack(
            [np.einsum("...t,...tm->...m", repeats, codes == level) for level in levels], axis=-1
        )
        return {
            name: answers.reshape(*data.shape[:-2], -1)[..., places]
            for name, places in self.layout.places.items()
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
        return combine([dirichlet_posterior(self.model, self.model[name], n) for name, n in counts.items()])

    def state_probabilities(self, result: Any, **options: Any) -> xr.DataArray:
        """Each subject's class probabilities, averaged over a posterior's draws."""
        patterns, counts, index = self.patterns
        weights, probs = self.at(
            result, [self.parameters.weights, self.parameters.item_probs], max_draws=1000
        )
        draws, total = max(len(weights), len(probs)), 0.0
        for i in range(draws):
            arrays = (np.array(values[i % len(values)], order="C") for values in (weights, probs))
            total = total + kernels.expectations(patterns, counts, *arrays)[1]
        subject, state = self.pointwise_dims(1)[0], (*self.state_dims(), "class")[0]
        coords = {
            subject: list(self.model.coords.get(subject) or range(len(index))),
            state: self._labels()[0],
        }
        return xr.DataArray(np.asarray(total)[index] / draws, coords, (subject, state), "probability")

    def viterbi(self, result: Any, **options: Any) -> xr.DataArray:
        """Each subject's most probable class."""
        shares = self.state_probabilities(result)
        return shares.idxmax(str(shares.dims[1]))

    def statistics(self, data: NDArray) -> dict[str, float]:
        counts = DistinctRows().run(*self.split(data))[1]
        seen = float(np.count_nonzero(counts))
        return {"distinct patterns": seen, "subjects with the commonest pattern": counts.max()}

    def figures(self, result: Any) -> dict[str, Any]:
        weights, probs = self.at(
            result, [self.parameters.weights, self.parameters.item_probs], max_draws=1000
        )
        _, items, levels = self._labels()
        shown = probs.any(axis=(0, 1))
        binary = np.flatnonzero(shown.sum(axis=1) == 2)
        shown[binary, shown[binary].argmax(axis=1)] = False  # of two answers, one says it all
        answers = [f"{items[item]}: {levels[level]}" for item, level in np.argwhere(shown)]
        figure = plots.class_profiles(answers, weights, probs[..., shown])
        return {"Each class's answers, with 95% intervals": figure}


class LatentClassTableLikelihood(LatentClassLikelihood):
    def split(self, data: NDArray) -> tuple[NDArray, NDArray]:
        return data[..., :-1], data[..., -1]

    def pointwise(self) -> Variable:
        return class_terms(
            self.observed[:, :-1],
            pt.ones(self.observed.shape[0]),
            self.parameters.weights,
            self.parameters.item_probs,
        )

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
        return with_spare_rows(found)

    def state_probabilities(self, result: Any, **options: Any) -> xr.DataArray:
        """Those of each row of the table, but not of the spare ones after them."""
        given = (self.value[:, :-1] >= 0).any(axis=1) | (self.value[:, -1] > 0)
        return super().state_probabilities(result)[: np.flatnonzero(given)[-1] + 1]
