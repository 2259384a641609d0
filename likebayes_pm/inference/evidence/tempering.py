"""From the prior to the posterior through tempered densities: stepping stones and sequential Monte Carlo.

Both give the evidence relative to the normalised prior, and neither needs to know about modes or labels.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from likebayes_pm.inference.evidence.bridge import Estimate
from likebayes_pm.inference.evidence.fundamental_domain import angles, wrap
from likebayes_pm.inference.evidence.proposals import Normal, NormalMixture
from likebayes_pm.inference.model.density import POSTERIOR, Target, Weights
from likebayes_pm.inference.model.prior_mass import is_normalised
from likebayes_pm.inference.model.simulation import prior_draws
from likebayes_pm.inference.sampling.diagnostics import effective_sample_size, max_rhat
from likebayes_pm.inference.sampling.nuts import among, run_nuts

_MOST_STEPS = 500
_LEAPFROGS = 8
_SEPARATE_CHAINS = 1.1  # R-hat of the log-likelihood


def tempered(power: float) -> Weights:
    return POSTERIOR._replace(likelihood=power)


def draws_from_prior(model: pm.Model, target: Target, count: int, rng: np.random.Generator) -> NDArray:
    """Unconstrained draws: exact, or by NUTS if there is no simulator or something else changes the prior."""
    if is_normalised(model):
        with suppress(NotImplementedError):
            points = target.layout.unconstrain(prior_draws(model, count, rng))
            # A draw that rounds to its bound is put where the density is still finite.
            return np.nan_to_num(points, posinf=36, neginf=-700)
    start = among([target.layout.centre], 0.1)
    chains = run_nuts(target, start, draws=count, seed=int(rng.integers(2**31)), weights=tempered(0.0))
    return rng.permutation(chains.flat)[:count]


def _next_power(power: float, likelihoods: NDArray, kept: float) -> float:
    """The furthest power at which reweighting keeps this share of the effective draws."""
    finite = likelihoods[np.isfinite(likelihoods)]

    def excess(log_step: float) -> float:
        weights = softmax(np.exp(log_step) * (finite - finite.max()))
        return 1 / (weights @ weights) / len(finite) - kept

    longest = np.log(1 - power)
    if not len(finite) or excess(longest) >= 0:
        return 1.0
    return power + float(np.exp(brentq(excess, -700, longest, xtol=1e-3)))


def stepping_stone(
    model: pm.Model, target: Target, rng: np.random.Generator, draws: int, cores: int | None, **settings: Any
) -> Estimate:
    """Xie et al.'s (2011) product of ratios between neighbouring powers, with NUTS at each power."""
    points = draws_from_prior(model, target, 4 * draws, rng)
    power = log = variance = 0.0
    problems: tuple[str, ...] = ()
    for _ in range(_MOST_STEPS):
        likelihoods = target.evaluate(points, tempered(power))[1]
        if power > 0 and max_rhat({"": likelihoods.reshape(4, -1)})[1] > _SEPARATE_CHAINS:
            problems = ("its chains settled in modes of unequal likelihood",)
        following = _next_power(power, likelihoods, 0.7)
        logs = (following - power) * likelihoods
        ratios = np.exp(logs - logs.max())
        log += logs.max() + np.log(ratios.mean())
        variance += (
            ratios.var()
            / ratios.mean() ** 2
            / min(float(effective_sample_size(ratios.reshape(4, -1))), len(ratios))
        )
        if (power := following) == 1.0 or not np.isfinite(log):
            return Estimate(float(log), float(np.sqrt(variance)), "stepping stone", problems)
        start = among(rng.choice(points, 100, p=ratios / ratios.sum()))
        seed = int(rng.integers(2**31))
        points = run_nuts(
            target, start, draws=draws, seed=seed, cores=cores, weights=tempered(power), **settings
        ).flat
    return Estimate(np.nan, np.inf, "stepping stone", (f"{_MOST_STEPS} steps did not reach the posterior",))


@dataclass(frozen=True)
class Particles:
    points: NDArray
    """Posterior draws, as (run, particle, coordinate)."""
    logs: NDArray
    """Each run's log evidence."""

    @property
    def estimate(self) -> Estimate:
        return pool_runs(self.logs)


def pool_runs(logs: NDArray) -> Estimate:
    """Average independent, unbiased estimates of the evidence; their spread is the error."""
    if not np.isfinite(logs).any():
        return Estimate(np.nan, np.inf, "smc", ("no particle reached the posterior",))
    log = float(logsumexp(logs) - np.log(len(logs)))
    se = np.exp(logs - log).std(ddof=1) / np.sqrt(len(logs)) if len(logs) > 1 else np.inf
    return Estimate(log, float(se), "smc")


def smc(model: pm.Model, target: Target, rng: np.random.Generator, particles: int, runs: int) -> Particles:
    """Independent runs of tempered SMC.

    A pilot run alongside chooses the powers and tunes the moves. The others never tune on their own particles,
    which keeps their estimates of the evidence unbiased.
    """
    pilot = max(particles, 1000)
    points = wrap(draws_from_prior(model, target, pilot + runs * particles, rng), angles(target.layout))
    groups = np.split(np.arange(len(points)), pilot + particles * np.arange(runs))
    power, logs, step = 0.0, np.zeros(runs + 1), 0.5
    likelihoods = target.evaluate(points, tempered(power))[1]
    for _ in range(_MOST_STEPS):
        following = _next_power(power, likelihoods[:pilot], 0.6)
        for run, group in enumerate(groups):
            weights = (following - power) * likelihoods[group]
            logs[run] += logsumexp(weights) - np.log(len(group))
            if np.isfinite(weights).any():  # systematic resampling
                marks = (rng.random() + np.arange(len(group))) / len(group)
                points[group] = points[
                    group[np.minimum(np.searchsorted(np.cumsum(softmax(weights)), marks), len(group) - 1)]
                ]
        power = following
        likelihoods, step = _move(target, tempered(power), points, pilot, step, rng)
        if power == 1.0:
            return Particles(points[pilot:].reshape(runs, particles, -1), logs[1:])
    return Particles(points[pilot:].reshape(runs, particles, -1), np.full(runs, np.nan))


def _move(
    target: Target, weights: Weights, points: NDArray, pilot: int, step: float, rng: np.random.Generator
) -> tuple[NDArray, float]:
    """Move ``points`` in place until most have moved; return their log-likelihoods and the next step size."""
    state = [points, *target.evaluate(points, weights)]
    mixture, factor = NormalMixture(points[:pilot], rng), Normal.from_moments(points[:pilot]).factor
    circular = angles(target.layout)

    def accept(proposed: list[NDArray], correction: NDArray) -> float:
        chosen = np.log(rng.random(len(points))) < proposed[1] - state[1] + correction
        chosen &= (abs(proposed[0][:, circular]) <= np.pi).all(axis=1)  # particles keep to one turn
        for current, new in zip(state, proposed, strict=True):
            current[chosen] = new[chosen]
        return float(chosen[:pilot].mean())

    unmoved = 1.0
    for _ in range(5):
        for _ in range(2):
            jumps = mixture.draw(len(points), rng)
            correction = mixture.log_density(points) - mixture.log_density(jumps)
            unmoved *= 1 - accept([jumps, *target.evaluate(jumps, weights)], correction)
        if unmoved < 0.2:
            break
        # Hamiltonian steps of varied length, in the scale of the pilot's covariance.
        sizes = step * np.exp(rng.uniform(-1, 0.3, (len(points), 1)))
        momentum = first = rng.standard_normal(points.shape)
        proposed = state
        for _ in range(_LEAPFROGS):
            momentum = momentum + sizes / 2 * proposed[3] @ factor
            position = proposed[0] + sizes * momentum @ factor.T
            proposed = [position, *target.evaluate(position, weights)]
            momentum = momentum + sizes / 2 * proposed[3] @ factor
        rate = accept(proposed, ((first**2).sum(axis=1) - (momentum**2).sum(axis=1)) / 2)
        step *= float(np.exp(1.5 * (rate - 0.7)))
        if (unmoved := unmoved * (1 - rate)) < 0.2:
            break
    return state[2], step
