"""Bridge sampling on a model: getting trustworthy draws, choosing the proposal, and drawing more if needed."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from scipy.special import chdtri

from likebayes_pm.core.draws import parameter_draws
from likebayes_pm.inference.evidence.bridge import Bridge, Draws, Estimate
from likebayes_pm.inference.evidence.fundamental_domain import (
    FundamentalDomain,
    Symmetries,
    find_all_symmetries,
)
from likebayes_pm.inference.evidence.given_draws import MIN_DRAWS, posterior_defect
from likebayes_pm.inference.evidence.quadrature import Mode, find_modes, promising_starts
from likebayes_pm.inference.model.density import POSTERIOR, Target, Weights
from likebayes_pm.inference.model.space import funnels
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.inference.optimise.starts import random_starts, starting_points
from likebayes_pm.inference.sampling.diagnostics import ALARMING_RHAT, GOOD_RHAT, max_rhat
from likebayes_pm.inference.sampling.nuts import Chains, Start, among, run_nuts
from likebayes_pm.inference.sampling.starts import posterior_chains, sampler_settings

_MAX_DRAWS = 100_000
_MAX_NUMBERS = 4 * 10**6  # draws times parameters; bounds the extra sampling for large models
_MAX_EFFORT = 8  # proposals for each draw
_NEAR_MISS = 1.5  # times the tolerance; more proposals are then tried before another kind of them
_MAX_DIVERGENT = 0.005  # the share of transitions
_CAUTIOUS_ACCEPTANCE = 0.97
_MIN_CHAIN_LENGTH = 8
_MINOR_MODE = np.log(100)  # a mode with under a hundredth of the mass may be missed
_MODE_STARTS, _PILOT_CHAINS = 32, 10
_MAX_SIZE_FOR_MODE_SEARCH = 40  # parameters; with more, pilot chains look for missed modes
_MAX_SIZE_FOR_MIXTURE = 25
_MAX_SIZE_FOR_QUICK_TRY = 12
MISSED_MODE = "the chains missed a mode"


class AdaptiveBridge:
    """The normalising constant of one weighted density of ``model``."""

    def __init__(
        self,
        model: pm.Model,
        rng: np.random.Generator,
        cores: int | None,
        weights: Weights = POSTERIOR,
    ) -> None:
        self.model, self.rng, self.cores, self.weights = model, rng, cores, weights
        self.target: Target = workspace(model).target()
        self.settings = sampler_settings(model)
        self.draws = 1000
        self.notes: list[str] = []

    def shorten_for(self, tolerance: float) -> None:
        """Begin with short chains if a rough answer will do. `estimate` lengthens them if it will not."""
        if tolerance >= 0.04 and self.target.layout.size <= 100:
            self.draws = 200
            self.settings["tune"] = min(self.settings.get("tune", 400), 150)

    def _seed(self) -> int:
        return int(self.rng.integers(2**31))

    def _sample(self, target: Target, **settings: float) -> Chains:
        options: dict[str, Any] = (
            {"draws": self.draws, "cores": self.cores, "weights": self.weights} | self.settings | settings
        )
        return posterior_chains(self.model, target, seed=self._seed(), **options)

    def given(self, posterior: xr.DataTree) -> Chains:
        """A user's posterior on the unconstrained scale, with the statistics that its sampler recorded."""
        dataset = posterior["posterior"].dataset
        points = self.target.layout.unconstrain(parameter_draws(self.model, posterior))
        points = points.reshape(dataset.sizes["chain"], dataset.sizes["draw"], -1)
        recorded = posterior["sample_stats"].dataset if "sample_stats" in posterior.children else {}
        statistics = {"diverging": np.zeros(1)}
        for ours, theirs in (("diverging", "diverging"), ("logp", "logp"), ("logp", "lp")):
            if theirs in recorded and recorded[theirs].shape == points.shape[:2]:
                statistics[ours] = recorded[theirs].values
        return Chains(points, statistics)

    def healthy_chains(self, posterior: xr.DataTree | None) -> Chains:
        """The given draws if they are sound, else new ones: non-centred, or with smaller steps, if need be."""
        if posterior is not None and (defect := posterior_defect(self.model, posterior)):
            self.notes.append(f"The draws given are not of this posterior ({defect}), so new ones were made.")
            posterior = None
        chains = None if posterior is None else self.given(posterior)
        if chains is None or not np.isfinite(chains.points).all() or not is_long_enough(chains):
            chains = self._sample(self.target)
        if funnels(self.model) and (chains.divergent_share > 0 or _rhat(chains.points) > GOOD_RHAT):
            target = workspace(self.model).target(non_centred=True)
            other = self._sample(target)
            to_beat = max(chains.divergent_share, 1e-3), _rhat(chains.points)
            if (other.divergent_share, _rhat(other.points)) < to_beat:
                self.notes.append("The hierarchy was sampled again in non-centred form.")
                chains, self.target = other, target
        if chains.divergent_share > _MAX_DIVERGENT / 5:
            self._take_smaller_steps()
            chains = self._sample(self.target)
        return chains

    def _take_smaller_steps(self) -> None:
        self.notes.append("Transitions diverged, so the posterior was sampled again with smaller steps.")
        self.settings["target_accept"] = _CAUTIOUS_ACCEPTANCE

    def estimate(
        self, chains: Chains, kinds: list[str] | None, tolerance: float, may_sample: bool
    ) -> Estimate:
        """Try each kind of proposal; then, if allowed, draw more until the error is within ``tolerance``."""
        size = self.target.layout.size
        if not kinds:
            kinds = (
                ["normal", "warp3", "mixture"]
                if size <= _MAX_SIZE_FOR_MIXTURE
                else ["margins", "normal", "warp3"]
            )
        symmetries = find_all_symmetries(self.model, self.target) if self.weights.likelihood else Symmetries()
        if symmetries.labels:
            self.notes.append("The model has exchangeable components; every labelling is counted.")
            if may_sample:  # such a posterior often has minor modes, which only long runs weigh rightly
                chains = self._longer(chains, 4000)
        # New chains might all start in one mode, so the first ones' ends are where a search for modes begins.
        ends = chains.points[:, -1]
        while True:
            domain = FundamentalDomain(self.target, symmetries, chains.points)
            draws = self._draws(domain, chains)
            kind, best = self._best_bridge(domain, draws, kinds, tolerance)
            rhat, count = _rhat(draws.points), len(draws.flat)
            # The error falls as the root of the number of draws.
            wanted = 1.3 * count * max(best.se / tolerance, 1.5) ** 2
            allowed = min(wanted, _MAX_DRAWS, _MAX_NUMBERS / size)
            converged = best.se <= tolerance and rhat <= 1.02 + min(tolerance, 0.05) / 4
            is_large = size > _MAX_SIZE_FOR_MODE_SEARCH
            stuck = (rhat > 1.3 and count >= 16_000) or (rhat > 1.1 and is_large and not symmetries)
            if converged or stuck or not may_sample or allowed < 1.5 * count:
                break
            kinds, chains = [kind], self._longer(chains, int(allowed / len(chains.points)))

        problems = list(best.problems)
        if rhat > ALARMING_RHAT:
            problems.append(f"the chains disagree (R-hat {rhat:.2f})")
        if chains.divergent_share > _MAX_DIVERGENT:
            problems.append(f"{chains.divergent_share:.1%} of transitions diverged")
        if self.weights == POSTERIOR and not problems:
            if is_large:
                missed = self._pilots_find_more(domain, draws)
            else:
                missed = any(
                    _unvisited(mode, domain, best.log) for mode in self._modes(ends, thorough=may_sample)
                )
            if missed:
                problems.append(MISSED_MODE)
        if domain.half_spaces:
            self.notes.append("The model has a sign symmetry; both signs are counted.")
        return replace(best, log=best.log + domain.log_copies, problems=tuple(problems))

    def _best_bridge(
        self, domain: FundamentalDomain, draws: Draws, kinds: list[str], tolerance: float
    ) -> tuple[str, Estimate]:
        """The first kind of proposal within ``tolerance``, or else the best, and its estimate."""
        density, bridges, tried = partial(domain.density, weights=self.weights), {}, {}
        for kind in kinds:
            bridges[kind] = bridge = Bridge(density, draws, kind, self.rng)
            if self.target.layout.size <= _MAX_SIZE_FOR_QUICK_TRY:
                tried[kind] = bridge.estimate(0.25)  # a quarter of the proposals is often enough
            if kind not in tried or tried[kind].se > tolerance:
                tried[kind] = bridge.estimate()
            if tolerance < tried[kind].se < _NEAR_MISS * tolerance:
                tried[kind] = _with_more_proposals(bridge, tried[kind], tolerance)
            if tried[kind].se <= tolerance:
                break
        kind = min(tried, key=lambda kind: tried[kind].se)
        return kind, _with_more_proposals(bridges[kind], tried[kind], tolerance)

    def _modes(self, ends: NDArray, thorough: bool) -> list[Mode]:
        """The posterior's modes if it has several, sought from each chain's end and from scattered starts."""
        starts, are_random = starting_points(self.model, self.target, None, self.rng)
        if are_random and thorough:
            starts += promising_starts(self.model, self.target, self.rng)
            scattered = max(0, _MODE_STARTS - len(starts))
            starts += random_starts(self.model, self.target, scattered, self.rng, starts[0])
        modes = find_modes(self.target, [*ends, *starts] if thorough else [ends[0], *starts[1:]])
        return modes if len(modes) > 1 else []

    def _pilots_find_more(self, domain: FundamentalDomain, draws: Draws) -> bool:
        """Whether short chains from scattered starts settle, away from ``draws``, where there is as much mass.

        With many parameters this takes the place of a search for modes, which in a hierarchy say little of
        where the mass lies. A family that gives its own starts has no need of it.
        """
        starts, are_random = starting_points(self.model, self.target, None, self.rng)
        if not are_random:
            return False
        low, high, size = draws.flat.min(axis=0), draws.flat.max(axis=0), self.target.layout.size

        def explore(start: Start, **settings: Any) -> list[Draws]:
            """The chains that stay outside the range of ``draws`` in some coordinate, highest first."""
            run = run_nuts(self.target, start, seed=self._seed(), cores=self.cores, **settings)
            apart = [
                Draws(points[None], self.target.evaluate(points)[0][None])
                for points in map(domain.fold, run.points)
                if ((points.min(axis=0) > high) | (points.max(axis=0) < low)).any()
            ]
            return sorted(apart, key=lambda pilot: -pilot.log_density.mean())

        for pilot in explore(among(starts), chains=_PILOT_CHAINS, tune=80, draws=20, maxdepth=6)[:2]:
            # The log density of a draw varies by about the root of half the number of parameters.
            if pilot.log_density.mean() > draws.log_density.mean() - 5 * np.sqrt(size):
                settled = explore(among(pilot.flat), chains=1, draws=300, **self.settings)
                if settled and _rough_log_mass(settled[0]) > _rough_log_mass(draws) - 2 * _MINOR_MODE:
                    return True
        return False

    def _longer(self, chains: Chains, draws: int) -> Chains:
        """New chains of this length, started among the old ones' draws, at least four of them."""
        count = max(4, len(chains.points))
        options: dict[str, Any] = {"chains": count, "cores": self.cores, "weights": self.weights}
        longer = run_nuts(
            self.target, among(chains.flat), draws=draws, seed=self._seed(), **options | self.settings
        )
        if (
            longer.divergent_share > _MAX_DIVERGENT
            and self.settings.get("target_accept") != _CAUTIOUS_ACCEPTANCE
        ):
            self._take_smaller_steps()
            return self._longer(chains, draws)
        return longer

    def _draws(self, domain: FundamentalDomain, chains: Chains) -> Draws:
        """The folded draws with their densities. The sampler's record of those serves if it proves right."""
        points = domain.points.reshape(chains.flat.shape)
        some = slice(None, None, max(1, len(points) // 16))
        densities = np.ravel(chains.statistics.get("logp", np.full(len(points), np.nan)))
        checked = self.target.evaluate(points[some], self.weights)[0]
        if not np.allclose(densities[some], checked, rtol=1e-11, atol=1e-7):
            densities = self.target.evaluate(points, self.weights)[0]
        return Draws(domain.points, densities.reshape(chains.points.shape[:2]))


def _with_more_proposals(bridge: Bridge, found: Estimate, tolerance: float) -> Estimate:
    """Double the proposals while that may bring the error within ``tolerance``.

    A proposal costs one evaluation of the density, and a further draw by NUTS some ten. The error falls at best
    as the root of their number.
    """
    effort = bridge.effort
    while tolerance < found.se <= tolerance * np.sqrt((_MAX_EFFORT + 1) / (effort + 1)):
        effort *= 2
        found = bridge.estimate(effort)
    return found


def is_long_enough(chains: Chains) -> bool:
    """Whether there are draws enough to fit a proposal, and to judge the chains by."""
    return len(chains.flat) >= MIN_DRAWS and chains.points.shape[1] >= _MIN_CHAIN_LENGTH


def _unvisited(mode: Mode, domain: FundamentalDomain, log_total: float) -> bool:
    """Whether a mode with a percent or more of the mass has no draw anywhere near it."""
    if not mode.log_mass > log_total - _MINOR_MODE:
        return False
    size = len(mode.x)
    # Folding moves the mode and, being linear here or nearly, the axes of its covariance with it.
    centre, *tips = domain.fold(mode.x + 1e-3 * np.vstack([np.zeros(size), mode.root.T]))
    offsets = np.linalg.lstsq(1e3 * (tips - centre).T, (domain.points.reshape(-1, size) - centre).T)[0]
    return not np.any((offsets**2).sum(axis=0) < chdtri(size, 1e-3))


def _rough_log_mass(draws: Draws) -> float:
    """Up to a constant, the log mass of a mode if it were a normal without correlations."""
    return float(draws.log_density.mean() + np.log(draws.flat.std(axis=0)).sum())


def _rhat(points: NDArray) -> float:
    return float(np.nan_to_num(max_rhat({"": points})[1], nan=1.0))
