"""Bridge sampling: the normalising constant of a density, from draws of it.

The iteration is Meng and Wong's (1996), its error Frühwirth-Schnatter's (2004), and Warp-III is Meng and
Schilling's (2002).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from likebayes_pm.inference.evidence.proposals import Normal, NormalMixture, Proposal, SkewedMargins
from likebayes_pm.inference.sampling.diagnostics import effective_sample_size

_MIN_PROPOSALS = 500
_MAX_ITERATIONS = 500


@dataclass(frozen=True)
class Estimate:
    """A log normalising constant, and anything that speaks against it."""

    log: float
    se: float
    method: str
    problems: tuple[str, ...] = ()


type LogDensity = Callable[[NDArray], tuple[NDArray, NDArray]]
"""From rows of points to the unnormalised log density and its gradient at each."""


@dataclass(frozen=True)
class Draws:
    """Points as (chain, draw, coordinate), with the log density at each."""

    points: NDArray
    log_density: NDArray

    @property
    def flat(self) -> NDArray:
        return self.points.reshape(-1, self.points.shape[-1])

    def halves(self) -> tuple["Draws", "Draws"]:
        """Two independent parts. Neighbouring draws are alike, so the cut runs between chains if it can."""
        axis = 1 if len(self.log_density) == 1 else 0
        parts = zip(
            np.array_split(self.points, 2, axis), np.array_split(self.log_density, 2, axis), strict=True
        )
        first, second = (Draws(*part) for part in parts)
        return first, second


class Bridge:
    """Each half of the draws fits a proposal for the other, and the two estimates are averaged.

    ``kind`` is ``"normal"``, ``"warp3"`` (a normal against the density averaged with its mirror image, which
    removes skew), ``"mixture"`` or ``"margins"``.
    """

    def __init__(self, density: LogDensity, draws: Draws, kind: str, rng: np.random.Generator) -> None:
        first, second = draws.halves()
        self._halves = [_Half(density, *pair, kind, rng) for pair in ((first, second), (second, first))]
        self._method = "bridge" if kind == "normal" else f"bridge ({kind})"
        self.effort = 0.0
        """The proposals made so far, for each draw."""

    def estimate(self, effort: float = 1.0) -> Estimate:
        """With ``effort`` proposals for each draw. Those that an earlier call made are used again."""
        self.effort = max(self.effort, effort)
        logs, proposal_errors, posterior_errors = np.array([half.solve(effort) for half in self._halves]).T
        # Both halves err by the same mismatch between them, so their posterior terms count as fully correlated.
        se = np.sqrt((proposal_errors**2).sum() + posterior_errors.sum() ** 2) / 2
        if not np.isfinite(logs.sum() + se):
            return Estimate(np.nan, np.inf, self._method, ("the proposal does not overlap the posterior",))
        return Estimate(float(logs.mean()), float(max(se, abs(logs[0] - logs[1]) / 4)), self._method)


def _best_normal(density: LogDensity, draws: Draws) -> Normal:
    """The normal from the moments or the one from the gradients, whichever follows the density better."""
    points = draws.flat
    candidates = [Normal.from_moments(points)]
    some = points[:: max(1, len(points) // max(150, 10 * points.shape[1]))]
    if len(some) >= 10 * points.shape[1] and np.isfinite(gradients := density(some)[1]).all():
        candidates.append(Normal.from_gradients(some, gradients))
    return min(candidates, key=lambda normal: np.var(draws.log_density.ravel() - normal.log_density(points)))


class _Half:
    """The bridge between the draws ``other`` and a proposal that is fitted to the draws ``fitting``."""

    def __init__(
        self, density: LogDensity, fitting: Draws, other: Draws, kind: str, rng: np.random.Generator
    ) -> None:
        self._density, self._rng = density, rng
        self._proposal: Proposal
        self._mirror: NDArray | None = None
        if kind == "mixture":
            self._proposal = NormalMixture(fitting.flat, rng)
        elif kind == "margins":
            gradients = np.nan_to_num(density(fitting.flat)[1])
            self._proposal = SkewedMargins(fitting.flat, fitting.log_density.ravel(), gradients)
        else:
            self._proposal = normal = _best_normal(density, fitting)
            self._mirror = normal.mean if kind == "warp3" else None
        self._drawn = self._log_ratios(other.flat, other.log_density.ravel()).reshape(other.log_density.shape)
        self._proposed = np.zeros(0)

    def _log_ratios(self, points: NDArray, log_density: NDArray) -> NDArray:
        if self._mirror is not None:
            log_density = np.logaddexp(log_density, self._density(2 * self._mirror - points)[0]) - np.log(2)
        return log_density - self._proposal.log_density(points)

    def solve(self, effort: float) -> tuple[float, float, float]:
        """`solve_bridge`, after proposing as many more points as ``effort`` asks for."""
        batch = max(self._drawn.size, _MIN_PROPOSALS)  # which bounds the memory
        while (missing := max(int(effort * self._drawn.size), _MIN_PROPOSALS) - len(self._proposed)) > 0:
            points = self._proposal.draw(min(missing, batch), self._rng)
            self._proposed = np.append(self._proposed, self._log_ratios(points, self._density(points)[0]))
        return solve_bridge(self._drawn, self._proposed)


def solve_bridge(drawn: NDArray, proposed: NDArray) -> tuple[float, float, float]:
    """Meng and Wong's fixed-point iteration for the optimal bridge.

    ``drawn``, as (chain, draw), and ``proposed`` are the log ratios of the density to the proposal, at draws of
    each. Returns the log normalising constant, its standard error due to the proposal's draws, and that due to
    the density's; or NaN with infinite errors if the two do not overlap.
    """
    if not np.isfinite(drawn).all() or not np.isfinite(proposed).any():
        return np.nan, np.inf, np.inf
    log_odds = np.log(capped_sample_size(drawn) / len(proposed))
    log = float(np.median(drawn))
    for _ in range(_MAX_ITERATIONS):
        # The chance that each point came from the other sample, given the constant.
        as_drawn, as_proposed = expit(proposed - log + log_odds), expit(log - drawn - log_odds)
        with np.errstate(divide="ignore"):
            change = float(np.log(as_drawn.mean()) - np.log(as_proposed.mean()) - log_odds)
        log += change
        if abs(change) < 1e-9:
            proposal_error = as_drawn.std() / as_drawn.mean() / np.sqrt(len(proposed))
            posterior_error = (
                as_proposed.std() / as_proposed.mean() / np.sqrt(capped_sample_size(as_proposed))
            )
            return log, proposal_error, posterior_error
        if not np.isfinite(log):
            break
    return np.nan, np.inf, np.inf


def capped_sample_size(series: NDArray) -> float:
    """The effective sample size of a (chain, draw) array, but no more than its number of draws."""
    return min(float(effective_sample_size(series)), series.size)
