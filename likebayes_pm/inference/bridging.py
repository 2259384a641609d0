"""Bridge sampling on a model: getting trustworthy draws, choosing the proposal, and drawing more if needed."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from scipy.special import chdtri

from likebayes_pm.core.draws import parameter_draws
from likebayes_pm.inference.bridge import Draws, Estimate, LogDensity, bridge
from likebayes_pm.inference.density import POSTERIOR, Target, Weights
from likebayes_pm.inference.diagnostics import largest_rhat
from likebayes_pm.inference.nuts import Chains, among, run_nuts
from likebayes_pm.inference.quadrature import Mode, find_modes
from likebayes_pm.inference.sampling import posterior_chains, sampler_settings
from likebayes_pm.inference.space import funnels
from likebayes_pm.inference.starts import blind_starts, starting_points
from likebayes_pm.inference.symmetry import Labelling, Symmetry, best_draw, find_symmetries, relabel
from likebayes_pm.inference.workspace import workspace

_MOST_DRAWS = 100_000
_MOST_NUMBERS = 4 * 10**6  # draws times parameters; bounds the extra sampling for large models
_DIVERGENT = 0.005
MODE_SEARCH = 40
"""Up to this many parameters, the draws are checked against a search for modes."""


class Bridging:
    """The normalising constant of one weighted density of ``model``."""

    def __init__(
        self,
        model: pm.Model,
        rng: np.random.Generator,
        cores: int | None,
        weights: Weights = POSTERIOR,
        non_centred: bool = False,
    ) -> None:
        self.model, self.rng, self.cores, self.weights = model, rng, cores, weights
        self.target: Target = workspace(model).target(non_centred and bool(funnels(model)))
        self.settings = sampler_settings(model)
        self.draws = 1000
        self.notes: list[str] = []

    def economise(self, tolerance: float) -> None:
        """Begin with short chains if a rough answer will do. `estimate` lengthens them if it will not."""
        if tolerance >= 0.04 and self.target.layout.size <= 100:
            self.draws, self.settings = (
                200,
                self.settings | {"tune": min(self.settings.get("tune", 400), 150)},
            )

    def _seed(self) -> int:
        return int(self.rng.integers(2**31))

    def _sample(self, target: Target, **settings: float) -> Chains:
        options: dict[str, Any] = (
            {"draws": self.draws, "cores": self.cores, "weights": self.weights} | self.settings | settings
        )
        return posterior_chains(self.model, target, seed=self._seed(), **options)

    def given(self, posterior: xr.DataTree) -> Chains:
        dataset = posterior["posterior"].dataset
        points = self.target.layout.unconstrain(parameter_draws(self.model, posterior))
        points = points.reshape(dataset.sizes["chain"], dataset.sizes["draw"], -1)
        statistics = posterior["sample_stats"].dataset if "sample_stats" in posterior.children else {}
        kept = {name: statistics[name].values for name in ("diverging", "logp") if name in statistics}
        return Chains(points, {"diverging": np.zeros(1)} | kept)

    def healthy_chains(self, posterior: xr.DataTree | None) -> Chains:
        """The given draws if they are sound, else new ones, with a funnel undone or smaller steps if need be."""
        chains = None if posterior is None else self.given(posterior)
        if chains is None or not np.isfinite(chains.points).all() or self._foreign(chains):
            chains = self._sample(self.target)
        if funnels(self.model) and (chains.divergent_share > 0 or _rhat(chains.points) > 1.01):
            target = workspace(self.model).target(non_centred=True)
            other = self._sample(target)
            if (other.divergent_share, _rhat(other.points)) < (
                max(chains.divergent_share, 1e-3),
                _rhat(chains.points),
            ):
                self.notes.append("The hierarchy was sampled again in non-centred form.")
                chains, self.target = other, target
        if chains.divergent_share > _DIVERGENT / 5:
            self.notes.append("Transitions diverged, so the posterior was sampled again with smaller steps.")
            self.settings["target_accept"] = 0.97
            chains = self._sample(self.target)
        return chains

    def estimate(self, chains: Chains, kinds: list[str] | None, tolerance: float, more: bool) -> Estimate:
        """Try proposals in turn until the error is within ``tolerance``; then, with ``more``, lengthen the run."""
        size = self.target.layout.size
        kinds = kinds or ["normal", *(["warp3", "mixture"] if size <= 25 else ["margins", "warp3"])]
        symmetries = find_symmetries(self.model, self.target) if self.weights.likelihood else []
        modes = self._modes(chains) if more and self.weights == POSTERIOR and size <= MODE_SEARCH else None
        # New chains might all start in one mode, which only the list of modes would reveal.
        more = more and (modes is not None or bool(symmetries) or _rhat(chains.points) < 1.1)
        if symmetries:
            self.notes.append("The model has exchangeable components; every labelling is counted.")
            if more:  # such a posterior often has minor modes, which only long runs weigh rightly
                chains = self._longer(chains, 4000)
        while True:
            draws, density, labellings = self._prepare(chains, symmetries)
            tried: dict[str, Estimate] = {}
            glance = [("normal", 0.25)] * (len(kinds) > 1 and size <= 12)  # often enough in few dimensions
            for kind, effort in [*glance, *((kind, 1.0) for kind in kinds)]:
                tried[kind] = bridge(density, draws, kind, self.rng, effort)
                if tried[kind].se <= tolerance:
                    break
            kinds = [min(tried, key=lambda kind: tried[kind].se)]
            best, rhat, count = tried[kinds[0]], _rhat(draws.points), draws.values.size
            wanted = 1.3 * count * max(best.se / tolerance, 1.5) ** 2
            allowed = min(wanted, _MOST_DRAWS, _MOST_NUMBERS / size)
            stuck = rhat > 1.3 and count >= 16_000
            if (
                not more
                or stuck
                or (best.se <= tolerance and rhat <= 1.02 + min(tolerance, 0.05) / 4)
                or allowed < 1.5 * count
            ):
                break
            chains = self._longer(chains, int(allowed / len(chains.points)))
        problems = [
            *[f"the chains disagree (R-hat {rhat:.2f})"] * bool(rhat > 1.05),
            *[f"{chains.divergent_share:.1%} of transitions diverged"]
            * (chains.divergent_share > _DIVERGENT),
        ]
        if self._foreign(chains):
            problems.append("the draws are of another model or other data")
        if modes is not None and any(self._missed(mode, draws, labellings, best.log) for mode in modes):
            problems.append("the chains missed a mode")
        copies = sum(symmetry.log_copies for symmetry in symmetries)
        return replace(best, log=best.log + copies, problems=(*best.problems, *problems))

    def _foreign(self, chains: Chains) -> bool:
        """Whether the densities that the sampler recorded are those of another model."""
        if "logp" not in chains.statistics:
            return False
        recorded = chains.statistics["logp"][:, -1]
        return not np.allclose(
            recorded, self.target.evaluate(chains.points[:, -1], self.weights)[0], 1e-6, 1e-4
        )

    def _modes(self, chains: Chains) -> list[Mode]:
        """The posterior's modes if it has several, sought from each chain's end and from scattered starts."""
        starts, blind = starting_points(self.model, self.target, None, self.rng)
        starts += blind_starts(self.model, self.target, 24 * blind, self.rng, starts[0])
        modes = find_modes(self.target, [*chains.points[:, -1], *starts])
        return modes if len(modes) > 1 else []

    def _missed(self, mode: Mode, draws: Draws, labellings: list[Labelling], log_total: float) -> bool:
        """Whether a mode with a percent or more of the mass has no draw anywhere near it."""
        if not mode.log_mass > log_total - 4.6:
            return False
        layout, size = self.target.layout, len(mode.x)
        # Relabelling moves the mode and, being linear here or nearly, the axes of its covariance with it.
        frame = layout.constrain(mode.x + 1e-3 * np.vstack([np.zeros(size), mode.root.T]))
        for labelling in labellings:
            frame = labelling.symmetry.apply(frame, labelling.order({n: v[:1] for n, v in frame.items()})[0])
        centre, *tips = layout.unconstrain(frame)
        offsets = np.linalg.lstsq(1e3 * (tips - centre).T, (draws.flat - centre).T, rcond=None)[0]
        return not np.any((offsets**2).sum(axis=0) < chdtri(size, 1e-3))

    def _longer(self, chains: Chains, draws: int) -> Chains:
        """New chains of this length, started among the old ones' draws, at least four of them."""
        options: dict[str, Any] = {
            "chains": max(4, len(chains.points)),
            "cores": self.cores,
            "weights": self.weights,
        }
        return run_nuts(
            self.target, among(chains.flat), draws=draws, seed=self._seed(), **options | self.settings
        )

    def _prepare(
        self, chains: Chains, symmetries: list[Symmetry]
    ) -> tuple[Draws, LogDensity, list[Labelling]]:
        """The draws and their density; under a symmetry, both confined to one labelling."""
        layout, points, labellings = self.target.layout, chains.flat, list[Labelling]()
        if symmetries:
            values, labellings = relabel(symmetries, layout.constrain(points), best_draw(self.target, points))
            points = layout.unconstrain(values)

        def density(points: NDArray) -> tuple[NDArray, NDArray]:
            heights, _, gradients = self.target.evaluate(points, self.weights)
            values = layout.constrain(points) if labellings else {}
            for labelling in labellings:
                heights[~labelling.holds(values)] = -np.inf
            return heights, gradients

        # The sampler's own record of the density serves if it proves to be of this model.
        some = slice(None, None, max(1, len(points) // 16))
        heights = np.ravel(chains.statistics.get("logp", np.full(len(points), np.nan)))
        if not np.allclose(heights[some], density(points[some])[0], rtol=1e-11, atol=1e-7):
            heights = self.target.evaluate(points, self.weights)[0]
        shape = chains.points.shape
        return Draws(points.reshape(shape), heights.reshape(shape[:2])), density, labellings


def _rhat(points: NDArray) -> float:
    return float(np.nan_to_num(largest_rhat({"": points})[1], nan=1.0))
