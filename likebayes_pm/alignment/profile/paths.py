"""A sequence's path through a profile as tokens, and the moves and emissions that it uses.

A token below `INSERT` is the code of a matched residue, and ``INSERT + code`` an inserted one.
"""

from numpy.typing import NDArray

from likebayes_pm.alignment.lattice.forward import DD, DM, II, IM, MD, MI, MM
from likebayes_pm.core.kernels import kernel

INSERT, DELETE = 32, 64
UNSEEN = 65
"""A position before the start or after the end of a fragment."""

_MATCHED, _INSERTED, _OUTSIDE = 0, 1, -1  # kinds of token: ``token // INSERT``, and that of `UNSEEN`
_MOVE = (MM, MI, MD, IM, II, -1, DM, -1, DD)  # by the kinds of state left and entered: match, insert, delete


@kernel
def count_path(tokens: NDArray, weight: float, match_counts: NDArray, move_counts: NDArray) -> bool:
    """Add a path to counts shaped like `Lattice.odds` and `Lattice.moves`; say whether it is a whole path.

    The path ends at the first token above `UNSEEN`.
    """
    node, last, previous = 0, len(move_counts) - 1, 0
    for token in tokens:
        if token > UNSEEN:
            break
        kind = _OUTSIDE if token == UNSEEN else token // INSERT
        if kind != _OUTSIDE and previous != _OUTSIDE:
            move = _MOVE[3 * previous + kind]
            if move < 0:
                return False
            move_counts[node, move] += weight
        if kind != _INSERTED:
            node += 1
        if node > last or (kind == _MATCHED and token >= len(match_counts)):
            return False
        if kind == _MATCHED:
            match_counts[token, node] += weight
        previous = kind
    if previous != _OUTSIDE:
        move_counts[node, _MOVE[3 * previous]] += weight
    return node == last
