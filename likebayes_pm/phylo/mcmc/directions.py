"""The directions along which a chain steps through its continuous values and its log tree length.

A step costs a pruning of each part that it changes. So the values are put in *blocks* by the parts that they
enter, and only the *shared* block, which has those that enter every part, moves values beyond its own.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.phylo.mcmc.posterior import TreePosterior
from likebayes_pm.phylo.mcmc.target import evaluate_graph

_MIN_DRAWS_PER_DIRECTION = 5
_DRAWS_PER_EFFECTIVE = 2
_NUDGE = 1e-3


class Directions:
    """Rows over the values and then the log tree length, block after block."""

    def __init__(self, posterior: TreePosterior) -> None:
        size = len(posterior.start)
        blocks: dict[bytes, list[int]] = {b"": [size] if posterior.moves_lengths else []}
        for place, parts in _parts_entered(posterior).items():
            blocks.setdefault(b"" if parts.all() else parts.tobytes(), []).append(place)
        self.blocks = [np.array(block, int) for block in blocks.values()]
        # A step for a simplex changes one of its logs, and the coordinates are those logs less their mean.
        unit, last_entries = np.eye(size + 1), {}
        for places in posterior.simplexes:
            unit[np.ix_(places, places)] -= 1 / (len(places) + 1)
            if len(places) > 1:
                last_entries[places[0]] = -unit[places].sum(axis=0)
        rows = [
            [*unit[block], *(last_entries[i] for i in block if i in last_entries)] for block in self.blocks
        ]
        self.first = np.array([row for own in rows for row in own]).reshape(-1, size + 1)
        """The directions before any is learned."""
        self.starts = np.cumsum([0, *map(len, rows)])

    def learn(self, draws: NDArray, directions: NDArray, axes: NDArray) -> NDArray:
        """Turn a `Ladder`'s ``directions`` and ``axes`` to the principal axes of each block; say which turned.

        Rates, shapes and the tree length are correlated. With draws enough, the other blocks follow the shared
        one by regression, and take the axes of what that leaves.
        """
        shared, *others = self.blocks
        draws, learned = draws - draws.mean(axis=0), np.zeros(len(directions), bool)
        unit = np.eye(draws.shape[1])
        slopes, room = unit[shared], len(draws) // _MIN_DRAWS_PER_DIRECTION
        for block in others:
            if len(shared) and len(shared) + len(block) <= room:
                slopes[:, block] = _shrunken_slopes(draws[:, shared], draws[:, block])
                draws[:, block] -= draws[:, shared] @ slopes[:, block]
        for block, start, stop in zip(self.blocks, self.starts, self.starts[1:], strict=False):
            if not 0 < len(block) <= room:
                continue
            principal = np.linalg.eigh(draws[:, block].T @ draws[:, block])[1].T
            rows = principal[
                np.minimum(np.arange(stop - start), len(block) - 1)
            ]  # spare ones repeat the widest
            directions[start:stop] = rows @ (slopes if block is shared else unit[block])
            axes[start:stop], learned[start:stop] = rows @ unit[block], True
            if block is not shared:
                axes[start:stop, shared] = -rows @ slopes[:, block].T
        return learned


def _shrunken_slopes(inputs: NDArray, outputs: NDArray) -> NDArray:
    """Least-squares slopes, less the share of each output's fit that chance would give (James and Stein 1961)."""
    slopes = np.linalg.lstsq(inputs, outputs)[0]
    explained = ((inputs @ slopes) ** 2).sum(axis=0)
    by_chance = (outputs**2).mean(axis=0) * inputs.shape[1] * _DRAWS_PER_EFFECTIVE
    return slopes * (1 - by_chance / np.maximum(explained, by_chance + 1e-300))


def _parts_entered(posterior: TreePosterior) -> dict[int, NDArray]:
    """For each continuous value, the parts that change with it at the start. A mistake here costs only time."""
    target = posterior.target()
    lengths = posterior.typical_lengths() if posterior.moves_lengths else np.empty(0)

    def sources(values: NDArray) -> NDArray:
        target.point[:] = np.concatenate([lengths, values])
        evaluate_graph(target)
        return target.outputs[target.sources]

    base, found = sources(posterior.start), {}
    for place in np.flatnonzero(posterior.continuous).tolist():
        nudged = posterior.start.copy()
        nudged[place] += _NUDGE
        found[place] = np.logical_or.reduceat(sources(nudged) != base, target.starts[:-1])
    return found
