r"""Square-root coordinates, in which optimisers reach a boundary as quickly as any other point.

On PyMC's log and logit scales a boundary lies at infinity, behind a plateau. Here a positive value is
:math:`s \sinh^2 u`, a probability :math:`\sin^2 u` and a simplex :math:`u_k^2 / \sum u^2`. A boundary is then
an ordinary stationary point, and as these maps also steady the variance of rates and proportions, the
curvature is much the same along every coordinate.
"""

from collections.abc import Callable, Collection
from itertools import pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.transforms import CholeskyCovPacked, Ordered
from pymc.logprob import transforms
from pytensor.graph import Variable

from likebayes_pm.core.graphs import interpret
from likebayes_pm.inference.model.space import Layout, Space
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.inference.optimise.reparameterise_kernels import (
    FLOOR,
    HALF_LINE,
    INTERVAL,
    REAL,
    SIMPLEX,
    pull_back,
    to_unconstrained,
)

_UNLIKE_UNITS = np.log(1e4)


def _interval_ends(space: Space, rv: Variable, transform: Any) -> Callable[..., list[NDArray]]:
    ends = [pt.as_tensor(end) for end in transform.get_a_and_b(rv.owner.inputs)[:2]]
    return interpret(space.inputs, space.terms.with_data(space.express(space.terms.express(ends))))


def _kinds(layout: Layout, index: int, transform: Any) -> NDArray:
    """The kind of each unconstrained coordinate of one variable."""
    rv, shape = layout.space.rvs[index], layout.shapes[index]
    kinds = np.full(shape, REAL)
    if isinstance(transform, transforms.ChainedTransform):
        last = transform.transform_list[-1]
        return _kinds(layout, index, last) if isinstance(last, Ordered) else kinds
    if isinstance(transform, transforms.LogTransform):
        kinds[...] = HALF_LINE
    elif isinstance(transform, transforms.LogOddsTransform):
        kinds[...] = INTERVAL
    elif isinstance(transform, transforms.SimplexTransform):
        kinds[...] = SIMPLEX
    elif isinstance(transform, transforms.IntervalTransform):
        ends = workspace(layout.space.model).keep(
            ("ends", layout.space, index), lambda: _interval_ends(layout.space, rv, transform)
        )
        lower, upper = ends(*(part[0] for part in layout.split(layout.centre[None])))
        kinds[...] = np.array([REAL, HALF_LINE, INTERVAL])[
            np.isfinite(lower).astype(int) + np.isfinite(upper)
        ]
    elif isinstance(transform, CholeskyCovPacked):
        size = int(np.sqrt(2 * shape[-1]))  # of the matrix whose lower triangle this is
        kinds[..., np.arange(1, size + 1).cumsum() - 1] = HALF_LINE
    elif getattr(transform, "name", "") == "ordered":
        kinds[..., 0 if getattr(transform, "positive", False) else 1 :] = HALF_LINE
    return kinds


class Reparameterisation:
    """The coordinates of one layout. ``scales`` size the real and positive ones.

    Variables named in ``skip`` get no coordinates. A ``plain`` chart is the unconstrained scale itself.
    """

    def __init__(self, layout: Layout, skip: Collection[str] = (), plain: bool = False) -> None:
        self.layout = layout
        runs, owners, start = [], [], 0
        for index, (transform, where) in enumerate(
            zip(layout.space.transforms.values(), layout.slices, strict=True)
        ):
            if layout.names[index] in skip:
                continue
            kinds, before = _kinds(layout, index, None if plain else transform).ravel(), start
            simplex = bool(kinds.size) and kinds[0] == SIMPLEX
            cuts = (
                np.arange(0, kinds.size, layout.shapes[index][-1])
                if simplex
                else np.flatnonzero(np.diff(kinds, prepend=-1))
            )
            for first, last in pairwise([*cuts.tolist(), kinds.size]):
                runs.append((kinds[first], start, where.start + first, last - first + simplex))
                start += last - first + simplex
            owners += [index] * (start - before)
        self.runs = np.array(runs, dtype=np.int64).reshape(-1, 4)
        self.owners = np.array(owners, dtype=np.int64)
        """The position among the free variables of the one that each coordinate belongs to."""
        self.kinds = np.repeat(self.runs[:, 0], self.runs[:, 3])
        self.positions = np.concatenate(
            [np.zeros(0, int), *(out + np.arange(n) for _, _, out, n in self.runs)]
        )
        """Where each coordinate sits on the unconstrained scale. The last of a simplex has no place there."""
        self.scales = self._units = np.ones(start)

    def measure_in(self, units: NDArray) -> None:
        """Scale the real coordinates by ``units``, which has an entry for each unconstrained coordinate."""
        real = self.kinds == REAL
        self.scales = self._units = np.ones(len(real))
        self._units[real] = units[self.positions[real]]
        # The entries of a positive variable share one scale, unless their priors put them in unlike units.
        for _, start, out, count in self.runs[self.runs[:, 0] == HALF_LINE]:
            if np.ptp(logs := self.layout.centre[out : out + count]) > _UNLIKE_UNITS:
                self._units[start : start + count] = np.exp(np.clip(logs, -300, 300))

    def unconstrained(self, u: NDArray, exact: bool = False) -> NDArray:
        return to_unconstrained(self.runs, self.scales, u, self.layout.size, exact)

    def pull_back(self, u: NDArray, gradient: NDArray) -> NDArray:
        return pull_back(self.runs, self.scales, u, gradient)

    def around(self, x: NDArray, scales: NDArray | None = None) -> tuple["Reparameterisation", NDArray]:
        """A chart scaled to the point ``x`` (or with these ``scales``), and that point's coordinates."""
        chart = object.__new__(Reparameterisation)
        vars(chart).update(vars(self), scales=(self._units if scales is None else scales).copy())
        u = np.empty_like(self.scales)
        for kind, start, out, count in self.runs:
            here, part = slice(start, start + count), x[out : out + count - (kind == SIMPLEX)]
            if kind == REAL:
                u[here] = part / chart.scales[here]
            elif kind == HALF_LINE:
                values = np.exp(np.clip(part, -300, 300))
                if scales is None:
                    chart.scales[here] *= (values / self._units[here]).mean()
                u[here] = np.arcsinh(np.sqrt(values / chart.scales[here]))
            elif kind == INTERVAL:
                u[here] = np.arctan(np.exp(np.clip(part, -300, 300) / 2))
            else:
                logs = np.append(part, -part.sum())
                roots = np.exp((logs - logs.max()) / 2)
                u[here] = roots / np.linalg.norm(roots)
        return chart, u

    def fold(self, u: NDArray) -> NDArray:
        """The same point with bounded coordinates in their first period, and each simplex of length one."""
        u = np.where(self.kinds == REAL, u, abs(u))
        periodic = self.kinds == INTERVAL
        u[periodic] = np.arctan2(abs(np.sin(u[periodic])), abs(np.cos(u[periodic])))
        for _, start, _, count in self.runs[self.runs[:, 0] == SIMPLEX]:
            u[start : start + count] /= np.linalg.norm(u[start : start + count])
        return u

    def redundant(self, u: NDArray) -> NDArray:
        """A mask of the largest coordinate of each simplex: holding it still removes the free scale."""
        mask = np.zeros(len(u), dtype=bool)
        for _, start, _, count in self.runs[self.runs[:, 0] == SIMPLEX]:
            mask[start + np.argmax(u[start : start + count])] = True
        return mask

    def near_bound(self, u: NDArray, distance: float = FLOOR) -> NDArray:
        """Each coordinate of a folded point, moved to ``distance`` from its nearer bound."""
        return np.where((self.kinds == INTERVAL) & (u > np.pi / 4), np.pi / 2 - distance, distance)

    def gap(self, u: NDArray) -> NDArray:
        """How far each coordinate of a folded point is from its nearer bound."""
        return np.where(self.kinds == REAL, np.inf, abs(u - self.near_bound(u, 0.0)))

    def off_bounds(self, u: NDArray, distance: float = 0.02) -> NDArray:
        """A start: on a bound the gradient vanishes, so an optimiser could never leave it."""
        return np.where(self.gap(u) < distance, self.near_bound(u, distance), u)
