r"""Square-root coordinates, in which optimisers reach a boundary as quickly as any other point.

On PyMC's log and logit scales a boundary lies at infinity, behind a plateau. Here a positive value is
:math:`s \sinh^2 u`, a probability :math:`\sin^2 u` and a simplex :math:`u_k^2 / \sum u^2`. A boundary is then
an ordinary stationary point. These maps are also the variance-stabilising transformations of rates and
proportions, so the curvature is much the same along every coordinate.

Throughout `optimise` and `intervals`, ``x`` is a point on PyMC's unconstrained scale, and ``u`` is a point in
these coordinates.
"""

from collections.abc import Callable, Collection
from copy import copy
from itertools import pairwise
from typing import Any, Self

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

_UNLIKE_UNITS = np.log(1e4)  # entries whose initial values differ by more than this get scales of their own
_MAX_LOG = 300  # keeps an exponential and its square finite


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
        lower, upper = map(np.isfinite, ends(*(part[0] for part in layout.split(layout.centre[None]))))
        kinds[...] = np.select([lower & upper, lower | upper], [INTERVAL, HALF_LINE], REAL)
    elif isinstance(transform, CholeskyCovPacked):
        size = int(np.sqrt(2 * shape[-1]))  # of the matrix whose lower triangle this is
        diagonal = np.arange(1, size + 1).cumsum() - 1
        kinds[..., diagonal] = HALF_LINE
    elif getattr(transform, "name", "") == "ordered":
        first_positive = 0 if getattr(transform, "positive", False) else 1  # later entries are increments
        kinds[..., first_positive:] = HALF_LINE
    elif getattr(transform, "name", "") == "ratios":  # of node ages
        kinds[...] = np.where(transform.has_ceiling(*rv.owner.inputs), INTERVAL, HALF_LINE)
    return kinds


class Reparameterisation:
    """The map between square-root coordinates ``u`` and the unconstrained vector ``x`` of one layout.

    Variables named in ``skip`` get no coordinates. With ``plain``, ``u`` is ``x`` itself.
    """

    def __init__(self, layout: Layout, skip: Collection[str] = (), plain: bool = False) -> None:
        self.layout = layout
        blocks: list[tuple[int, int, int, int]] = []
        owners: list[int] = []
        for index, transform in enumerate(layout.space.transforms.values()):
            if layout.names[index] in skip:
                continue
            kinds = _kinds(layout, index, None if plain else transform).ravel()
            if kinds.size and kinds[0] == SIMPLEX:  # a block a row, with one more coordinate than PyMC has
                cuts, extra = np.arange(0, kinds.size, layout.shapes[index][-1]), 1
            else:
                cuts, extra = np.flatnonzero(np.diff(kinds, prepend=-1)), 0
            for first, last in pairwise([*cuts.tolist(), kinds.size]):
                count = last - first + extra
                blocks.append((kinds[first], len(owners), layout.slices[index].start + first, count))
                owners += [index] * count
        self.blocks = np.array(blocks, dtype=np.int64).reshape(-1, 4)
        """Rows of (kind, start in ``u``, start in ``x``, length in ``u``)."""
        self.owners = np.array(owners, dtype=np.int64)
        """For each coordinate, the index of the free variable that it belongs to."""
        self.kinds = np.repeat(self.blocks[:, 0], self.blocks[:, 3])
        self.positions = np.array([out + j for _, _, out, count in blocks for j in range(count)], dtype=int)
        """Where each coordinate sits in ``x``. The last of a simplex has no place there."""
        self.scales = self._units = np.ones(len(owners))
        """The size of each real or positive coordinate."""

    def _slices(self, kind: int) -> list[slice]:
        """Where each block of this kind sits in ``u``."""
        return [slice(start, start + count) for _, start, _, count in self.blocks[self.blocks[:, 0] == kind]]

    def set_units(self, units: NDArray) -> None:
        """Scale the real coordinates by ``units``, which has an entry for each entry of ``x``."""
        real = self.kinds == REAL
        self.scales = self._units = np.ones(len(real))
        self._units[real] = units[self.positions[real]]
        # The entries of a positive variable share one scale, unless their priors put them in unlike units.
        for block in self._slices(HALF_LINE):
            logs = self.layout.centre[self.positions[block]]
            if np.ptp(logs) > _UNLIKE_UNITS:
                self._units[block] = np.exp(np.clip(logs, -_MAX_LOG, _MAX_LOG))

    def unconstrained(self, u: NDArray, exact: bool = False) -> NDArray:
        """The point ``x``. With ``exact``, a coordinate on its bound gives exactly the bound's value."""
        return to_unconstrained(self.blocks, self.scales, u, self.layout.size, exact)

    def pull_back(self, u: NDArray, gradient: NDArray) -> NDArray:
        """The gradient in ``u``, from the ``gradient`` in ``x``."""
        return pull_back(self.blocks, self.scales, u, gradient)

    def around(self, x: NDArray, scales: NDArray | None = None) -> tuple[Self, NDArray]:
        """A copy scaled to the point ``x``, or with these ``scales``, and that point's coordinates in it."""
        scaled = copy(self)
        scaled.scales = (self._units if scales is None else scales).copy()
        u = np.empty_like(self.scales)
        for kind, start, out, count in self.blocks:
            block, part = slice(start, start + count), x[out : out + count]
            if kind == REAL:
                u[block] = part / scaled.scales[block]
            elif kind == HALF_LINE:
                values = np.exp(np.clip(part, -_MAX_LOG, _MAX_LOG))
                if scales is None:
                    scaled.scales[block] *= (values / self._units[block]).mean()
                u[block] = np.arcsinh(np.sqrt(values / scaled.scales[block]))
            elif kind == INTERVAL:
                u[block] = np.arctan(np.exp(np.clip(part, -_MAX_LOG, _MAX_LOG) / 2))
            else:
                logs = np.append(part[: count - 1], -part[: count - 1].sum())
                roots = np.exp((logs - logs.max()) / 2)
                u[block] = roots / np.linalg.norm(roots)
        return scaled, u

    def fold(self, u: NDArray) -> NDArray:
        """The same point with bounded coordinates in their first period, and each simplex of length one."""
        u = np.where(self.kinds == REAL, u, abs(u))
        periodic = self.kinds == INTERVAL
        u[periodic] = np.arctan2(abs(np.sin(u[periodic])), abs(np.cos(u[periodic])))
        for block in self._slices(SIMPLEX):
            u[block] /= np.linalg.norm(u[block])
        return u

    def redundant(self, u: NDArray) -> NDArray:
        """A mask of the largest coordinate of each simplex: holding it still removes the free scale."""
        mask = np.zeros(len(u), dtype=bool)
        for block in self._slices(SIMPLEX):
            mask[block.start + np.argmax(u[block])] = True
        return mask

    def near_bound(self, u: NDArray, distance: float = FLOOR) -> NDArray:
        """Each coordinate of a folded point, moved to ``distance`` from its nearer bound."""
        return np.where((self.kinds == INTERVAL) & (u > np.pi / 4), np.pi / 2 - distance, distance)

    def gap(self, u: NDArray) -> NDArray:
        """How far each coordinate of a folded point is from its nearer bound."""
        return np.where(self.kinds == REAL, np.inf, abs(u - self.near_bound(u, 0.0)))

    def off_bounds(self, u: NDArray, distance: float = 0.02) -> NDArray:
        """``u`` moved off its bounds, where the gradient vanishes and an optimiser could never leave."""
        return np.where(self.gap(u) < distance, self.near_bound(u, distance), u)
