"""The evidence through power posteriors: stepping-stone sampling and sequential Monte Carlo (SMC).

A power posterior is the prior times the likelihood raised to a power between 0 and 1. Both methods give the
evidence relative to the normalised prior, and neither needs to know about modes or label switching.
"""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from likebayes_pm.core.errors import ModelError
from likebayes_pm.inference.evidence.bridge import Estimate, capped_sample_size
from likebayes_pm.inference.evidence.fundamental_domain import circular_coordinates, wrap
from likebayes_pm.inference.evidence.proposals import Normal, NormalMixture
from likebayes_pm.inference.model.corrections import with_constants
from likebayes_pm.inference.model.density import POSTERIOR, Target, Weights
from likebayes_pm.inference.model.prior_mass import is_normalised
from likebayes_pm.inference.model.simulation import prior_draws
from likebayes_pm.inference.sampling.diagnostics import max_rhat
from likebayes_pm.inference.sampling.discrete import quiet_pymc
from likebayes_pm.inference.sampling.nuts import among, run_nuts

_MAX_POWERS = 500
_MAX_RHAT = 1.1  # of the log-likelihood, at any power
_STONE_ESS, _SMC_ESS = 0.7, 0.6  # the relative effective sample size that a step in the power keeps
_MIN_PILOT_PARTICLES = 1000
_LEAPFROG_STEPS, _TARGET_ACCEPTANCE = 8, 0.7
_MAX_UNMOVED = 0.2  # the share of particles that may stay where resampling put them


def tempered(power: float) -> Weights:
    return POSTERIOR._replace(likelihood=power)


def _prior_points(model: pm.Model, target: Target, count: int, rng: np.random.Generator) -> NDArray:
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
    points = _prior_points(model, target, 4 * draws, rng)
    power = log = variance = 0.0
    problems: tuple[str, ...] = ()
    for _ in range(_MAX_POWERS):
        likelihoods = target.evaluate(points, tempered(power))[1]
        if power > 0 and max_rhat({"": likelihoods.reshape(4, -1)})[1] > _MAX_RHAT:
            problems = ("its chains settled in modes of unequal likelihood",)
        following = _next_power(power, likelihoods, _STONE_ESS)
        logs = (following - power) * likelihoods
        ratios = np.exp(logs - logs.max())
        log += logs.max() + np.log(ratios.mean())
        variance += ratios.var() / ratios.mean() ** 2 / capped_sample_size(ratios.reshape(4, -1))
        if (power := following) == 1.0 or not np.isfinite(log):
            return Estimate(float(log), float(np.sqrt(variance)), "stepping stone", problems)
        start = among(rng.choice(points, 100, p=ratios / ratios.sum()))
        seed = int(rng.integers(2**31))
        points = run_nuts(
            target, start, draws=draws, seed=seed, cores=cores, weights=tempered(power), **settings
        ).flat
    return Estimate(np.nan, np.inf, "stepping stone", (f"{_MAX_POWERS} steps did not reach the posterior",))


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
    pilot = max(particles, _MIN_PILOT_PARTICLES)
    points = wrap(
        _prior_points(model, target, pilot + runs * particles, rng), circular_coordinates(target.layout)
    )
    groups = np.split(np.arange(len(points)), pilot + particles * np.arange(runs))
    power, logs, step = 0.0, np.zeros(runs + 1), 0.5
    likelihoods = target.evaluate(points, tempered(power))[1]
    for _ in range(_MAX_POWERS):
        following = _next_power(power, likelihoods[:pilot], _SMC_ESS)
        for run, group in enumerate(groups):
            weights = (following - power) * likelihoods[group]
            logs[run] += logsumexp(weights) - np.log(len(group))
            if np.isfinite(weights).any():
                points[group] = points[group[_systematic_resample(softmax(weights), rng)]]
        power = following
        likelihoods, step = _move(target, tempered(power), points, pilot, step, rng)
        if power == 1.0:
            return Particles(points[pilot:].reshape(runs, particles, -1), logs[1:])
    return Particles(points[pilot:].reshape(runs, particles, -1), np.full(runs, np.nan))


def _systematic_resample(probabilities: NDArray, rng: np.random.Generator) -> NDArray:
    count = len(probabilities)
    marks = (rng.random() + np.arange(count)) / count
    return np.minimum(np.searchsorted(np.cumsum(probabilities), marks), count - 1)


class _State(NamedTuple):
    """Particles, and what `Target.evaluate` gives at each."""

    points: NDArray
    log_density: NDArray
    log_likelihood: NDArray
    gradient: NDArray


def _move(
    target: Target, weights: Weights, points: NDArray, pilot: int, step: float, rng: np.random.Generator
) -> tuple[NDArray, float]:
    """Move ``points`` in place, by independence Metropolis and Hamiltonian steps, until most have moved.

    Both kinds are tuned on the first ``pilot`` points. Returns the log-likelihoods and the next step size.
    """

    def at(positions: NDArray) -> _State:
        return _State(positions, *target.evaluate(positions, weights))

    state = at(points)
    mixture, factor = NormalMixture(points[:pilot], rng), Normal.from_moments(points[:pilot]).factor
    circular = circular_coordinates(target.layout)

    def accept(proposed: _State, log_hastings: NDArray) -> float:
        chosen = np.log(rng.random(len(points))) < proposed.log_density - state.log_density + log_hastings
        chosen &= (abs(proposed.points[:, circular]) <= np.pi).all(axis=1)  # particles keep to one turn
        for current, new in zip(state, proposed, strict=True):
            current[chosen] = new[chosen]
        return float(chosen[:pilot].mean())

    unmoved = 1.0
    for _ in range(5):
        for _ in range(2):
            jumps = mixture.draw(len(points), rng)
            unmoved *= 1 - accept(at(jumps), mixture.log_density(points) - mixture.log_density(jumps))
        if unmoved < _MAX_UNMOVED:
            break
        # Hamiltonian steps of varied length, in the scale of the pilot's covariance.
        sizes = step * np.exp(rng.uniform(-1, 0.3, (len(points), 1)))
        momentum = initial = rng.standard_normal(points.shape)
        proposed = state
        for _ in range(_LEAPFROG_STEPS):
            momentum = momentum + sizes / 2 * proposed.gradient @ factor
            proposed = at(proposed.points + sizes * momentum @ factor.T)
            momentum = momentum + sizes / 2 * proposed.gradient @ factor
        rate = accept(proposed, ((initial**2).sum(axis=1) - (momentum**2).sum(axis=1)) / 2)
        step *= float(np.exp(1.5 * (rate - _TARGET_ACCEPTANCE)))
        unmoved *= 1 - rate
        if unmoved < _MAX_UNMOVED:
            break
    return state.log_likelihood, step


def discrete_evidence(model: pm.Model, rng: np.random.Generator, runs: int = 8) -> Estimate:
    """PyMC's SMC with its symmetric Metropolis kernel, whose proposals stay valid when rounded."""
    if with_constants(model.basic_RVs) != model.basic_RVs:
        raise ModelError(
            "With discrete parameters the evidence cannot use pm.CAR or pm.ICAR. Write it as a "
            "pm.MvNormal, or sum the discrete parameters out."
        )
    if not is_normalised(model):
        raise ModelError(
            "With discrete parameters the evidence needs a prior that can be simulated: no prior Potential, no "
            "transform of your own, no CustomDist. Remove those, or sum the discrete parameters out."
        )
    # An initval would start every particle at the same place.
    initial = dict(model.rvs_to_initial_values)
    model.rvs_to_initial_values.update(dict.fromkeys(initial))
    try:
        with quiet_pymc(), warnings.catch_warnings(action="ignore"):
            trace = pm.sample_smc(
                1000,
                kernel=pm.smc.MH,
                model=model,
                chains=runs,
                cores=1,
                random_seed=int(rng.integers(2**31)),
                progressbar=False,
                compute_convergence_checks=False,
                return_inferencedata=False,
            )
    finally:
        model.rvs_to_initial_values.update(initial)
    return pool_runs(np.array([stages[-1] for stages in trace.report.log_marginal_likelihood], dtype=float))
