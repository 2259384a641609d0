"""The link between a model's free variables and the arrays of Baum-Welch."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.draws import labels_of
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.factory.ordering import SortedRV
from likebayes_pm.core.factory.supports import SIMPLEX, Support, prior_bounds
from likebayes_pm.core.graphs import shape_of, unwrap
from likebayes_pm.core.protocols import Point
from likebayes_pm.hmm.arrays import ModelArrays
from likebayes_pm.hmm.fitting.baum_welch import BaumWelch, Estimate, relabelled
from likebayes_pm.hmm.fitting.split_merge import STRETCH, oddness_by_stretch, standardised
from likebayes_pm.markov.allowed_moves import free_blocks
from likebayes_pm.markov.matrices.ops import Stationary

_WATCHED = 5  # the variables in which odd stretches are looked for
_PLAINLY_ODD = 6.0  # standard deviations


class Fitting:
    def __init__(self, likelihood: ModelArrays) -> None:
        self.likelihood, self.model, self.emission = likelihood, likelihood.model, likelihood.emission
        self.free = {
            name: unwrap(v) for name, v in likelihood.variables.items() if unwrap(v) in self.model.free_RVs
        }
        self.ordered = next((n for n, rv in self.free.items() if isinstance(rv.owner.op, SortedRV)), None)
        matrix = likelihood.variables["transition"]
        self.direct = "transition" in likelihood.fixed or free_blocks(self.model, matrix) is not None
        baseline = likelihood.variable("transition")
        found = free_blocks(self.model, matrix if self.direct or baseline is None else baseline)
        self.blocks, mask = found or ([], None)
        start = unwrap(likelihood.variables["initial"])
        self.stationary = isinstance(start.owner_op, Stationary) and "initial" not in likelihood.fixed
        self.tied = self.stationary and unwrap(start.owner.inputs[0]) is unwrap(matrix)
        self.mask = np.ones((self.emission.states,) * 2, bool) if mask is None else mask > 0

    def shape(self, rv: Variable) -> tuple[int, ...]:
        labels = labels_of(self.model, rv.name)
        return shape_of(rv) if None in labels else tuple(len(axis or ()) for axis in labels)

    def point(self, estimate: Estimate) -> Point:
        point = {block.variable.name: estimate["transition"][0][block.index] for block in self.blocks}
        for name, rv in self.free.items():
            if name != "transition" and name in estimate:
                point[rv.name] = estimate[name][0] if name == "initial" and rv.ndim == 1 else estimate[name]
        return point

    def estimate(self, point: Point) -> Estimate:
        estimate = {name: np.asarray(point[rv.name], float) for name, rv in self.free.items()}
        estimate["transition"] = self.mask[None].astype(float)
        for block in self.blocks:
            estimate["transition"][0][block.index] = point[block.variable.name]
        estimate |= self.likelihood.fixed
        return estimate | {"initial": np.atleast_2d(estimate.get("initial", np.nan))}

    def _support(self, variable: str) -> Support:
        name = next((name for name, rv in self.free.items() if rv.name == variable), "transition")
        return self.emission.supports.get(name, SIMPLEX)

    def holds(self, variable: str, values: NDArray) -> bool:
        """Whether these are values of a free variable, strictly inside its range."""
        support, values = self._support(variable), np.asarray(values, float)
        return (
            values.shape == self.shape(self.model[variable])
            and bool(((support.lower < values) & (values < support.upper)).all())
            and (support is not SIMPLEX or np.allclose(values.sum(axis=-1), 1, rtol=0, atol=1e-13))
        )

    def dimension(self, variable: str, values: NDArray) -> int:
        """How many parameters a free variable counts as."""
        return values.size - (values.size // values.shape[-1] if self._support(variable) is SIMPLEX else 0)

    @cached_property
    def exact(self) -> BaumWelch | None:
        """None unless each parameter is fixed, or is a variable of its own that may take any valid value."""
        likelihood, fixed = self.likelihood, self.likelihood.fixed
        supports = self.emission.supports | ({} if self.tied else {"initial": SIMPLEX})
        whole = all(
            name in fixed
            or (name in self.free and bounds_of(self.free[name]) == (support.lower, support.upper))
            for name, support in supports.items()
        )
        plain = self.direct and self.emission.exact_update and not self.emission.by_sequence
        distinct = len(set(self.free.values())) == len(self.free) and all(
            b.variable.ndim < 3 for b in self.blocks
        )
        if not (whole and plain and distinct):
            return None
        em = BaumWelch(self.emission, likelihood.steps, fixed, self.mask, self.tied)
        return None if self.ordered and not em.symmetric else em

    def step(self, point: Point) -> tuple[float, Point]:
        """One iteration of `exact`."""
        assert self.exact is not None
        total, estimate = self.exact.step(self.estimate(point))
        if self.ordered:
            estimate = relabelled(estimate, np.argsort(estimate[self.ordered]))
        return total, self.point(estimate)

    @property
    def _stretch_count(self) -> int:
        # Symbols say less about their states than numbers do.
        return 80 if self.emission.name == "categorical" else min(12 * self.emission.states, 80)

    @cached_property
    def is_long(self) -> bool:
        """Whether the search sees only an excerpt."""
        return len(self._seen) > 1.5 * self._stretch_count * STRETCH

    @cached_property
    def whole(self) -> BaumWelch:
        """The simpler model of all the steps."""
        one_matrix = len(self.likelihood.fixed.get("transition", [0])) == 1
        return self.exact if self.exact is not None and one_matrix else self.simpler(slice(None))

    @cached_property
    def excerpt(self) -> BaumWelch:
        """The simpler model of a short series, or of some stretches of a long one."""
        if self.is_long:
            return self.of_stretches(self.telling)
        mostly_gaps = len(self.likelihood.seen) > 1.5 * self._stretch_count * STRETCH
        return self.simpler(self._seen if mostly_gaps else slice(None))

    def unexplained(self, estimate: Estimate, searched: NDArray) -> NDArray:
        """The stretches of a long series, besides those ``searched``, that ``estimate`` plainly misfits."""
        em = self.whole
        try:
            path, _ = em.emission.viterbi(
                em.steps, estimate["initial"], estimate["transition"], em.own(estimate)
            )
        except ModelError:  # the excerpt lacks a symbol
            return searched[:0]
        path, sample = path if len(path) == len(self._seen) else path[self._seen], self._steps_in(searched)
        oddness = np.max(
            [oddness_by_stretch(standardised(column, path, sample)) for column in self._watched.T], axis=0
        )
        # A rare state may stand in for another, so wherever it is visited counts too.
        visits = np.bincount(path[sample], minlength=self.emission.states)
        if (rare := visits < STRETCH).any():
            oddness[np.flatnonzero(rare[path]) // STRETCH] += _PLAINLY_ODD
        oddness[searched] = 0
        odd = np.argsort(-oddness)[: 2 * self.emission.states]
        return odd[oddness[odd] > _PLAINLY_ODD]

    def simpler(self, chosen: NDArray | slice) -> BaumWelch:
        """A model of some of the steps with one matrix, in which no sequence differs."""
        likelihood, steps = self.likelihood, self.likelihood.steps
        fixed = {n: v for n, v in likelihood.fixed.items() if n not in self.emission.by_sequence}
        fixed = {name: values for name, values in fixed.items() if name != "transition" or len(values) == 1}
        moves = steps.moves[chosen].clip(None if "initial" in fixed else -1, 0).astype(np.int32)
        moves[0] = min(moves[0], -1)
        emission = replace(self.emission, by_sequence=())
        known = {name: values[chosen] for name, values in likelihood.known.items()}
        steps = emission.prepare(steps.value[chosen], moves, known)
        return BaumWelch(emission, steps, fixed, self.mask, self.stationary and self.direct)

    def of_stretches(self, numbers: NDArray) -> BaumWelch:
        return self.simpler(self._seen[self._steps_in(numbers)])

    def _steps_in(self, stretches: NDArray) -> NDArray:
        """Their places among the observed steps."""
        steps = (np.unique(stretches)[:, None] * STRETCH + np.arange(STRETCH)).ravel()
        return steps[steps < len(self._seen)]

    @cached_property
    def _seen(self) -> NDArray:
        return np.flatnonzero(self.likelihood.seen)

    @cached_property
    def _watched(self) -> NDArray:
        """(observed step, variable): the values, for a unit of exposure or a trial."""
        values = self.likelihood.steps.value
        values = values.reshape(len(values), -1)[:, :_WATCHED]
        absent = values < 0 if self.emission.discrete else np.isnan(values)
        if self.emission.name != "custom":
            for sizes in self.likelihood.known.values():
                values = values / np.where(sizes > 0, sizes, 1.0)[:, None]
        if absent.any():
            values = np.where(absent, np.nan, values)
            values = np.nan_to_num(values - np.nanmean(values, axis=0))[self._seen]
        return values

    @cached_property
    def telling(self) -> NDArray:
        """The numbers of evenly spaced stretches, and of the most extreme, where a rare state would be."""
        values = self._watched
        stretches = sliding_window_view(values, STRETCH, axis=0)[::STRETCH]
        if len(values) % STRETCH:
            stretches = np.concatenate([stretches, values[None, -STRETCH:].mT])
        picks = [np.linspace(0, len(stretches) - 1, self._stretch_count).astype(int)]
        for summary in (stretches.mean(axis=-1), stretches.var(axis=-1)):
            picks += [summary.argmin(axis=0), summary.argmax(axis=0)]
        return np.concatenate(picks)


def bounds_of(rv: Variable) -> tuple[float, float] | None:
    return prior_bounds(rv.owner.inputs[0] if isinstance(rv.owner.op, SortedRV) else rv)
