"""Normalised densities fitted to draws, for bridge sampling and independence moves."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.special import logsumexp, ndtri

_SIGNIFICANT = 4.0  # standard errors


class Proposal(Protocol):
    def draw(self, count: int, rng: np.random.Generator) -> NDArray: ...

    def log_density(self, points: NDArray) -> NDArray: ...


class Normal:
    """A multivariate normal. ``factor`` is the Cholesky factor of its covariance."""

    def __init__(self, mean: NDArray, sd: NDArray, eigenvalues: NDArray, axes: NDArray) -> None:
        """The covariance is given by the eigenvectors ``axes`` of its form in units of ``sd``."""
        self.mean = mean
        self.factor = sd[:, None] * np.linalg.cholesky((axes * np.maximum(eigenvalues, 1e-13)) @ axes.T)
        self._constant = -np.log(np.diag(self.factor)).sum() - len(sd) * np.log(2 * np.pi) / 2

    @classmethod
    def from_moments(cls, points: NDArray, weights: NDArray | None = None) -> "Normal":
        """The draws' mean and covariance, with correlations shrunk by as much as is sampling noise."""
        weights = np.full(len(points), 1 / len(points)) if weights is None else weights / weights.sum()
        mean = weights @ points
        covariance = ((points - mean).T * weights) @ (points - mean)
        sd = np.sqrt(np.diag(covariance)) + 1e-12 * (1e-3 + abs(mean))
        eigenvalues, axes = np.linalg.eigh(covariance / np.outer(sd, sd))
        # Uncorrelated draws alone would spread the eigenvalues over Marchenko and Pastur's range. The factor
        # of 2 allows for autocorrelation.
        spread = np.sqrt(2 * len(sd) * (weights @ weights))
        noise = (eigenvalues > max(1 - spread, 0.0) ** 2) & (eigenvalues < (1 + spread) ** 2)
        if noise.any():
            eigenvalues[noise] = eigenvalues[noise].mean()
        return cls(mean, sd, eigenvalues, axes)

    @classmethod
    def from_gradients(cls, points: NDArray, gradients: NDArray, sparse: bool = False) -> "Normal":
        """The normal whose gradient best matches these. For a normal density it has no sampling noise at all.

        With ``sparse``, the entries of its precision matrix that could be noise are set to zero.
        """
        mean, sd = points.mean(axis=0), points.std(axis=0) + 1e-300
        # The gradient of a normal is linear in the point, and its coefficients are the Hessian.
        design, centred = (points - mean) / sd, (gradients - gradients.mean(axis=0)) * sd
        hessian = (
            _sparse_hessian(design, centred) if sparse else np.linalg.lstsq(design, centred, rcond=None)[0]
        )
        precisions, axes = np.linalg.eigh(-(hessian + hessian.T) / 2)
        variances = 1 / np.maximum(precisions, 1e-3)
        shift = (axes * variances) @ axes.T @ (gradients.mean(axis=0) * sd)
        return cls(mean + sd * shift, sd, variances, axes)

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        return self.mean + rng.standard_normal((count, len(self.mean))) @ self.factor.T

    def log_density(self, points: NDArray) -> NDArray:
        whitened = solve_triangular(self.factor, (points - self.mean).T, lower=True, check_finite=False)
        return self._constant - np.einsum("ij,ij->j", whitened, whitened) / 2


def _sparse_hessian(design: NDArray, gradients: NDArray) -> NDArray:
    """The regression of ``gradients`` on ``design``, made symmetric, with only its significant entries."""
    inverse = np.linalg.pinv(design.T @ design, hermitian=True)
    fitted = inverse @ (design.T @ gradients)
    residual_variances = ((gradients - design @ fitted) ** 2).sum(axis=0) / (len(design) - len(fitted))
    # Each pair of coordinates gives two estimates, which are weighted by their precisions.
    weights = 1 / np.maximum(np.outer(np.diag(inverse), residual_variances), 1e-30)
    hessian = (fitted * weights + (fitted * weights).T) / (weights + weights.T)
    kept = hessian**2 * (weights + weights.T) > _SIGNIFICANT**2
    return np.where(kept | np.eye(len(hessian), dtype=bool), hessian, 0.0)


class NormalMixture:
    """Up to six normals fitted by EM, for a posterior that is curved or has several modes."""

    def __init__(self, points: NDArray, rng: np.random.Generator) -> None:
        points = points[:: max(1, len(points) // 4000)]
        count, size = points.shape
        # About ten draws for each parameter of the mixture.
        components = int(np.clip(count // (5 * (size + 2) * (size + 3)), 1, 6))
        scaled = points / (points.std(axis=0) + 1e-300)
        seeds = scaled[rng.choice(count, components, replace=False)]
        responsibilities = np.eye(components)[((scaled[:, None] - seeds) ** 2).sum(axis=2).argmin(axis=1)].T
        for _ in range(15 if components > 1 else 1):
            responsibilities = responsibilities[
                responsibilities.sum(axis=1) > min(3 * size, count / 2 / components)
            ]
            # A little of every draw in each component keeps it from collapsing onto a stuck chain.
            self.parts = [Normal.from_moments(points, row + 1 / count) for row in responsibilities]
            self.weights = responsibilities.sum(axis=1) / responsibilities.sum()
            joint = self._joint(points)
            responsibilities = np.exp(joint - logsumexp(joint, axis=0))

    def _joint(self, points: NDArray) -> NDArray:
        return np.log(self.weights)[:, None] + np.array([part.log_density(points) for part in self.parts])

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        sizes = rng.multinomial(count, self.weights)
        return rng.permutation(
            np.vstack([part.draw(n, rng) for part, n in zip(self.parts, sizes, strict=True)])
        )

    def log_density(self, points: NDArray) -> NDArray:
        return logsumexp(self._joint(points), axis=0)


class SkewedMargins:
    """A normal copula over margins fitted to the gradient, for many weakly dependent, skewed coordinates.

    The mean of a coordinate's gradient, given that coordinate, is the derivative of its marginal log density.
    Regressing it on 1, x and exp(x) is exact for the log of a gamma variable, such as a short branch, with far
    less noise than moments have. Each margin is then mapped to a normal one by a piecewise-linear function.

    The copula comes from the gradients too, if that follows the density better than its moments do. With hundreds
    of coordinates, such as branches that each depend on a few neighbours, the moments are mostly noise.
    """

    def __init__(self, points: NDArray, log_density: NDArray, gradients: NDArray) -> None:
        margins = [self._margin(x, gradient) for x, gradient in zip(points.T, gradients.T, strict=True)]
        self._knots = [(knots, values) for knots, values, _ in margins]
        scores, slopes = self._to_normal(points)
        candidates = [Normal.from_moments(scores)]
        if len(points) >= 2 * points.shape[1]:
            unexplained = gradients - np.column_stack([explained for *_, explained in margins])
            if np.isfinite(by_score := unexplained / slopes - scores).all():
                candidates.append(Normal.from_gradients(scores, by_score, sparse=True))
        of_scores = log_density - np.log(slopes).sum(axis=1)
        self._normal = min(candidates, key=lambda normal: np.var(of_scores - normal.log_density(scores)))

    @staticmethod
    def _margin(x: NDArray, gradient: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """The knots of one coordinate's map to a standard normal, its values there, and the fitted gradient."""
        mean, sd = x.mean(), x.std() + 1e-300
        rate = np.copysign(min(sd, 1.5), -((x - mean) ** 3).sum()) / sd  # rises towards the short tail

        def basis(values: NDArray) -> NDArray:
            return np.column_stack(
                [np.ones(len(values)), (values - mean) / sd, np.exp(rate * (values - mean))]
            )

        # Regression needs little dependence on the other coordinates; Stein's identity, which needs none,
        # gives the same coefficients with the noise of moments.
        design = basis(x)
        coefficients = np.linalg.lstsq(design, gradient, rcond=None)[0]
        if np.var(gradient - design @ coefficients) * sd**2 > 1.5:
            derivatives = np.array([0.0, len(x) / sd, rate * design[:, 2].sum()])
            coefficients = -np.linalg.lstsq(design.T @ design, derivatives, rcond=None)[0]
        edges = np.linspace(x.min() - sd, x.max() + sd, 201)
        log_density = np.cumsum(basis(edges[:-1]) @ coefficients) * (edges[1] - edges[0])
        mass = np.exp(log_density - log_density.max())
        below = np.cumsum(mass)[:-1] / mass.sum()
        kept = (below > 1e-6) & (below < 1 - 1e-6) & (mass[:-1] > 1e-12)
        if kept.sum() < 2:
            return mean + sd * np.array([-1e6, 1e6]), np.array([-1e6, 1e6]), (mean - x) / sd**2
        knots, scores = edges[1:-1][kept], ndtri(below[kept])
        return _extended(knots, 1e6 * sd, knots), _extended(scores, 1e6 * sd, knots), design @ coefficients

    def _to_normal(self, points: NDArray) -> tuple[NDArray, NDArray]:
        """The normal scores of ``points``, and the slope of the map at each entry."""
        columns = np.ascontiguousarray(points.T)
        scores, slopes = np.empty_like(columns), np.empty_like(columns)
        for i, (knots, values) in enumerate(self._knots):
            piece = np.searchsorted(knots[1:-1], columns[i])
            slopes[i] = (np.diff(values) / np.diff(knots))[piece]
            inner = np.maximum(piece, min(1, len(knots) - 2))  # the end of the piece that is not far away
            scores[i] = values[inner] + slopes[i] * (columns[i] - knots[inner])
        return scores.T, slopes.T

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        scores = self._normal.draw(count, rng).T
        return np.column_stack([np.interp(z, v, k) for z, (k, v) in zip(scores, self._knots, strict=True)])

    def log_density(self, points: NDArray) -> NDArray:
        scores, slopes = self._to_normal(points)
        return self._normal.log_density(scores) + np.log(slopes).sum(axis=1)


def _extended(values: NDArray, reach: float, knots: NDArray) -> NDArray:
    """``values`` over ``knots``, continued along the first and last piece for a distance ``reach``."""
    slopes = np.diff(values)[[0, -1]] / np.diff(knots)[[0, -1]]
    return np.concatenate([[values[0] - reach * slopes[0]], values, [values[-1] + reach * slopes[1]]])
