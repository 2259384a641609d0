r"""Laplace's approximation to a density with its latent variables integrated out.

.. math:: \log \int e^{f(\theta, z)} dz \approx f(\theta, \hat z) + \frac{q}{2} \log 2\pi - \frac12 \log |H|

Here :math:`\hat z` is the mode of the :math:`q` latent coordinates given the parameters :math:`\theta`, and
:math:`H` is minus the Hessian there. It is exact if the latent variables are normal given the data.

:math:`H` is sparse, so few gradients give it once its columns are coloured (Curtis, Powell and Reid 1974).
"""

from dataclasses import dataclass
from math import prod

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph.traversal import ancestors
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu
from scipy.special import logsumexp

from likebayes_pm.core.errors import ModelError, listing
from likebayes_pm.core.graphs import shape_of
from likebayes_pm.inference.model.density import Target, Weights

MAX_LATENT = 10_000
MAX_COST = 10**8
"""Of one gradient, in array entries visited. That is some seconds, and a fit takes about fifty gradients."""

_HESSIAN_OVERHEAD = 15_000  # the fixed cost of one Hessian, in the same unit
_STEP = 1e-3  # of a difference, in conditional standard deviations or in a parameter's natural scale
_AT_MODE = 1e-16  # squared Newton decrement
_NEAR_MODE = 1e-6  # the same, where rounding stops the descent
_MAX_HESSIANS = 40
_MAX_WIDENINGS = 5
_MAX_FAILURES = 100  # searches for the mode that found none, less one for every five that did
_BATCH = 100  # points evaluated at once
_CHECKED_COORDINATES = 200
_HERMITE_NODES = 15
_THRESHOLDS = 20  # of degree, tried in choosing the dense columns


def dense_columns(pattern: sparse.csc_array) -> tuple[NDArray, int]:
    """A mask of the columns best differenced alone, and the least number of differences that then suffices.

    Their rows follow by symmetry, so a few crossed effects do not keep all the others from sharing a colour.
    """
    degrees = np.diff(pattern.indptr)
    distinct = np.unique([0, *degrees])
    masks = [degrees > threshold for threshold in distinct[:: 1 + len(distinct) // _THRESHOLDS]]
    masks.append(np.zeros(len(degrees), dtype=bool))
    counts = [mask.sum() + (pattern @ (1.0 * ~mask))[~mask].max(initial=0) for mask in masks]
    return masks[np.argmin(counts)], int(min(counts))


class Colouring:
    """Groups of columns of a symmetric ``pattern`` that can be differenced together."""

    def __init__(self, pattern: sparse.csc_array) -> None:
        pattern.sort_indices()
        self.pattern, (dense, _) = pattern, dense_columns(pattern)
        size, rest = len(dense), np.flatnonzero(~dense)
        block = pattern[rest][:, rest]
        conflicts, shared = sparse.csr_array(block @ block), np.full(len(rest), -1)
        for column in range(len(rest)):
            taken = shared[conflicts.indices[conflicts.indptr[column] : conflicts.indptr[column + 1]]]
            shared[column] = np.setdiff1d(np.arange(len(taken)), taken)[0]
        self.colours = np.zeros(size, dtype=np.int64)
        self.colours[dense], self.colours[rest] = np.arange(dense.sum()), dense.sum() + shared
        self.count = int(self.colours.max()) + 1
        rows, columns = pattern.indices, np.repeat(np.arange(size), np.diff(pattern.indptr))
        mirrored = dense[rows] & ~dense[columns]
        self._rows, self._columns = np.where(mirrored, columns, rows), np.where(mirrored, rows, columns)
        self._transposed = np.lexsort((columns, rows))

    def shifts(self, steps: NDArray) -> NDArray:
        """A row for each colour, holding the ``steps`` of its columns."""
        return np.where(self.colours == np.arange(self.count)[:, None], steps, 0.0)

    def matrix(self, differences: NDArray, steps: NDArray) -> sparse.csc_array:
        """The matrix whose products with the rows of ``shifts(steps)`` are the rows of ``differences``."""
        values = differences[self.colours[self._columns], self._rows] / steps[self._columns]
        values = (values + values[self._transposed]) / 2
        return sparse.csc_array((values, self.pattern.indices, self.pattern.indptr), self.pattern.shape)


def factorise(matrix: sparse.csc_array) -> tuple[SuperLU, float] | None:
    """The factors and log determinant of a symmetric matrix; None unless it is positive definite."""
    try:
        factors = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:  # exactly singular
        return None
    pivots = factors.U.diagonal()
    if not (pivots > 0).all() or (factors.perm_r != factors.perm_c).any():
        return None
    return factors, float(np.log(pivots).sum())


@dataclass(frozen=True)
class Mode:
    """The latent variables' mode for some parameters: the whole point, and the joint density there."""

    x: NDArray
    joint: float
    gradient: NDArray
    factors: SuperLU
    log_determinant: float
    steps: NDArray

    @property
    def integral(self) -> float:
        return self.joint + (len(self.steps) * np.log(2 * np.pi) - self.log_determinant) / 2


def no_smooth_mode(names: list[str]) -> ModelError:
    return ModelError(
        f"Laplace's method cannot integrate out {listing(names)}, which has no smooth mode given the data. "
        f"Use sample and evidence, or estimate it freely with lb.declare(model, prior={names})."
    )


def evaluation_cost(model: pm.Model) -> int:
    """About how many array entries one evaluation of the model's density visits."""
    nodes = [v.owner for v in ancestors([*model.basic_RVs, *model.potentials]) if v.owner is not None]
    nodes = [n for n in nodes if isinstance(n.op, Dot | Blockwise) or n.outputs[-1] in model.basic_RVs]
    matrices = {value for node in nodes for value in node.inputs if getattr(value, "ndim", 0) > 1}
    largest = max((prod(shape_of(matrix)) for matrix in matrices), default=0)
    return largest // 2 + sum(prod(shape_of(term)) for term in (*model.basic_RVs, *model.potentials))


class Laplace:
    """The integral over the coordinates ``inner`` of a target. Each search starts at the last mode found."""

    def __init__(
        self, target: Target, weights: Weights, inner: NDArray, outer: NDArray, scales: NDArray
    ) -> None:
        self.target, self.weights, self.inner, self.outer = target, weights, inner, outer
        self._outer_steps = _STEP * scales[outer]
        self._last: Mode | None = None
        self._widenings, self._failures = 0, 0.0
        layout = target.layout
        self._evaluation = evaluation_cost(layout.space.model)
        x = layout.centre + scales * np.random.default_rng(0).uniform(0.1, 0.3, layout.size)
        # Each check comes before the work that it would make slow.
        self._require_affordable(len(inner) * self._evaluation / 10 if len(inner) <= MAX_LATENT else np.inf)
        self._require_affordable(self._cost(1, len(inner)))
        sample = np.unique(np.linspace(0, len(inner) - 1, 5).astype(int))
        degree = int(self._dependence(x, sample).sum(axis=1).min())
        self._require_affordable(self._cost(degree, degree * len(inner)))
        pattern = self._pattern(x)
        self._require_affordable(self._cost(dense_columns(pattern)[1], pattern.nnz))
        self._colouring = Colouring(pattern)
        self.cost = self._cost(self._colouring.count, pattern.nnz)

    def _cost(self, colours: int, nonzeros: int) -> float:
        hessian = colours * (2 * self._evaluation + nonzeros / 50) + _HESSIAN_OVERHEAD
        return (2 * len(self.outer) + 3) * hessian

    def _names(self) -> list[str]:
        layout = self.target.layout
        return [
            name for name, part in zip(layout.names, layout.slices, strict=True) if part.start in self.inner
        ]

    def _require_affordable(self, cost: float) -> None:
        if cost > MAX_COST:
            raise ModelError(
                f"Integrating the {len(self.inner):,} latent values of {listing(self._names())} out of this "
                "likelihood would take too long. Use sample, evidence or loo, which need no maximum, or fit "
                "fewer data."
            )

    def _gradients(self, x: NDArray, shifts: NDArray) -> NDArray:
        """The gradient in the latent coordinates, with those moved by each row of ``shifts``."""
        points = np.tile(x, (len(shifts), 1))
        points[:, self.inner] += shifts
        return self.target.evaluate(points, self.weights)[2][:, self.inner]

    def _dependence(self, x: NDArray, columns: NDArray) -> NDArray:
        """For each of these latent coordinates, which entries of the gradient change with it."""
        steps = 0.1 if self._last is None else 100 * self._last.steps
        shifts = steps * (np.array([-1, *columns])[:, None] == np.arange(len(self.inner)))
        gradients = self._gradients(x, shifts)
        return np.nan_to_num(gradients[1:] - gradients[0]) != 0

    def _pattern(self, x: NDArray) -> sparse.csc_array:
        size = len(self.inner)
        batches = np.split(np.arange(size), range(_BATCH, size, _BATCH))
        found = sparse.vstack([sparse.csr_array(self._dependence(x, batch)) for batch in batches])
        return sparse.csc_array(found + found.T + sparse.eye_array(size, dtype=bool), dtype=float)

    def _hessian(self, x: NDArray, steps: NDArray) -> sparse.csc_array:
        steps = (x[self.inner] + steps) - x[self.inner]  # as rounding leaves them
        shifts = self._colouring.shifts(steps)
        behind, ahead = np.split(self._gradients(x, np.vstack([-shifts, shifts])), 2)
        return self._colouring.matrix((behind - ahead) / 2, steps)

    def _pattern_grew(self, x: NDArray, hessian: sparse.csc_array, steps: NDArray) -> bool:
        """Check the Hessian along one direction, since a term can underflow where the pattern was found."""
        shift = steps * np.cos(np.arange(len(steps)) ** 2)
        behind, ahead = self._gradients(x, np.array([-shift, shift]))
        error = abs((behind - ahead) / 2 - hessian @ shift) * steps / _STEP**2
        if not error.max() > 1e-4 or self._widenings == _MAX_WIDENINGS:
            return False
        before, pattern = self._colouring.pattern, self._pattern(x)
        if (wider := sparse.csc_array((before + pattern).sign())).nnz == before.nnz:
            self._widenings += 1
            return False
        self._colouring = Colouring(wider)
        return True

    def _newton(self, x: NDArray, factors: SuperLU) -> tuple[NDArray, float, NDArray]:
        """Newton steps with one Hessian, for as long as they converge quickly."""
        [value], _, [gradient] = self.target.evaluate(x[None], self.weights)
        before = np.inf
        while True:
            move = factors.solve(gradient[self.inner])
            decrement = move @ gradient[self.inner]
            if not _AT_MODE / 100 < decrement < before / 4:
                return x, value, gradient
            before = decrement
            for length in 0.25 ** np.arange(20):
                trial = x.copy()
                trial[self.inner] += length * move
                [reached], _, [trial_gradient] = self.target.evaluate(trial[None], self.weights)
                finite = np.isfinite(reached + trial_gradient[self.inner].sum())
                if finite and (reached > value or decrement < _NEAR_MODE):
                    x, value, gradient = trial, reached, trial_gradient
                    break

    def _search(self, x: NDArray, start: Mode | None) -> Mode | None:
        x, before = x.copy(), np.inf
        x[self.inner] = (self.target.layout.centre if start is None else start.x)[self.inner]
        steps = np.full(len(self.inner), _STEP) if start is None else start.steps
        if start is None:
            [value], _, [gradient] = self.target.evaluate(x[None], self.weights)
        else:
            x, value, gradient = self._newton(x, start.factors)
        for _ in range(_MAX_HESSIANS):
            if not np.isfinite(value):
                return None
            hessian = self._hessian(x, steps)
            if not np.isfinite(hessian.data).all():
                steps = steps / 1e3
                continue
            diagonal = np.maximum(abs(hessian.diagonal()), 1e-300)
            wanted = np.clip(_STEP / np.sqrt(diagonal), steps / 1e4, steps * 1e4)
            wanted = np.maximum(wanted, 8 * np.spacing(abs(x[self.inner])))
            well_stepped = abs(np.log(wanted / steps)).max() < 0.2
            if (found := factorise(hessian)) is not None:
                decrement = gradient[self.inner] @ found[0].solve(gradient[self.inner])
                settled = decrement < _AT_MODE or before / 10 < decrement < _NEAR_MODE
                if settled and well_stepped and not self._pattern_grew(x, hessian, steps):
                    return Mode(x, value, gradient, *found, steps)
                before = decrement
            for damping in 10.0 ** np.arange(-2, 8) if found is None else ():
                if found := factorise(sparse.csc_array(hessian + sparse.diags_array(damping * diagonal))):
                    break
            if found is None:
                return None
            steps, (x, value, gradient) = wanted, self._newton(x, found[0])
        return None

    def mode(self, x: NDArray) -> Mode | None:
        """The mode given the parameters in ``x``, or None if there is none."""
        with np.errstate(all="ignore"):
            found = self._search(x, self._last)
            if found is None and self._last is not None:
                found = self._search(x, None)
        self._last = found or self._last
        self._failures = self._failures + 1 if found is None else max(self._failures - 0.2, 0)
        if self._failures > _MAX_FAILURES:
            raise no_smooth_mode(self._names())
        return found

    def __call__(self, x: NDArray) -> tuple[float, NDArray]:
        """The log integral, and its gradient in the parameters.

        The joint density's share of the gradient is exact. The determinant is differenced along the path that
        the mode takes, which the implicit function theorem gives.
        """
        if (mode := self.mode(x)) is None:
            return -np.inf, np.full(len(x), np.nan)
        gradient = np.zeros(len(x))
        for i, step in zip(self.outer, self._outer_steps, strict=True):
            shift = np.zeros(len(x))
            shift[i] = step
            ahead, behind = self.target.evaluate(np.array([mode.x + shift, mode.x - shift]), self.weights)[2]
            shift[self.inner] = mode.factors.solve((ahead - behind)[self.inner] / 2)
            above, below = (factorise(self._hessian(mode.x + sign * shift, mode.steps)) for sign in (1, -1))
            derivative = (above[1] - below[1]) / (2 * step) if above and below else np.nan
            gradient[i] = mode.gradient[i] - derivative / 2
        return mode.integral, gradient

    def error(self, x: NDArray) -> float:
        """About how far the log integral is from the truth, by Gauss-Hermite quadrature along each coordinate.

        It is the whole error if the latent coordinates are independent given the data, as group effects are.
        """
        if (mode := self.mode(x)) is None:
            return np.nan
        nodes, weights = np.polynomial.hermite_e.hermegauss(_HERMITE_NODES)
        widths = self._hessian(mode.x, mode.steps).diagonal() ** -0.5
        errors = []
        for j in np.random.default_rng(0).permutation(len(self.inner))[:_CHECKED_COORDINATES]:
            points = np.tile(mode.x, (len(nodes), 1))
            points[:, self.inner[j]] += widths[j] * nodes
            excess = self.target.evaluate(points, self.weights)[0] - mode.joint + nodes**2 / 2
            errors.append(logsumexp(excess, b=weights / weights.sum()))
        return float(abs(np.mean(errors)) * len(self.inner))
