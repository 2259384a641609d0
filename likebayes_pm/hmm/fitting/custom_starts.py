"""Guesses for a user's own emission, which has no estimator, from draws of its priors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from scipy.ndimage import median_filter
from scipy.optimize import linear_sum_assignment
from scipy.stats import median_abs_deviation

from likebayes_pm.hmm.arrays import ModelArrays
from likebayes_pm.hmm.emissions.families import NegativeBinomialEmission, NormalEmission
from likebayes_pm.hmm.fitting.baum_welch import BaumWelch, Estimate, relabelled, shares
from likebayes_pm.hmm.fitting.search import Search

_PRIOR_DRAWS = 300


def custom_guesses(likelihood: ModelArrays, em: BaumWelch, rng: np.random.Generator) -> list[Estimate]:
    """Estimates for ``em``, the likeliest first.

    Whole draws seldom suit every state at once, and never a rare one. So a built-in emission finds
    the regimes, and in further guesses each state takes the draw that best suits one of them.
    """
    states = em.emission.states
    names = [name for name in em.emission.supports if name not in em.fixed]
    sticky = shares((0.2 / states + 0.8 * np.eye(states)) * em.mask)
    chain = {"initial": np.full((1, states), 1 / states), "transition": sticky[None]}
    if not names:
        return [chain | em.fixed]
    drawn = pm.draw(
        [likelihood.variables[n] for n in names], _PRIOR_DRAWS, random_seed=rng, mode="FAST_COMPILE"
    )
    draws = {
        n: v[:, 0] if n in likelihood.emission.by_sequence else v for n, v in zip(names, drawn, strict=True)
    }
    regimes = list(_regimes(em, rng)) if 1 < states < np.count_nonzero(em.steps.rows >= 0) else []
    guesses, heights = [], []
    suits = np.empty((len(regimes), _PRIOR_DRAWS, states, states))  # how well a draw's state suits a regime
    for draw in range(_PRIOR_DRAWS):
        guesses.append(chain | {name: values[draw] for name, values in draws.items()} | em.fixed)
        hidden = em.chain(guesses[-1])
        heights.append(hidden.log_likelihood())
        for suit, (_, weights) in zip(suits, regimes, strict=True):
            suit[draw] = (
                np.nan_to_num(hidden.log_emission.T, nan=-1e100, neginf=-1e100, posinf=-1e100) @ weights
            )
    for suit, (found, _) in zip(suits, regimes, strict=True):
        each, regime = linear_sum_assignment(suit.max(axis=0), maximize=True)
        best = suit.argmax(axis=0)[each, regime]
        moves = shares((relabelled(found, regime)["transition"] + 1e-6) * em.mask)
        own = {name: values[best, each] for name, values in draws.items()}
        guesses.append(chain | {"transition": moves} | own | em.fixed)
        heights.append(em.chain(guesses[-1]).log_likelihood())
    return [guesses[i] for i in np.argsort(-np.array(heights), kind="stable")]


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
        simple = replace(
            em, emission=emission, steps=steps, fixed=fixed, mask=np.ones_like(em.mask), stationary=False
        )
        search = Search(simple, rng)
        best = search.split_and_merged(search.maxima(min(6 * emission.states, 30), thorough=False))[0]
        if best.height > -np.inf:
            weights = np.zeros((len(em.steps.distinct), emission.states))
            np.add.at(weights, em.steps.rows[seen], simple.chain(best.estimate).smoothed()[seen])
            yield best.estimate, weights
