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


def bridge(
    density: LogDensity, draws: Draws, kind: str, rng: np.random.Generator, effort: float = 1.0
) -> Estimate:
    """Each half of the draws fits a proposal for the other, and the two estimates are averaged.

    ``kind`` is ``"normal"``, ``"warp3"`` (a normal against the density averaged with its mirror image, which
    removes skew), ``"mixture"`` or ``"margins"``. ``effort`` is the number of proposals for each draw.
    """
    first, second = draws.halves()
    logs, proposal_errors, posterior_errors = np.array(
        [_bridge_half(density, *pair, kind, rng, effort) for pair in ((first, second), (second, first))]
    ).T
    # Both halves err by the same mismatch between them, so their posterior terms are taken as fully correlated.
    se = np.sqrt((proposal_errors**2).sum() + posterior_errors.sum() ** 2) / 2
    method = "bridge" if kind == "normal" else f"bridge ({kind})"
    if not np.isfinite(logs.sum() + se):
        return Estimate(np.nan, np.inf, method, ("the proposal does not overlap the posterior",))
    return Estimate(float(logs.mean()), float(max(se, abs(logs[0] - logs[1]) / 4)), method)


def _best_normal(density: LogDensity, draws: Draws) -> Normal:
    """The normal from the moments or the one from the gradients, whichever follows the density better."""
    points = draws.flat
    candidates = [Normal.from_moments(points)]
    some = points[:: max(1, len(points) // max(150, 10 * points.shape[1]))]
    if len(some) >= 10 * points.shape[1] and np.isfinite(gradients := density(some)[1]).all():
        candidates.append(Normal.from_gradients(some, gradients))
    return min(candidates, key=lambda normal: np.var(draws.log_density.ravel() - normal.log_density(points)))


def _bridge_half(
    density: LogDensity, fitting: Draws, other: Draws, kind: str, rng: np.random.Generator, effort: float
) -> tuple[float, float, float]:
    """`solve_bridge` for the draws ``other``, with a proposal fitted to the draws ``fitting``."""
    proposal: Proposal
    if kind == "mixture":
        proposal = NormalMixture(fitting.flat, rng)
    elif kind == "margins":
        proposal = SkewedMargins(fitting.flat, np.nan_to_num(density(fitting.flat)[1]))
    else:
        proposal = normal = _best_normal(density, fitting)
    drawn = other.flat
    proposed = proposal.draw(max(int(effort * len(drawn)), _MIN_PROPOSALS), rng)
    at_drawn, at_proposed = other.log_density.ravel(), density(proposed)[0]
    if kind == "warp3":
        at_drawn = np.logaddexp(at_drawn, density(2 * normal.mean - drawn)[0]) - np.log(2)
        at_proposed = np.logaddexp(at_proposed, density(2 * normal.mean - proposed)[0]) - np.log(2)
    ratios = (at_drawn - proposal.log_density(drawn)).reshape(other.log_density.shape)
    return solve_bridge(ratios, at_proposed - proposal.log_density(proposed))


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
