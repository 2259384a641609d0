"""Bridge sampling: the normalising constant of a density, from draws of it.

The iteration is Meng and Wong's (1996), its error Frühwirth-Schnatter's (2004), and Warp-III is Meng and
Schilling's (2002).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from likebayes_pm.inference.diagnostics import effective_size
from likebayes_pm.inference.proposals import Normal, NormalMixture, Proposal, SkewedMargins


@dataclass(frozen=True)
class Estimate:
    """A log normalising constant, and anything that speaks against it."""

    log: float
    se: float
    method: str
    problems: tuple[str, ...] = ()


@dataclass(frozen=True)
class Draws:
    """Points as (chain, draw, coordinate), with the log density and its gradient at each."""

    points: NDArray
    values: NDArray
    gradients: NDArray

    def halves(self) -> tuple["Draws", "Draws"]:
        """Two independent parts. Neighbouring draws are alike, so the cut runs between chains if it can."""
        chains, draws = self.values.shape
        cuts = (
            (np.s_[: chains // 2], np.s_[chains // 2 :])
            if chains > 1
            else (np.s_[:, : draws // 2], np.s_[:, draws // 2 :])
        )
        first, second = (Draws(self.points[cut], self.values[cut], self.gradients[cut]) for cut in cuts)
        return first, second


def _flat(array: NDArray) -> NDArray:
    return array.reshape(-1, array.shape[-1])


def bridge(
    density: Callable[[NDArray], NDArray], draws: Draws, kind: str, rng: np.random.Generator
) -> Estimate:
    """Each half of the draws fits a proposal for the other, and the two estimates are averaged.

    ``kind`` is ``"normal"``, ``"warp3"`` (a normal against the density averaged with its mirror image, which
    removes skew), ``"mixture"`` or ``"margins"``.
    """
    first, second = draws.halves()
    logs, proposal_errors, posterior_errors = np.array(
        [
            _one_way(density, fitting, other, kind, rng)
            for fitting, other in ((first, second), (second, first))
        ]
    ).T
    # Both halves err by the same mismatch between them, so their posterior terms are taken as fully correlated.
    se = np.sqrt((proposal_errors**2).sum() + posterior_errors.sum() ** 2) / 2
    method = "bridge" if kind == "normal" else f"bridge ({kind})"
    if not np.isfinite(logs.sum() + se):
        return Estimate(np.nan, np.inf, method, ("the proposal does not overlap the posterior",))
    return Estimate(float(logs.mean()), float(max(se, abs(logs[0] - logs[1]) / 4)), method)


def _one_way(
    density: Callable[[NDArray], NDArray], fitting: Draws, other: Draws, kind: str, rng: np.random.Generator
) -> tuple[float, float, float]:
    proposal: Proposal
    if kind == "mixture":
        proposal = NormalMixture(_flat(fitting.points), rng)
    elif kind == "margins":
        proposal = SkewedMargins(_flat(fitting.points), _flat(fitting.gradients))
    else:
        proposal = Normal(_flat(fitting.points))
    old, new = _flat(other.points), proposal.draw(max(other.values.size, 1000), rng)
    at_old, at_new = other.values.ravel(), density(new)
    if kind == "warp3":
        centre = 2 * _flat(fitting.points).mean(axis=0)
        at_old = np.logaddexp(at_old, density(centre - old)) - np.log(2)
        at_new = np.logaddexp(at_new, density(centre - new)) - np.log(2)
    ratios = (at_old - proposal.log_density(old)).reshape(other.values.shape)
    return _iterate(ratios, at_new - proposal.log_density(new))


def _iterate(old: NDArray, new: NDArray) -> tuple[float, float, float]:
    """From log ratios of density to proposal: the log constant, and the errors due to each sample."""
    if not np.isfinite(old).all() or not np.isfinite(new).any():
        return np.nan, np.inf, np.inf
    odds = np.log(min(float(effective_size(old)), old.size) / len(new))
    log = float(np.median(old))
    for _ in range(500):
        # The chance that each point came from the other sample, given the constant.
        as_old, as_new = expit(new - log + odds), expit(log - old - odds)
        with np.errstate(divide="ignore"):
            change = float(np.log(as_old.mean()) - np.log(as_new.mean()) - odds)
        log += change
        if abs(change) < 1e-9:
            errors = as_old.std() / as_old.mean() / np.sqrt(len(new)), as_new.std() / as_new.mean()
            return log, errors[0], errors[1] / np.sqrt(min(float(effective_size(as_new)), old.size))
        if not np.isfinite(log):
            break
    return np.nan, np.inf, np.inf
