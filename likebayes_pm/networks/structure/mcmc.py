"""Structure MCMC: sampling DAGs from their posterior, with adaptive parallel tempering."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.networks.structure.mcmc_kernels import STOP, SWEEPS, Candidates, sample_graphs

AGREEMENT = 0.05
"""Chains agree when no edge's probability differs between them by this much."""

_DOMINATED = 30.0  # log units
_HOTTEST_ROWS = 30  # in the hottest replica, the data weigh as much as this many rows
_START_SWEEPS = 20  # at that temperature, so that each chain starts from its own random graph
_TUNING_STAGES = (16, 16, 8, 4)  # each takes this fraction of the tuning sweeps, and a final one takes half
_MIN_REJECTION = 1e-3  # keeps the barrier increasing, for interpolation


def prune(masks: NDArray, scores: NDArray) -> tuple[NDArray, NDArray]:
    """Drop the parent sets that a subset of theirs beats by far, and put the best first.

    Any graph stays acyclic with the subset instead, so each has posterior probability below 1e-13.
    """
    best, sizes = scores.copy(), np.bitwise_count(masks)
    for size in range(1, int(sizes.max()) + 1):
        level = np.flatnonzero(sizes == size)
        remaining = masks[level]
        for _ in range(size):
            lowest = remaining & -remaining
            remaining, subsets = remaining ^ lowest, masks[level] ^ lowest
            places = np.searchsorted(masks, subsets)
            best[level] = np.maximum(best[level], np.where(masks[places] == subsets, best[places], -np.inf))
    kept = np.flatnonzero(scores > best - _DOMINATED)
    kept = kept[np.argsort(-scores[kept], kind="stable")]
    return masks[kept], scores[kept]


def as_candidates(sets: Sequence[tuple[NDArray, NDArray]]) -> Candidates:
    masks, scores = zip(*(prune(*own) for own in sets), strict=True)
    return Candidates(np.cumsum([0, *map(len, masks)]), np.concatenate(masks), np.concatenate(scores))


def _run_chain(
    candidates: Candidates, rows: float, draws: int, tune: int, rng: np.random.Generator, progress: NDArray
) -> Iterator[NDArray]:
    """One chain's parent masks, draw by node, ``draws`` at a time.

    Tuning spaces the inverse temperatures so that all neighbours swap equally often, and adds or removes
    replicas until about half the swaps succeed (Syed et al. 2022).
    """
    first, masks, _ = candidates
    lowest = min(0.5, _HOTTEST_ROWS / max(rows, 1))
    betas = np.geomspace(1, lowest, 2 + math.ceil(-2 * math.log(lowest)))
    fewest = [start + np.argmin(masks[start:end]) for start, end in itertools.pairwise(first)]
    chosen = np.array([fewest])
    sample_graphs(candidates, chosen, betas[-1:], _START_SWEEPS, rng, progress)
    chosen = chosen.repeat(len(betas), axis=0)
    for share in _TUNING_STAGES if tune else ():
        rejected = sample_graphs(candidates, chosen, betas, max(1, tune // share), rng, progress)[1]
        barrier = np.cumsum([0, *(rejected + _MIN_REJECTION)])
        places = np.interp(
            np.linspace(0, barrier[-1], 1 + math.ceil(2 * barrier[-1])), barrier, range(len(betas))
        )
        betas = np.exp(np.interp(places, range(len(betas)), np.log(betas)))
        chosen = chosen[places.round().astype(int)]
    sample_graphs(candidates, chosen, betas, tune // 2, rng, progress)
    while True:
        yield masks[sample_graphs(candidates, chosen, betas, draws, rng, progress)[0]]


def adjacency(masks: NDArray) -> NDArray:
    """Parent masks along the last axis as matrices, parent by child."""
    return np.stack([(masks >> parent & 1).astype(bool) for parent in range(masks.shape[-1])], axis=-2)


def sample_until_agreed(
    candidates: Candidates,
    rows: float,
    draws: int,
    tune: int,
    rngs: Sequence[np.random.Generator],
    rounds: int,
    workers: int,
    show: Callable[..., None],
) -> tuple[NDArray, float]:
    """Extend the chains until they agree on every edge, ``rounds`` times at most; also return how they differ.

    ``show`` takes the ``description``, ``total`` and ``completed`` of a progress bar.
    """
    counters = np.zeros((len(rngs), 8), np.int64)  # a cache line for each chain
    chains = [_run_chain(candidates, rows, draws, tune, *own) for own in zip(rngs, counters, strict=True)]
    blocks, shares, stage = [], [], "Sampling graphs"
    with ThreadPoolExecutor(workers) as pool:
        try:
            for number in range(rounds):
                counters[:, SWEEPS], total = 0, len(chains) * (draws + (0 if number else tune))
                running = [pool.submit(chain.__next__) for chain in chains]
                while wait(running, timeout=0.1).not_done:
                    show(description=stage, total=total, completed=min(int(counters[:, SWEEPS].sum()), total))
                blocks.append(np.stack([future.result() for future in running]))
                shares.append(adjacency(blocks[-1]).mean(axis=1))
                difference = float(np.ptp(np.mean(shares, axis=0), axis=0).max())
                if difference < AGREEMENT:
                    break
                stage = f"Chains differ by {difference:.2f}: round {number + 2} of at most {rounds}"
        finally:
            counters[:, STOP] = 1  # after Ctrl-C, the pool would wait for the round to end
    return np.concatenate(blocks, axis=1), difference
