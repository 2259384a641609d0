"""The objective of a fit: the likelihood or the posterior density, with any latent variables integrated out."""

from collections.abc import Mapping
from copy import copy

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.shortcuts import Point
from likebayes_pm.inference.chart import Chart
from likebayes_pm.inference.density import LIKELIHOOD, MODE, Weights
from likebayes_pm.inference.roles import latent_variables
from likebayes_pm.inference.space import funnels
from likebayes_pm.inference.workspace import Workspace


class Problem:
    """What ``fit_ml`` (``kind="ml"``) or ``fit_map`` maximises, under the model's present data."""

    def __init__(self, work: Workspace, kind: str) -> None:
        self.work, self.kind = work, kind
        latent = [rv.name for rv in latent_variables(work.model)]
        self._non_centred = bool(latent and funnels(work.model))
        self.target = work.target(self._non_centred)
        self.layout = self.target.layout
        self.chart = Chart(self.layout, skip=latent)
        self.weights = LIKELIHOOD._replace(latent=1.0) if kind == "ml" else MODE
        inner = np.zeros(self.layout.size, dtype=bool)
        for name, where in zip(self.layout.names, self.layout.slices, strict=True):
            inner[where] = name in latent
        self._inner, self._outer = np.flatnonzero(inner), np.flatnonzero(~inner)
        self._modes = self.layout.centre[inner]

    def on(self, data: Mapping[str, NDArray], unit_weights: Mapping[str, NDArray] | None = None) -> "Problem":
        """The same problem with some observed values, or the weights of some units, replaced."""
        other = copy(self)
        density = self.work.density(list(unit_weights or ()), self._non_centred)
        other.target = density.bind(self.layout, data, unit_weights)
        return other

    def __call__(self, x: NDArray) -> tuple[float, NDArray]:
        if not len(self._inner):
            values, _, gradients = self.target.evaluate(x[None], self.weights)
            return values[0], gradients[0]
        value, x, gradient, _ = self._laplace(x, self.weights)
        for i in self._outer:  # the density's own slope is exact; that of the determinant is differenced
            shift = np.zeros(len(x))
            shift[i] = 1e-3
            above, below = (self._laplace(x + sign * shift, self.weights)[3] for sign in (1, -1))
            gradient[i] += (above - below) / 2e-3
        return value, gradient

    def is_probability(self) -> bool:
        """Whether this is the likelihood of discrete data, which cannot exceed 1."""
        model = self.work.model
        plain = self.kind == "ml" and not model.potentials and not len(self._inner)
        return plain and not any(rv.dtype.startswith("float") for rv in model.observed_RVs)

    def log_likelihood(self, x: NDArray) -> float:
        if len(self._inner):
            return self._laplace(x, LIKELIHOOD._replace(latent=1.0))[0]
        return float(self.target.evaluate(x[None], self.weights)[1][0])

    def complete(self, points: NDArray) -> NDArray:
        """``points`` with any latent variables at their conditional modes."""
        return np.array([self._laplace(x, self.weights)[1] for x in points]) if len(self._inner) else points

    def values(self, points: NDArray) -> Point:
        """The free variables and Deterministics at each row of ``points``."""
        return self.work.with_deterministics(self.layout.constrain(self.complete(points)))

    def _laplace(self, x: NDArray, weights: Weights) -> tuple[float, NDArray, NDArray, float]:
        """The integrated density; the joint mode and the gradient there; and Laplace's correction alone."""
        inner, x = self._inner, x.copy()
        x[inner] = self._modes
        steps = np.full(len(inner), 1e-3)
        for iteration in range(100):
            shifts = np.zeros((len(inner), len(x)))
            shifts[np.arange(len(inner)), inner] = steps
            values, _, gradients = self.target.evaluate(np.vstack([x, x - shifts, x + shifts]), weights)
            curvature = np.subtract(*np.split(gradients[1:, inner], 2)) / (2 * steps[:, None])
            if not np.isfinite(values[0] + curvature.sum()):
                break
            eigenvalues, axes = np.linalg.eigh((curvature + curvature.T) / 2)
            move = axes @ (axes.T @ gradients[0, inner] / np.maximum(abs(eigenvalues), 1e-12))
            if (
                iteration
                and move @ gradients[0, inner] < 1e-18 * max(1.0, abs(values[0]))
                and eigenvalues[0] > 0
            ):
                self._modes = x[inner]
                correction = float(np.log(2 * np.pi / eigenvalues).sum() / 2)
                return values[0] + correction, x, gradients[0], correction
            steps = 1e-2 / np.sqrt(np.maximum(abs(np.diag(curvature)), 1e-12))
            trials = np.tile(x, (8, 1))
            trials[:, inner] += 0.25 ** np.arange(8)[:, None] * move
            rises = self.target.evaluate(trials, weights)[0] >= values[0] - 1e-12 * abs(values[0])
            x = trials[np.argmax(rises) if rises.any() else -1]
        return -np.inf, x, np.full(len(x), np.nan), np.nan
