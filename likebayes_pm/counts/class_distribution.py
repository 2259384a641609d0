"""The distribution of answers under the latent class model, and its EM step and memberships."""

from collections.abc import Callable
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

from likebayes_pm.core.conjugate import Conjugate, combine, dirichlet_update, draw_dirichlet
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.draws import labels_of
from likebayes_pm.core.graphs import random_parents, shape_of
from likebayes_pm.core.likelihood_ops import LikelihoodOp
from likebayes_pm.core.ops import KernelOp
from likebayes_pm.core.sample_space import SampleSpace
from likebayes_pm.core.shortcuts import NewData, Point, Shortcuts, shortcuts_for
from likebayes_pm.counts import class_kernels, pictures
from likebayes_pm.counts.answers import read_answers


class DistinctRows(KernelOp):
    signature = "i2(t,m)->i2(u,m),f8(u),i8(t)"

    def kernel(self) -> Any:
        return class_kernels.distinct_rows


class ClassTerms(LikelihoodOp):
    signature = "i2(u,m),f8(u),i8(t),f8(k),f8(k,m,l)->f8(t)"
    differentiable = (3, 4)

    def kernel(self) -> Any:
        return class_kernels.class_terms

    def total_kernel(self) -> Any:
        return class_kernels.class_total

    def gradient_kernel(self) -> Any:
        return class_kernels.class_gradient

    def pullback_kernel(self) -> Any:
        return class_kernels.class_pullback


class LatentClassRV(SimulatedRV):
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
        return ClassTerms()(*DistinctRows()(value), *parameters[:2])


class LatentClass(pm.Discrete):
    """Subject by item: the numbers of the levels answered, and -1 wherever ``answered`` is false.

    ``item_probs`` is class by item by level. Each subject's class is summed out.
    """

    rv_op = LatentClassRV()

    @classmethod
    def dist(cls, weights: Any, item_probs: Any, answered: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(x) for x in (weights, item_probs, answered)], **kwargs)


@shortcuts_for(LatentClassRV)
class LatentClassShortcuts(Shortcuts):
    unit = "subject"
    prefers_em = True

    @cached_property
    def patterns(self) -> list[NDArray]:
        """The distinct rows, their counts, and each subject's among them."""
        return DistinctRows().run(self.value)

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
        marks = {rv.name: 2 + rng.random(shape_of(rv)) for rv in free}
        arranged = self.at(marks, [self.inputs[1]])[0][0]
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
        free = self.free(self.inputs[0])
        return (
            free.name
            if free is not None and isinstance(free.owner.op, pm.Dirichlet)
            else self.constant(self.inputs[0])
        )

    def _labels(self) -> tuple[list[Any], list[Any], list[Any]]:
        """Those of the classes, the items and the levels."""
        probs = self.inputs[1]
        named = labels_of(self.model, probs.name) if probs.name in self.model.named_vars else [None] * 3
        classes, items, levels = (list(x or range(n)) for x, n in zip(named, shape_of(probs), strict=True))
        return classes, items, levels

    def multiplicities(self) -> NDArray:
        return (self.value >= 0).any(axis=1).astype(np.int64)

    def with_multiplicities(self, counts: NDArray) -> NDArray:
        blank = self.value[self.multiplicities() == 0]
        return np.stack([np.vstack([np.repeat(self.value, row, axis=0), blank]) for row in counts])

    def sample_space(self) -> SampleSpace:
        return SampleSpace(self.value[self.multiplicities() > 0], discrete=True, ordered=False)

    def new_data(self, data: Any, **more: Any) -> NewData:
        _, items, levels = self._labels()
        found = read_answers(data, items=items, levels=levels, **more)
        return NewData(
            {self.data_name(self.observed): found.codes}, {self.pointwise_dims(1)[0]: found.subjects}
        )

    def hidden_states(self) -> int:
        return shape_of(self.inputs[0])[0]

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
            value, weights, probs = class_kernels.em_update(patterns, counts, *self._arrays(point))
            return value, self._point(weights, probs)

        return step

    def _draw(self, rng: np.random.Generator, members: NDArray, answers: NDArray) -> Point:
        """A point drawn as if these had been counted, under uniform priors."""
        point = self._point(members, answers)
        return {name: draw_dirichlet(rng, counts + 1, 1)[0] for name, counts in point.items()}

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        """Random points for an optimiser; for a sampler, draws around the best of their EM optima."""
        if (step := self.em_step()) is None:
            return []
        assert self.layout is not None
        k, nothing = len(self.layout[0]), np.zeros_like(self.layout[0])
        points = [self._draw(rng, np.full(k, 10.0), nothing) for _ in range(max(1, min(8 * (k - 1), 40)))]
        if count is None:
            return points
        fits = []
        for point in points:
            for _ in range(40):
                value, point = step(point)
            fits.append((value, point))
        best = max(fits, key=lambda fit: fit[0])[1]
        expected = class_kernels.expectations(*self.patterns[:2], *self._arrays(best))[2:]
        return [self._draw(rng, *expected) for _ in range(count)]

    def _one_class_counts(self, data: NDArray) -> Point | None:
        if self.layout is None or len(self.layout[0]) > 1:
            return None
        answers = np.stack(
            [(data == level).sum(axis=-2) for level in range(self.layout[0].shape[-1])], axis=-1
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
        if not counts or sum(n.sum() for n in counts.values()) < (self.value >= 0).sum():
            return None
        priors = [self.prior(self.model[name], pm.Dirichlet) for name in counts]
        updates = [dirichlet_update(p[0], p[1][0], counts[p[0]]) for p in priors if p is not None]
        return combine(updates) if len(updates) == len(priors) else None

    def state_probabilities(self, result: Any, **options: Any) -> xr.DataArray:
        """Each subject's class probabilities, averaged over a posterior's draws."""
        (patterns, counts, index), (weights, probs) = (
            self.patterns,
            self.at(result, self.inputs[:2], most=1000),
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

    def pictures(self, result: Any) -> dict[str, Any]:
        weights, probs = self.at(result, self.inputs[:2], most=1000)
        _, items, levels = self._labels()
        shown = probs.any(axis=(0, 1))
        shown[np.arange(len(items)), shown.argmax(axis=1)] = shown.sum(axis=1) != 2  # of two, one says it all
        answers = [f"{items[item]}: {levels[level]}" for item, level in np.argwhere(shown)]
        return {
            "Each class's answers, with 95% intervals": pictures.class_profiles(
                answers, weights, probs[..., shown]
            )
        }
