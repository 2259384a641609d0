"""Dirichlet priors on a profile's emissions and transitions, and its posterior means given counts."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, softmax

from likebayes_pm.alignment.alphabets import PROTEIN, Alphabet
from likebayes_pm.alignment.lattice.forward import DD, DM, II, IM, MD, MI, MM
from likebayes_pm.alignment.score_matrices import matrix_probabilities
from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.labels import by_label

# Kinds of column, such as polar, aliphatic, aromatic and conserved (the method of Sjölander et al. 1996).
# They maximise the Dirichlet-multinomial likelihood of the 5,507 match columns of 41 BAliBASE 3 families
# (Thompson et al. 2005), with position-based sequence weights. A row has the weight, the total
# concentration, and the mean in thousandths.
_COLUMN_KINDS = """
#               A  C   D   E   F   G  H   I   K   L  M   N   P  Q   R   S   T   V  W   Y
0.171  27.5    82  4  62 142  14  26 25  25 142  40 13  48  34 74  89  62  59  37  5  16
0.162   7.69   73  5 157 138   6  66 34   9  75  18  9 100  33 57  32  91  65  18  1  11
0.143  12.4    82 13  28  34  47  37 29  80  54 113 33  40  23 38  39  65  80 100 15  49
0.107   0.142  15 63  98  55  37 123 79  13  26  34 15  93  64 40  63  47  36  16 41  43
0.097   5.96   55 14   8  15  34   7  8 285   9 155 28   6   9 10  10   9  29 297  2  11
0.075   5.1    28  6   1   2  83   3  1 160  10 445 84   9  12  4   4   9  12  97  7  24
0.064   2.41  116  4  44  58   8  45  1  20  70  18  3  32 187 33  46 161 124  23  4   4
0.054   2.88   27 12   6   9 268   6 46  22   9  61 10  22   7 11  15  26  19  34 85 306
0.046   5.12   37  1  16  26   8  25 25  11 327  53 19  44   5 79 225  38  22  29  3   8
0.045   4.15  390 33   6   7  12 121  2  34   6  54 29  13   3 15   1 134  69  69  1   3
0.035  20.2    27  2  45  33   8 626 16   3  41  11  5  51  17 21  22  46  10   8  1   8
"""
_BLOSUM_WEIGHT, _BLOSUM_CONCENTRATION = 0.5, 6.0
_DNA_WEIGHTS, _DNA_CONCENTRATIONS = (0.7, 0.3), (0.1, 1.0)  # of conserved and of variable columns
_MOVE_PRIOR = np.array([0.8, 0.03, 0.025, 0.12, 0.18, 0.7, 0.8])  # MM, MI, MD, IM, II, DM, DD


@cache
def _protein_mixture() -> tuple[NDArray, NDArray]:
    """The weights and the (component, residue) concentrations of the default Dirichlet mixture for proteins.

    Two thirds of the weight are on the kinds of column. The rest give each residue a component centred on
    what replaces it under BLOSUM80.
    """
    kinds = np.loadtxt(_COLUMN_KINDS.splitlines())
    replacements = matrix_probabilities("BLOSUM80") / PROTEIN.background[:, None]
    weights = np.r_[kinds[:, 0], _BLOSUM_WEIGHT * PROTEIN.background]
    concentrations = [kinds[:, 1:2] * kinds[:, 2:] / 1000, _BLOSUM_CONCENTRATION * replacements]
    return weights / weights.sum(), np.vstack(concentrations)


@dataclass(frozen=True, eq=False)
class EmissionPrior:
    """A mixture of Dirichlet distributions over one position's residue probabilities."""

    weights: NDArray
    concentrations: NDArray
    """(component, residue)."""

    @classmethod
    def read(cls, given: Any, alphabet: Alphabet) -> "EmissionPrior":
        size = len(alphabet.residues)
        if given is None and alphabet is PROTEIN:
            return cls(*_protein_mixture())
        if given is None:
            return cls(np.array(_DNA_WEIGHTS), np.outer(_DNA_CONCENTRATIONS, np.ones(size)))
        counts = as_numbers(by_label(given, [list(alphabet.residues)], "pseudocounts"), "pseudocounts")
        if counts.shape not in ((), (size,)) or (counts <= 0).any():
            raise InputError(
                f"pseudocounts is {given!r}. Give a number above 0, or one for each of {alphabet.residues}."
            )
        return cls(np.ones(1), np.broadcast_to(counts, (1, size)))

    def posterior_mean(self, counts: NDArray) -> NDArray:
        """The mean (position, residue) probabilities given counts of that shape."""
        prior, seen = self.concentrations.T, np.nonzero(counts)
        gains = np.zeros((*counts.shape, len(self.weights)))
        gains[seen] = gammaln(counts[seen][:, None] + prior[seen[1]]) - gammaln(prior)[seen[1]]
        totals = counts.sum(axis=1, keepdims=True) + prior.sum(axis=0)
        log_evidence = gains.sum(axis=1) - gammaln(totals) + gammaln(prior.sum(axis=0))
        shares = softmax(log_evidence + np.log(self.weights), axis=1) / totals
        return counts * shares.sum(axis=1, keepdims=True) + shares @ self.concentrations


def mean_transitions(counts: NDArray) -> NDArray:
    """The posterior mean of each node's moves. There is no delete state at node 0 or after the last."""
    moves = counts + _MOVE_PRIOR
    moves[-1, [MD, DD]] = moves[0, DD] = 0.0
    for group in ([MM, MI, MD], [IM, II], [DM, DD]):
        moves[:, group] /= moves[:, group].sum(axis=1, keepdims=True)
    return moves
