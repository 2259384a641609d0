"""The transition probabilities of the pair HMM, and the lattice that they give two sequences.

With ``stop`` for Durbin et al.'s (1998, sections 4.1 and 4.2) τ, and one δ and ε for each class of gap:

- Global: the path starts as if after a match. Every step ends it with probability τ. Otherwise a match
  opens a gap of a given class in a given sequence with probability δ, and a gap extends with probability ε.
- Local: the path starts and ends with a match, and only a match can end it. Each sequence has a flank of
  unrelated residues on either side.
- Unrelated sequences, and flanks, stop with probability τ before each residue.

Weights here are odds against the unrelated model. Formulas take NumPy or PyTensor as ``xp``.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.lattice.forward import DM, IM, MM, Lattice
from likebayes_pm.core.kernels import kernel


def gap_classes(gap_open: Any, gap_extend: Any, long_share: Any, long_extend: Any, *, xp: Any = np) -> tuple:
    """δ and ε for each class of gap, from the public parameters. ``long_share`` is None for one class."""
    if long_share is None:
        return xp.stack([gap_open / 2]), xp.stack([gap_extend])
    return xp.stack([1 - long_share, long_share]) * gap_open / 2, xp.stack([gap_extend, long_extend])


def pair_transitions(opens: Any, extends: Any, stop: Any, local: bool, xp: Any = np) -> Any:
    """One column of `Lattice.moves`, from vectors over the classes of gap."""
    go_on = 1 - stop
    after_gap = 1 / go_on if local else 1.0
    close, extend = (1 - extends) / go_on * after_gap, extends * after_gap
    gaps = xp.stack([opens, opens, close, extend, close, extend], axis=1)
    return xp.concatenate([xp.stack([(1 - 2 * opens.sum()) / go_on]), gaps.ravel()])


def pair_odds(joint: Any, members: NDArray) -> Any:
    """(..., code, code) match odds from a (..., residue, residue) ``joint``, summed over ambiguities."""
    background = joint.sum(axis=-1) @ members.T + 1e-150  # a residue of frequency 0 gets odds 0, not 0 / 0
    return (members @ joint @ members.T) / (background[..., :, None] * background[..., None, :])


def log_unrelated(sequences: list[NDArray], background: NDArray, stop: float) -> float:
    """The log probability of independent sequences whose codes have the probabilities ``background``."""
    with np.errstate(divide="ignore"):
        logs = np.log(background * (1 - stop))
    return float(sum(logs[codes].sum() + np.log(stop) for codes in sequences))


@kernel
def pair_lattice(
    x: NDArray, y: NDArray, odds: NDArray, moves: NDArray, stop: float, local: bool, classes: tuple[int, ...]
) -> Lattice:
    """Unroll the pair HMM along ``y``."""
    m = len(y)
    column_odds, column_moves = np.zeros((len(odds), m + 1)), np.empty((m + 1, len(moves)))
    for code in range(len(odds)):
        for j in range(m):
            column_odds[code, j + 1] = odds[code, y[j]]
    for j in range(m + 1):
        for move in range(len(moves)):
            column_moves[j, move] = moves[move]
    for c in range(len(classes)):
        column_moves[m, MM] = column_moves[m, 6 * c + IM] = column_moves[m, 6 * c + DM] = 1 / stop
    width = m + 1 if local else 0
    enter, leave = np.full(width, (stop / (1 - stop)) ** 2), np.full(width, stop)
    return Lattice(x, column_odds, column_moves, enter, leave, classes)
