"""Position-specific scoring matrices (PSSMs): profiles without gaps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.alignment.alphabets import DNA, Alphabet, AlphabetName, find_alphabet, refuse_dna_as_protein
from likebayes_pm.alignment.profile.columns import MultipleAlignment, path_counts
from likebayes_pm.alignment.profile.plan7 import emission_table
from likebayes_pm.alignment.profile.priors import EmissionPrior
from likebayes_pm.alignment.sequences import iter_sequences, rereadable
from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.kernels import kernel
from likebayes_pm.core.labels import by_label
from likebayes_pm.core.options import checked
from likebayes_pm.core.result import Result

_DNA_PSEUDOCOUNT = 0.5
_STEPS = 50_000  # scores are rounded to this many steps between the worst window's and the best's
_SUM_TOLERANCE = 1e-3


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScoringMatrix(Result):
    r"""Independent residues at fixed positions: :math:`P(x) = \prod_n E_n(x_n)`."""

    alphabet: str
    emission: pd.DataFrame
    """The probability of each residue (column) at each position (row, from 1)."""
    background: pd.Series
    fixed_background: bool = True
    """Whether p-values refer to ``background``, rather than to the composition of what is scanned."""

    def __repr__(self) -> str:
        return f"Log-odds in bits\n{self.scores.to_string(max_rows=30, float_format='{:.2f}'.format)}"

    @property
    def scores(self) -> pd.DataFrame:
        """Log-odds against the background, in bits."""
        return np.log2(self.emission / self.background)

    @checked
    def scan(self, sequences: Any, *, max_p: float = 1e-4, both_strands: bool = True) -> pd.DataFrame:
        """The windows of ``sequences`` with a p-value of at most ``max_p``, in order along each sequence.

        The columns are ``name``, ``sequence_from`` and ``sequence_to`` (from 1, both included), ``strand``,
        ``bits`` and ``p_value``: the chance that a random window scores as well, from the exact
        distribution of finely rounded scores. Unless `pssm` was given a ``background``, random windows have
        the composition of all the ``sequences``. A window with an ambiguous symbol is skipped.
        """
        if not 0 < max_p <= 1:
            raise InputError(f"max_p is {max_p!r}. Give a probability above 0.")
        alphabet, scores = find_alphabet(self.alphabet), self.scores.to_numpy()
        above_worst = scores - scores.min(axis=1, keepdims=True)
        steps = np.rint(above_worst * _STEPS / max(above_worst.max(axis=1).sum(), 1.0)).astype(np.int64)
        strands: dict[str, Any] = {"+": np.s_[:, :]}
        if both_strands and alphabet is DNA:
            strands["-"] = np.s_[::-1, ::-1]  # backwards, A, C, G and T are their complements
        rows: list[tuple] = []
        with rereadable(sequences) as source:
            null = self.background.to_numpy() if self.fixed_background else _composition(source, alphabet)
            tails = {strand: _upper_tail(steps[order], null) for strand, order in strands.items()}
            threshold = {strand: np.count_nonzero(tail > max_p) for strand, tail in tails.items()}
            for name, sequence in iter_sequences(source):
                refuse_dna_as_protein([sequence], alphabet)
                codes, found, width = alphabet.encode(sequence, name), [], len(scores)
                for strand, order in strands.items():
                    for start, total in _windows(codes, steps[order].copy(), threshold[strand]):
                        bits = scores[order][np.arange(width), codes[start : start + width]].sum()
                        found.append((name, start + 1, start + width, strand, bits, tails[strand][total]))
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


def _composition(sequences: Any, alphabet: Alphabet) -> NDArray:
    counts = np.zeros(len(alphabet.residues))
    for name, sequence in iter_sequences(sequences):
        counts += alphabet.counts(alphabet.encode(sequence, name))
    return alphabet.composition(counts)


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
def _windows(codes: NDArray, steps: NDArray, threshold: int) -> list[tuple[int, int]]:
    """The start and total of each unambiguous window whose total is at least ``threshold``."""
    width, size = steps.shape
    found, run = [], 0
    for end in range(len(codes)):
        run = run + 1 if codes[end] < size else 0
        if run >= width:
            total, window = 0, codes[end + 1 - width : end + 1]
            for k in range(width):
                total += steps[k, window[k]]
            if total >= threshold:
                found.append((end + 1 - width, total))
    return found


@checked
def pssm(
    alignment: Any,
    *,
    weights: Any = "equal",
    pseudocounts: Any = None,
    background: Any = None,
    alphabet: AlphabetName = "auto",
) -> ScoringMatrix:
    """The position-specific scoring matrix of aligned sites or motifs.

    Columns that are mostly gaps are left out.

    Parameters
    ----------
    alignment, weights, alphabet
        As for `build_profile`.
    pseudocounts
        As for `build_profile`; for DNA the default is 0.5.
    background
        Residue frequencies, by label or in alphabetical order. Without them, scores are against uniform DNA or
        Swiss-Prot's proteins, and p-values against the composition of what is scanned.

    Returns
    -------
    ScoringMatrix
        Its method ``scan`` finds the motif in longer sequences.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> box = lb.pssm(["TATAAT", "TATGAT", "TACAAT", "TATACT", "GATAAT"])
    >>> box.scan({"promoter": "GCGCTTGACAGCTAGCTCAGTCCTAGGTATAATGCTAGC"}, max_p=0.001).round(4)
           name  sequence_from  sequence_to strand    bits  p_value
    0  promoter             28           33      +  8.7544   0.0002
    """
    columns = MultipleAlignment.read(alignment, alphabet)
    letters, weights = columns.alphabet, columns.weights(weights)
    given = letters.background if background is None else background
    frequencies = as_numbers(by_label(given, [list(letters.residues)], "background"), "background")
    if (
        frequencies.shape != letters.background.shape
        or frequencies.min() <= 0
        or abs(frequencies.sum() - 1) > _SUM_TOLERANCE
    ):
        raise InputError(f"background must be frequencies of {letters.residues} above 0 that sum to 1.")
    if pseudocounts is None and letters is DNA:
        pseudocounts = _DNA_PSEUDOCOUNT
    mask = columns.match_columns(None, weights)
    matched = MultipleAlignment(columns.names, columns.codes[:, mask], letters)
    counts = path_counts(matched.paths(mask[mask]), weights, int(mask.sum()), letters)
    prior = EmissionPrior.read(pseudocounts, letters)
    emission = emission_table(prior.posterior_mean(counts.residues(letters)), letters)
    return ScoringMatrix(
        alphabet=letters.name,
        emission=emission,
        background=pd.Series(frequencies / frequencies.sum(), emission.columns),
        fixed_background=background is not None,
    )
