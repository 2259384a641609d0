"""BLOSUM, PAM and other score matrices as the probabilities of residue pairs."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.alphabets import DNA, PROTEIN
from likebayes_pm.core.kernels import kernel

SCORE_MATRICES = {
    **dict.fromkeys(("BLOSUM45", "BLOSUM50", "BLOSUM62", "BLOSUM80", "BLOSUM90"), PROTEIN),
    **dict.fromkeys(("PAM30", "PAM70", "PAM250", "GONNET1992"), PROTEIN),
    **dict.fromkeys(("NUC.4.4", "HOXD70"), DNA),
}
"""The matrices that Biopython ships and that are log-odds scores, with their alphabets."""

_MAX_SCALINGS, _MARGIN_TOLERANCE = 2000, 1e-15


@cache
def matrix_probabilities(name: str) -> NDArray:
    r"""The joint distribution :math:`p_{ab} = r_a r_b q_a q_b e^{\lambda s_{ab}}` of a score matrix.

    :math:`q` is the alphabet's background, and the scale :math:`\lambda` makes the sum 1 when all
    :math:`r_a = 1`. Published scores are rounded and assume other backgrounds, so :math:`r` then brings
    both margins to exactly :math:`q`.
    """
    from Bio.Align import substitution_matrices

    alphabet = SCORE_MATRICES[name]
    table, q = substitution_matrices.load(name), alphabet.background
    scores = np.array([[table[a, b] for b in alphabet.residues] for a in alphabet.residues])
    scale = 20 / scores.max()
    for _ in range(100):  # Newton's method from above, on a convex function
        joint = np.outer(q, q) * np.exp(scale * scores)
        scale -= np.log(joint.sum()) * joint.sum() / (joint * scores).sum()
    joint = with_margins(joint, q)
    joint.flags.writeable = False
    return joint


@kernel
def with_margins(joint: NDArray, margin: NDArray) -> NDArray:
    """The symmetric distribution nearest to ``joint``, in relative entropy, that has this ``margin``.

    It is the compositional adjustment of Yu, Wootton and Altschul (2003), by iterative scaling.
    """
    size = len(margin)
    factors, scaled = np.ones(size), np.empty((size, size))
    for _ in range(_MAX_SCALINGS):
        worst = 0.0
        for a in range(size):
            total = 0.0
            for b in range(size):
                scaled[a, b] = factors[a] * joint[a, b] * factors[b]
                total += scaled[a, b]
            worst = max(worst, abs(total - margin[a]))
            factors[a] *= np.sqrt(margin[a] / total) if total > 0 else 0.0
        if worst < _MARGIN_TOLERANCE:
            break
    return (scaled + scaled.T) / 2
