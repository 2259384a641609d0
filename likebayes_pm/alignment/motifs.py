"""Position-specific scoring matrices: profiles without gaps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.alignment.columns import Columns, path_counts
from likebayes_pm.alignment.estimation import EmissionPrior, residue_counts
from likebayes_pm.alignment.profile import emission_table
from likebayes_pm.alignment.residues import DNA, check_kind, find_alphabet, iter_sequences
from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.kernels import kernel
from likebayes_pm.core.labels import by_label
from likebayes_pm.core.result import Result

_STEPS = 50_000  # between the worst window's score and the best's


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScoringMatrix(Result):
    r"""Independent residues at fixed positions: :math:`P(x) = \prod_n E_n(x_n)`."""

    alphabet: str
    emission: pd.DataFrame
    """The probability of each residue (column) at each position (row, from 1)."""
    background: pd.Series

    def __repr__(self) -> str:
        return f"Log-odds in bits\n{self.scores.to_string(max_rows=30, float_format='{:.2f}'.format)}"

    @property
    def scores(self) -> pd.DataFrame:
        """Log-odds against the background, in bits."""
        return np.log2(self.emission / self.background)

    def scan(self, sequences: Any, *, max_p: float = 1e-4, both_strands: bool = True) -> pd.DataFrame:
        """The windows of ``sequences`` with a p-value of at most ``max_p``, in order along each sequence.

        The columns are ``name``, ``sequence_from`` and ``sequence_to`` (from 1, both included), ``strand``,
        ``bits`` and ``p_value``: the chance that a window of background scores as well, from the exact
        distribution of finely rounded scores. A window with an ambiguous symbol is skipped.
        """
        if not 0 < max_p <= 1:
            raise InputError(f"max_p is {max_p!r}. Give a probability above 0.")
        alphabet, scores = find_alphabet(self.alphabet), self.scores.to_numpy()
        above_worst = scores - scores.min(axis=1, keepdims=True)
        steps = np.rint(above_worst * _STEPS / max(above_worst.max(axis=1).sum(), 1.0)).astype(np.int64)
        tail = _upper_tail(steps, self.background.to_numpy())
        least = np.count_nonzero(tail > max_p)
        rows: list[tuple] = []
        for name, sequence in iter_sequences(sequences):
            check_kind([sequence], alphabet)
            codes, found = alphabet.encode(sequence, name), []
            for strand in "+-" if both_strands and alphabet is DNA else "+":
                order = (
                    np.s_[:, :] if strand == "+" else np.s_[::-1, ::-1]
                )  # A, C, G, T backwards complements
                for start, total in _windows(codes, steps[order].copy(), least):
                    bits = scores[order][np.arange(len(scores)), codes[start : start + len(scores)]].sum()
                    found.append((name, start + 1, start + len(scores), strand, bits, tail[total]))
            rows += sorted(found)
        types = {
            "name": str,
            "sequence_from": int,
            "sequence_to": int,
            "strand": str,
            "bits": float,
            "p_value": float,
        }
        return pd.DataFrame(rows, columns=list(types)).astype(types)


def _upper_tail(steps: NDArray, background: NDArray) -> NDArray:
    """The probability that a random window's total is at least 0, 1, 2 and so on."""
    mass = np.ones(1)
    for row in steps:
        longer = np.zeros(len(mass) + row.max())
        for step, probability in zip(row, background, strict=True):
            longer[step : step + len(mass)] += probability * mass
        mass = longer
    return np.minimum(mass[::-1].cumsum()[::-1], 1.0)


@kernel
def _windows(codes: NDArray, steps: NDArray, least: int) -> list[tuple[int, int]]:
    """The start and total of each unambiguous window whose total is at least ``least``."""
    width, size = steps.shape
    found, run = [], 0
    for end in range(len(codes)):
        run = run + 1 if codes[end] < size else 0
        if run >= width:
            total, window = 0, codes[end + 1 - width : end + 1]
            for k in range(width):
                total += steps[k, window[k]]
            if total >= least:
                found.append((end + 1 - width, total))
    return found


def pssm(
    alignment: Any,
    *,
    weights: Any = "equal",
    pseudocounts: Any = None,
    background: Any = None,
    alphabet: str = "auto",
) -> ScoringMatrix:
    """The position-specific scoring matrix of aligned sites or motifs.

    Columns that are mostly gaps are left out. ``background`` gives residue frequencies, by label or in
    alphabetical order; the default is uniform for DNA, and Swiss-Prot's for proteins. The other arguments
    are as in `build_profile`.
    """
    columns = Columns.read(alignment, alphabet)
    letters, weights = columns.alphabet, columns.weights(weights)
    given = letters.background if background is None else background
    frequencies = as_numbers(by_label(given, [list(letters.residues)], "background"), "background")
    if (
        frequencies.shape != letters.background.shape
        or frequencies.min() <= 0
        or abs(frequencies.sum() - 1) > 1e-3
    ):
        raise InputError(f"background must be frequencies of {letters.residues} above 0 that sum to 1.")
    mask = columns.match_columns(None, weights)
    matched = Columns(columns.names, columns.codes[:, mask], letters)
    counts, _ = path_counts(matched.paths(mask[mask]), weights, int(mask.sum()), letters)
    emission = emission_table(
        EmissionPrior.read(pseudocounts, letters).posterior_mean(residue_counts(counts, letters)), letters
    )
    return ScoringMatrix(
        alphabet=letters.name,
        emission=emission,
        background=pd.Series(frequencies / frequencies.sum(), emission.columns),
    )
