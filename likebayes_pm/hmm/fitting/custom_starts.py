"""Guesses for a user's own emission, which has no estimator, from draws of its priors."""

from collections.abc import Iterator

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from scipy.ndimage import median_filter
from scipy.optimize import linear_sum_assignment
from scipy.stats import median_abs_deviation

from likebayes_pm.hmm.arrays import ModelArrays
from likebayes_pm.hmm.emissions.families import NegativeBinomialEmission, NormalEmission
from likebayes_pm.hmm.fitting.baum_welch import BaumWelch, Estimate, relabelled
from likebayes_pm.hmm.fitting.search import Search, default_guesses

_PRIOR_DRAWS = 300

_IMPOSSIBLE = -1e100  # a finite stand-in for the log of 0


def custom_guesses(arrays: ModelArrays, em: BaumWelch, rng: np.random.Generator) -> list[Estimate]:
    """Estimates for ``em``, the likeliest first.

    Whole draws seldom suit every state at once, and never a rare one. So a built-in emission finds
    the regimes, and in further guesses each state takes the draw that best suits one of them.
    """
    states = em.emission.states
    names = [name for name in em.emission.supports if name not in em.fixed]
    sticky = 0.2 / states + 0.8 * np.eye(states)
    if not names:
        return [em.guess(sticky, {})]
    drawn = pm.draw([arrays.variables[n] for n in names], _PRIOR_DRAWS, random_seed=rng, mode="FAST_COMPILE")
    draws = {n: v[:, 0] if n in arrays.emission.by_sequence else v for n, v in zip(names, drawn, strict=True)}
    regimes = list(_regimes(em, rng)) if 1 < states < np.count_nonzero(em.steps.rows >= 0) else []
    guesses, log_likelihoods = [], []
    fits = np.empty((len(regimes), _PRIOR_DRAWS, states, states))  # how well a draw's state fits a regime
    for draw in range(_PRIOR_DRAWS):
        guesses.append(em.guess(sticky, {name: values[draw] for name, values in draws.items()}))
        chain = em.chain(guesses[-1])
        log_likelihoods.append(chain.log_likelihood())
        logs = np.nan_to_num(chain.log_emission.T, nan=_IMPOSSIBLE, neginf=_IMPOSSIBLE, posinf=_IMPOSSIBLE)
        for fit, (_, weights) in zip(fits, regimes, strict=True):
            fit[draw] = logs @ weights
    for fit, (found, _) in zip(fits, regimes, strict=True):
        each, regime = linear_sum_assignment(fit.max(axis=0), maximize=True)
        best = fit.argmax(axis=0)[each, regime]
        [moves] = relabelled(found, regime)["transition"] + 1e-6
        guesses.append(em.guess(moves, {name: values[best, each] for name, values in draws.items()}))
        log_likelihoods.append(em.chain(guesses[-1]).log_likelihood())
    return [guesses[i] for i in np.argsort(-np.array(log_likelihoods), kind="stable")]


def _regimes(em: BaumWelch, rng: np.random.Generator) -> Iterator[tuple[Estimate, NDArray]]:
    """Fits of a built-in emission to the same values, each with its (row, state) weights for ``em``."""
    family = NegativeBinomialEmission if em.emission.discrete else NormalEmission
    emission = family(em.emission.states, em.emission.columns)
    values, seen = em.steps.value, em.steps.rows >= 0
    smoothed = values.copy()  # without the lone outliers for which heavy tails are often chosen
    smoothed[seen] = median_filter(values[seen], 3, axes=0)
    # Smoothing makes neighbours alike. With the raw noise as every state's sd, no state is spent on that.
    noise = median_abs_deviation(np.diff(values[seen], axis=0), scale="normal") / np.sqrt(2)
    shared = {} if emission.discrete or not np.all(noise > 0) else {"sd": np.array([noise] * emission.states)}
    for series, fixed in ((values, {}), (smoothed, shared)):
        steps = emission.prepare(series, em.steps.moves.clip(-1), {})
        simple = BaumWelch(emission, steps, fixed, np.ones_like(em.mask))
        search = Search(simple, rng)
        best = search.split_and_merge(search.maxima(default_guesses(emission.states), thorough=False))[0]
        if best.log_likelihood > -np.inf:
            weights = np.zeros((len(em.steps.distinct), emission.states))
            np.add.at(weights, em.steps.rows[seen], simple.chain(best.estimate).smoothed()[seen])
            yield best.estimate, weights
