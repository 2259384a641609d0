"""Split-and-merge EM: merge two hidden states, and spend the freed one where the data fit worst.

Baum-Welch cannot move a state across the data. So a local maximum often has two states for one common regime
and none for a rare one, and only such a jump leaves it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.hmm.fitting.baum_welch import BaumWelch, Estimate, proportions
from likebayes_pm.markov.forward.hidden_chain import ExpectedCounts, count_moves

CHUNK = 500
"""The steps in each of the pieces that a long series is searched in."""

_COSTLY_MERGE = 1000.0  # log units
_RIVAL_MERGE = 100.0  # log units within which the second cheapest merge is tried too
_WORST_WINDOWS = 3
_MIN_SPREAD_WINDOW = 16  # steps in which a change of spread can show
_LASTING = 1.5  # variance of a window's sum, against that of independent steps
_PSEUDO_COUNT = 0.02  # added to each count of moves


class Merge(NamedTuple):
    log_likelihood: float
    freed: int
    kept: int
    estimate: Estimate


def needs_every_state(em: BaumWelch, estimate: Estimate, score: NDArray) -> bool:
    """Whether the cheapest merge loses far more than the worst-fitting window could gain from the freed state."""
    chain, seen = em.chain(estimate), em.steps.rows >= 0
    with np.errstate(all="ignore"):
        merges = _cheapest_merges(em, estimate)
    loss = chain.log_likelihood() - merges[0].log_likelihood if merges else np.inf
    if loss < _COSTLY_MERGE:
        return False
    worst = misfit_by_chunk(standardised(score, chain.smoothed().argmax(axis=1), seen) * seen).max()
    return bool(loss > 10 * worst**2 / 2)  # a window gains about half its squared z-score, and may recur


def misfit_by_chunk(residuals: NDArray) -> NDArray:
    """For each chunk, the largest z-score of the mean residual in any block of 5, 25, 125 or 500 steps."""
    sums = np.pad(residuals, (0, -len(residuals) % CHUNK))
    count, size, largest = len(sums) // CHUNK, 1, []
    for factor in (5, 5, 5, 4):
        sums, size = sums.reshape(-1, factor) @ np.ones(factor), size * factor
        largest.append(abs(sums).reshape(count, -1).max(axis=1) / np.sqrt(size))
    return np.max(largest, axis=0)


def split_merge_guesses(em: BaumWelch, estimate: Estimate, scores: list[NDArray]) -> list[Estimate]:
    """Guesses near ``estimate`` with one state moved. ``scores`` are from `Search._score`."""
    guesses, seen = [], em.steps.rows >= 0
    with np.errstate(all="ignore"):
        for _, freed, kept, merged in _cheapest_merges(em, estimate):
            chain = em.chain(merged)
            counts, path = chain.expected_counts(), chain.smoothed().argmax(axis=1)
            path[path == freed] = kept
            for score in scores:
                residuals = standardised(score, path, seen) * seen
                guesses += [
                    _with_new_state(em, merged, counts, np.where(chosen, freed, path), freed)
                    for chosen in (
                        *_worst_windows(residuals, em.emission.discrete),
                        *_halves(residuals, path),
                    )
                    if chosen.any()
                ]
    return guesses


def standardised(score: NDArray, path: NDArray, sample: NDArray) -> NDArray:
    """Each score in standard deviations from the mean of its state, as those are at the steps in ``sample``."""
    values, states, count = score[sample], path[sample], path.max() + 1
    sizes = np.bincount(states, minlength=count).clip(1)
    means = np.bincount(states, values, count) / sizes
    spread = np.sqrt(np.bincount(states, (values - means[states]) ** 2, count) / sizes)
    residuals = score - means.take(path)
    residuals /= np.where(spread > 0, spread, 1.0).take(path)
    return residuals


def moving_sum(values: NDArray, reach: int) -> NDArray:
    """The sum of each value and the ``reach`` values on either side of it."""
    sums = np.cumsum(np.pad(values, (reach + 1, reach)))
    return sums[2 * reach + 1 :] - sums[: len(values)]


def _cheapest_merges(em: BaumWelch, estimate: Estimate) -> list[Merge]:
    """Pool each state with the one whose emission fits its observations next best."""
    chain = em.chain(estimate)
    counts = chain.expected_counts()
    cross_fit = counts.emission.T @ chain.log_emission.clip(-1e100)
    np.fill_diagonal(cross_fit, -np.inf)
    occupancy, merges = counts.emission.sum(axis=0), []
    for pair in {frozenset(pair) for pair in enumerate(cross_fit.argmax(axis=1).tolist())}:
        freed, kept = sorted(pair, key=lambda state: occupancy[state])
        weights, [moves] = counts.emission.copy(), counts.transition.copy()
        weights[:, [freed, kept]] = weights[:, [freed, kept]].sum(axis=1, keepdims=True)
        moves[[freed, kept]] = moves[freed] + moves[kept]
        moves[:, kept] += moves[:, freed]
        moves[:, freed] = 0
        merged = _from_counts(em, estimate, weights, moves)
        merges.append(Merge(em.chain(merged).log_likelihood(), freed, kept, merged))
    merges = sorted((m for m in merges if np.isfinite(m.log_likelihood)), key=lambda m: -m.log_likelihood)
    return [merge for merge in merges[:2] if merge.log_likelihood > merges[0].log_likelihood - _RIVAL_MERGE]


def _windows(steps: int) -> Iterator[tuple[int, float]]:
    """Reaches for `moving_sum`, each about three times the last, and the sd of such a sum."""
    reach = 0
    while 2 * reach + 1 <= max(steps / 4, 1):
        yield reach, np.sqrt(2 * reach + 1)
        reach = 3 * reach + 1


def _worst_windows(residuals: NDArray, discrete: bool) -> Iterator[NDArray]:
    """Masks of the windows that stray furthest from their states: a few in level, and one in spread."""
    sizes = abs(residuals) - abs(residuals).mean()
    # A state fitted to one measurement would have no spread.
    level, spread = (residuals, 1 if discrete else 3, _WORST_WINDOWS), (sizes, _MIN_SPREAD_WINDOW, 1)
    for values, shortest, count in (level, spread):
        reaches = {r: sd for r, sd in _windows(len(values)) if 2 * r + 1 >= shortest}
        if not reaches:
            continue
        misfit = np.array([abs(moving_sum(values, reach)) / sd for reach, sd in reaches.items()])
        for _ in range(count):
            row, centre = np.unravel_index(misfit.argmax(), misfit.shape)
            reach, distance = list(reaches)[row], abs(np.arange(len(values)) - centre)
            yield distance <= reach
            for others, other_reach in zip(misfit, reaches, strict=True):
                others[distance <= reach + other_reach] = 0


def _halves(residuals: NDArray, path: NDArray) -> Iterator[NDArray]:
    """For each state, a mask of its upper half: in runs if its residuals last, or else step by step."""
    for state in np.unique(path):
        members = path == state
        smooth = [moving_sum(residuals[members], reach) / sd for reach, sd in _windows(members.sum() // 4)]
        variances = np.array([values.var() for values in smooth])
        # The shortest window that averages away most of the noise blurs the fewest runs.
        lasting = variances >= max(_LASTING, min(variances.max(), 10) / 2)
        members[members] = smooth[lasting.argmax()] > 0
        yield members


def _with_new_state(
    em: BaumWelch, merged: Estimate, counts: ExpectedCounts, path: NDArray, new: int
) -> Estimate:
    """Hand the steps at which ``path`` is ``new`` to that state. The others keep their expected counts."""
    rows, states = em.steps.rows + 1, em.emission.states
    everywhere = np.bincount(rows, minlength=len(counts.emission) + 1)[1:]
    taken = np.bincount(rows[path == new], minlength=len(counts.emission) + 1)[1:]
    weights = counts.emission * (1 - taken / everywhere.clip(1))[:, None]
    weights[:, new] = taken + 0.1 * proportions(everywhere)  # so that it rules no value out
    on_path = count_moves(path, states)
    [moves] = counts.transition
    moves = proportions(moves + _PSEUDO_COUNT) * (on_path.sum(axis=1) - on_path[:, new])[:, None]
    moves[new], moves[:, new] = on_path[new], on_path[:, new]
    return _from_counts(em, merged, weights, moves)


def _from_counts(em: BaumWelch, before: Estimate, weights: NDArray, moves: NDArray) -> Estimate:
    """The estimate from (row, state) ``weights``; a state without any stays as it was ``before``."""
    own = em.emission.estimate(em.steps.distinct, weights, em.fixed)
    own = {name: np.where(np.isnan(values), before[name], values) for name, values in own.items()}
    return em.guess(moves + _PSEUDO_COUNT, own)
