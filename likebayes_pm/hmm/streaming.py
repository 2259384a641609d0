"""Exact posterior decoding of a sequence too long to hold a table for, a block at a time."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.markov.decoding import HiddenChain
from likebayes_pm.markov.forward_logspace import GRADIENT

BLOCK = 2**18


def smooth_in_blocks(
    initial: NDArray,
    transition: NDArray,
    log_emission: NDArray,
    rows: Callable[[int, int], NDArray],
    steps: int,
    advance: Callable[[float], None] = lambda steps: None,
    block: int = BLOCK,
) -> Iterator[tuple[int, NDArray]]:
    """Yield each block's first step and its state probabilities given the whole sequence.

    A pass from the right keeps, for each block, the probability of everything from its first step on, given
    the state there. The block before sees that vector as the emission of one extra step. Every entry of
    ``transition`` must be positive, so that these vectors cannot underflow.

    ``rows(start, stop)`` gives the emission rows of those steps. ``advance`` is told the work as it is done,
    which adds up to ``steps``.
    """
    starts, states = range(0, steps, block), len(initial)
    futures = np.ones((len(starts) + 1, states))

    def chain(number: int, first: NDArray) -> HiddenChain:
        shown = np.append(
            rows(starts[number], min(starts[number] + block, steps)), np.int32(len(log_emission))
        )
        with np.errstate(divide="ignore"):
            return HiddenChain(
                first, transition, np.vstack([log_emission, np.log(futures[number + 1])]), shown
            )

    for number in reversed(range(1, len(starts))):
        # The likelihood is linear in the initial distribution, so its gradient is the vector wanted.
        futures[number] = chain(number, np.full(states, 1 / states)).solve(GRADIENT)[1][0]
        advance(0.4 * min(block, steps - starts[number]))
    for number, start in enumerate(starts):
        table = chain(number, initial).smoothed()
        initial = np.divide(
            table[-1], futures[number + 1], out=np.zeros(states), where=futures[number + 1] > 0
        )
        initial /= initial.sum()
        advance((0.6 if number else 1.0) * (len(table) - 1))
        yield start, table[:-1]
