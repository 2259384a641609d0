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
    values: NDArray

    @property
    def flat(self) -> NDArray:
        return self.points.reshape(-1, self.points.shape[-1])

    def halves(self) -> tuple["Draws", "Draws"]:
        """Two independent parts. Neighbouring draws are alike, so the cut runs between chains if it can."""
        axis = int(len(self.values) == 1)
        parts = zip(np.array_split(self.points, 2, axis), np.array_split(self.values, 2, axis), strict=True)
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
        [_one_way(density, *pair, kind, rng, effort) for pair in ((first, second), (second, first))]
    ).T
    # Both halves err by the same mismatch between them, so their posterior terms are taken as fully correlated.
    se = np.sqrt((proposal_errors**2).sum() + posterior_errors.sum() ** 2) / 2
    method = "bridge" if kind == "normal" else f"bridge ({kind})"
    if not np.isfinite(logs.sum() + se):
        return Estimate(np.nan, np.inf, method, ("the proposal does not overlap the posterior",))
    return Estimate(float(logs.mean()), float(max(se, abs(logs[0] - logs[1]) / 4)), method)


def _normal(density: LogDensity, draws: Draws) -> Normal:
    """The normal from the moments or the one from the gradients, whichever follows the density better."""
    points = draws.flat
    candidates = [Normal.from_moments(points)]
    some = points[:: max(1, len(points) // max(150, 10 * points.shape[1]))]
    if len(some) >= 10 * points.shape[1] and np.isfinite(gradients := density(some)[1]).all():
        candidates.append(Normal.from_gradients(some, gradients))
    return min(candidates, key=lambda normal: np.var(draws.values.ravel() - normal.log_density(points)))


def _one_way(
    density: LogDensity, fitting: Draws, other: Draws, kind: str, rng: np.random.Generator, effort: float
) -> tuple[float, float, float]:
    proposal: Proposal
    if kind == "mixture":
        proposal = NormalMixture(fitting.flat, rng)
    elif kind == "margins":
        proposal = SkewedMargins(fitting.flat, np.nan_to_num(density(fitting.flat)[1]))
    else:
        proposal = normal = _normal(density, fitting)
    old, new = other.flat, proposal.draw(max(int(effort * other.values.size), 500), rng)
    at_old, at_new = other.values.ravel(), density(new)[0]
    if kind == "warp3":
        at_old = np.logaddexp(at_old, density(2 * normal.mean - old)[0]) - np.log(2)
        at_new = np.logaddexp(at_new, density(2 * normal.mean - new)[0]) - np.log(2)
    ratios = (at_old - proposal.log_density(old)).reshape(other.values.shape)
    return solve_bridge(ratios, at_new - proposal.log_density(new))


def solve_bridge(old: NDArray, new: NDArray) -> tuple[float, float, float]:
    """From log ratios of density to proposal: the log constant, and the errors due to each sample."""
    if not np.isfinite(old).all() or not np.isfinite(new).any():
        return np.nan, np.inf, np.inf
    odds = np.log(min(float(effective_sample_size(old)), old.size) / len(new))
    log = float(np.median(old))
    for _ in range(500):
        # The chance that each point came from the other sample, given the constant.
        as_old, as_new = expit(new - log + odds), expit(log - old - odds)
        with np.errstate(divide="ignore"):
            change = float(np.log(as_old.mean()) - np.log(as_new.mean()) - odds)
        log += change
        if abs(change) < 1e-9:
            errors = as_old.std() / as_old.mean() / np.sqrt(len(new)), as_new.std() / as_new.mean()
            return log, errors[0], errors[1] / np.sqrt(min(float(effective_sample_size(as_new)), old.size))
        if not np.isfinite(log):
            break
    return np.nan, np.inf, np.inf
