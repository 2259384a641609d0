"""R-hat, effective sample sizes and Monte Carlo errors for many quantities at once.

These are the statistics of Vehtari et al. (2021) as ArviZ computes them, and tests hold them to its values.
ArviZ takes one quantity at a time, which is too slow for thousands. Arrays are (quantity, chain, draw), finite,
with at least four draws.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.special import ndtri

_BLOCK = 2**16  # draws at a time, which keeps the work in the processor's cache
_TAIL = 0.89  # the tail ESS is that of this quantile or of its opposite


def in_blocks(statistic: Callable[[NDArray], NDArray], draws: NDArray) -> NDArray:
    """``statistic`` of each quantity, a few at a time."""
    step = max(1, _BLOCK // (draws.shape[1] * draws.shape[2]))
    blocks = (np.ascontiguousarray(draws[i : i + step], float) for i in range(0, len(draws), step))
    with np.errstate(all="ignore"):
        return np.concatenate([statistic(block) for block in blocks])


def split_r_hat(draws: NDArray) -> NDArray:
    return _r_hat(_halves(draws))


def rank_r_hat(draws: NDArray, scores: NDArray | None = None) -> NDArray:
    """The larger of the R-hats for location and for spread. ``scores`` are those of the halves, if known."""
    halves = _halves(draws)
    bulk = _r_hat(_normal_scores(halves) if scores is None else scores)
    spread = _r_hat(_normal_scores(abs(halves - np.median(halves, axis=(1, 2), keepdims=True))))
    return np.where(spread > bulk, spread, bulk)


def mean_ess(draws: NDArray) -> NDArray:
    return _ess(_halves(draws))


def bulk_ess(draws: NDArray) -> NDArray:
    return _ess(_normal_scores(_halves(draws)))


def summary_statistics(draws: NDArray, prob: float) -> NDArray:
    """The nine columns of ArviZ's summary, with an equal-tailed interval."""
    pooled = draws.reshape(len(draws), -1)
    mean, sd = pooled.mean(axis=1), pooled.std(axis=1, ddof=1)
    lower, upper, *cuts = np.quantile(
        np.sort(pooled), [(1 - prob) / 2, (1 + prob) / 2, 1 - _TAIL, _TAIL], axis=1
    )
    tail = np.minimum(*(mean_ess(1.0 * (draws <= cut[:, None, None])) for cut in cuts))
    scores = _normal_scores(_halves(draws))
    r_hat = rank_r_hat(draws, scores) if draws.shape[1] > 1 else np.full(len(draws), np.nan)
    squares = (draws - mean[:, None, None]) ** 2
    variance = squares.mean(axis=(1, 2))
    sd_error = np.sqrt(((squares**2).mean(axis=(1, 2)) - variance**2) / mean_ess(squares) / variance / 4)
    mean_error = sd / np.sqrt(mean_ess(draws))
    return np.column_stack([mean, sd, lower, upper, _ess(scores), tail, r_hat, mean_error, sd_error])


def _halves(draws: NDArray) -> NDArray:
    half = draws.shape[2] // 2
    return np.concatenate([draws[:, :, :half], draws[:, :, -half:]], axis=1)


@lru_cache(maxsize=4)
def _score_table(count: int) -> NDArray:
    """The normal score of each rank from 1 to ``count``, in steps of a half."""
    return ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))


def _normal_scores(draws: NDArray) -> NDArray:
    """Equal draws share their mean rank."""
    pooled = draws.reshape(len(draws), -1)
    order = pooled.argsort()
    order += pooled.shape[1] * np.arange(len(pooled))[:, None]
    ranked = pooled.ravel()[order]
    new = np.ones(pooled.shape, dtype=bool)
    new[:, 1:] = ranked[:, 1:] != ranked[:, :-1]
    firsts = np.flatnonzero(new)
    runs = np.diff(firsts, append=new.size)
    scores = np.empty(pooled.size)
    scores[order.ravel()] = _score_table(pooled.shape[1])[2 * (firsts % pooled.shape[1]) + runs - 1].repeat(
        runs
    )
    return scores.reshape(draws.shape)


def _r_hat(draws: NDArray) -> NDArray:
    length = draws.shape[2]
    between, within = draws.mean(axis=2).var(axis=1, ddof=1), draws.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(between / within + (length - 1) / length)


def _ess(draws: NDArray) -> NDArray:
    """Autocorrelations are summed in pairs while those stay positive, and made to decrease (Geyer 1992)."""
    count, chains, length = draws.shape
    means, padded = draws.mean(axis=2, keepdims=True), fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(draws - means, padded)
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), padded)[:, :length] / length
    within = covariance[:, :1] * length / (length - 1)
    correlation = 1 - (within - covariance) / (covariance[:, :1] + means.var(axis=1, ddof=1))
    correlation[:, 0] = 1
    pairs = correlation[:, : 2 * max((length - 1) // 2, 1)].reshape(count, -1, 2).sum(axis=2)
    ended = ~(pairs > 0)
    ended[:, -1] = True
    rows, last = np.arange(count), ended.argmax(axis=1)
    kept = np.where(np.arange(pairs.shape[1]) < last[:, None], np.minimum.accumulate(pairs, axis=1), 0.0)
    following = correlation[rows, 2 * last]
    time = 2 * kept.sum(axis=1) - 1 + np.where((following > 0) | (pairs[rows, last] >= 0), following, 0.0)
    sizes = chains * length / np.maximum(time, 1 / np.log10(chains * length))
    return np.where(np.ptp(draws, axis=(1, 2)) < np.finfo(float).resolution, chains * length, sizes)
