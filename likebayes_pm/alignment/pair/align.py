"""Two sequences aligned under a pair HMM, with the uncertainty of every column."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.alphabets import AlphabetName, find_alphabet
from likebayes_pm.alignment.lattice.decoding import check_lattice_size, decode, mea_alignment, unmatched
from likebayes_pm.alignment.lattice.forward import Lattice, forward
from likebayes_pm.alignment.lattice.traceback import trace_paths, viterbi_path
from likebayes_pm.alignment.pair.emissions import fixed_joint
from likebayes_pm.alignment.pair.transitions import (
    gap_classes,
    log_unrelated,
    pair_lattice,
    pair_odds,
    pair_transitions,
)
from likebayes_pm.alignment.sequences import two_sequences
from likebayes_pm.alignment.writing import confidence_marks, write_rows
from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import checked
from likebayes_pm.core.result import Result
from likebayes_pm.core.seeds import generator
from likebayes_pm.io.text import FilePath

_DEFAULT_GAPS = {"gap_open": 0.03, "gap_extend": 0.46, "long_gap_share": 0.27, "long_gap_extend": 0.92}
_MAX_SAMPLED_RESIDUES = 10**8
_BLOCK_WIDTH, _MAX_BLOCKS = 60, 20


class PairParameters(NamedTuple):
    """The probabilities of one pair HMM, as `PairHMM` takes them."""

    alphabet: str
    joint: NDArray
    opens: NDArray
    extends: NDArray
    mean_length: float
    mode: str

    def lattice(self, x: NDArray, y: NDArray) -> Lattice:
        stop, local = 1 / (1 + self.mean_length), self.mode == "local"
        odds = pair_odds(self.joint, find_alphabet(self.alphabet).members)
        moves = pair_transitions(self.opens, self.extends, stop, local)
        return pair_lattice(x, y, odds, moves, stop, local, tuple(range(len(self.opens))))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PairAlignment(Result):
    """An alignment of x and y, and what the pair HMM says of all their alignments. Logs are natural."""

    names: tuple[str, str]
    sequences: tuple[str, str]
    rows: tuple[str, str]
    """The two gapped strings. In a local alignment they hold the aligned parts only."""
    ranges: tuple[tuple[int, int], tuple[int, int]]
    """The first and last residue of x and of y in ``rows``, counted from 1."""
    confidence: NDArray
    """For each column, the posterior probability of its pair, or that its one residue has no partner."""
    match_probabilities: NDArray
    """(len(x), len(y)) float32: the posterior probability that two residues are aligned."""
    log_probability: float
    """The forward log probability of x and y, summed over all alignments."""
    log_odds: float
    """``log_probability`` less that of two unrelated sequences. For a global alignment these have independent
    residues but the same model of lengths, so that only the residues count."""
    method: str
    log_path_probability: float | None
    """For the Viterbi method, the log posterior probability of its path."""
    scheme: dict[str, Any]
    """The ``alphabet``, ``joint``, ``opens``, ``extends``, ``mean_length`` and ``mode`` of the `PairHMM`."""

    def __repr__(self) -> str:
        return self.text(_MAX_BLOCKS)

    def text(self, most_blocks: int | None = None) -> str:
        """The alignment in blocks of 60 columns, over confidences in tenths ('*' from 0.95)."""
        lines = [
            f"{self.scheme['mode'].capitalize()} alignment by {self.method}: log-odds {self.log_odds:.2f}, "
            f"mean confidence {self.confidence.mean():.2f}"
        ]
        marks, starts = confidence_marks(self.confidence), range(0, len(self.confidence), _BLOCK_WIDTH)
        width, places = max(map(len, self.names)), [first for first, _ in self.ranges]
        for start in starts[:most_blocks]:
            lines.append("")
            for k, (name, row) in enumerate(zip(self.names, self.rows, strict=True)):
                part = row[start : start + _BLOCK_WIDTH]
                lines.append(f"{name:{width}} {places[k]:6} {part}")
                places[k] += len(part) - part.count("-")
            lines.append(" " * (width + 8) + marks[start : start + _BLOCK_WIDTH])
        if len(starts[:most_blocks]) < len(starts):
            lines.append("\n... and more; .text() gives it all")
        return "\n".join(lines)

    def sample(self, count: int = 1, *, random_seed: Any = None) -> list[tuple[str, str]]:
        """The rows of ``count`` alignments drawn from their posterior."""
        whole_number(count, "count", maximum=_MAX_SAMPLED_RESIDUES // sum(map(len, self.sequences)))
        scheme = PairParameters(**self.scheme)
        codes = map(find_alphabet(scheme.alphabet).encode, self.sequences, self.names)
        _, paths = trace_paths(scheme.lattice(*codes), False, int(count), generator(random_seed))
        local, length = scheme.mode == "local", len(self.sequences[1])
        return [_rows(self.sequences, _columns(partners, length, local)) for partners in paths]

    @checked
    def write(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write aligned FASTA, or for a name ending in .sto, Stockholm with the confidences."""
        confidence = [np.where(np.array(list(row)) == "-", np.nan, self.confidence) for row in self.rows]
        write_rows(zip(self.names, self.rows, strict=True), confidence, path, overwrite)


def _columns(partners: NDArray, length: int, local: bool) -> NDArray:
    """(2, column): each column's residue of x and of y, or -1. Between matches, x's residues come first."""
    matched = np.flatnonzero(partners >= 0)
    paired = partners[matched]
    # The unmatched residues of y that stand before a residue of x: those before its latest match.
    skipped = np.zeros(len(partners), int)
    skipped[matched] = paired - np.arange(len(matched))
    x_columns = np.arange(len(partners)) + np.maximum.accumulate(skipped)
    columns = np.full((2, len(partners) + length - len(matched)), -1)
    columns[0, x_columns] = np.arange(len(partners))
    holds_y = columns[0] < 0
    holds_y[x_columns[matched]] = True
    columns[1, holds_y] = np.arange(length)
    return columns[:, x_columns[matched[0]] : x_columns[matched[-1]] + 1] if local else columns


def _rows(sequences: tuple[str, str], columns: NDArray) -> tuple[str, str]:
    x, y = (
        np.frombuffer(f"{sequence}-".encode(), np.uint8)[places].tobytes().decode()
        for sequence, places in zip(sequences, columns, strict=True)
    )
    return x, y


def _gap_probabilities(given: dict[str, float | None]) -> tuple[NDArray, NDArray]:
    values = dict(_DEFAULT_GAPS)
    if given["long_gap_extend"] is None and (given["gap_open"], given["gap_extend"]) != (None, None):
        values["long_gap_share"] = 0.0
    for name, value in given.items():
        if value is None:
            continue
        if isinstance(value, str) or np.ndim(value) or not 0 <= value <= 1:
            raise InputError(f"{name} is {value!r}. Give a probability from 0 to 1; it is not a penalty.")
        values[name] = float(value)
    share = values["long_gap_share"] or None
    return gap_classes(values["gap_open"], values["gap_extend"], share, values["long_gap_extend"])


@checked
def align_pair(
    x: Any,
    y: Any = None,
    *,
    mode: Literal["global", "local"] = "global",
    method: Literal["accuracy", "viterbi"] = "accuracy",
    substitution: Any = None,
    distance: float | None = None,
    kappa: float | None = None,
    exchange_rates: Any = None,
    frequencies: Any = None,
    gap_open: float | None = None,
    gap_extend: float | None = None,
    long_gap_share: float | None = None,
    long_gap_extend: float | None = None,
    alphabet: AlphabetName = "auto",
) -> PairAlignment:
    r"""Align two DNA or protein sequences under a pair HMM.

    Parameters
    ----------
    x, y
        Strings, Biopython sequences, or paths of FASTA files with one sequence each. Or leave out ``y`` and
        give a file or mapping that holds both. Gaps and letter case are ignored.
    mode
        "global" aligns the whole sequences; "local" aligns a part of each, between unrelated flanks.
    method
        "accuracy" is posterior decoding: the maximum expected accuracy (MEA) alignment, which has the most
        correct pairs on average. "viterbi" takes the most probable path.
    substitution
        A score matrix ("BLOSUM62", "PAM250") or a substitution model ("JC69", "HKY85", "LG"). The default
        is BLOSUM45 for proteins and HKY85 for DNA.
    distance, kappa, exchange_rates
        For a substitution model: substitutions a site (by default 0.3 for DNA and 1 for proteins), and its
        own parameters (by default kappa 2, and equal or built-in rates).
    frequencies
        Those of the residues, in related and unrelated sequences alike. A score matrix, and a DNA model
        that has frequencies, take the composition of x and y; "background" leaves a matrix unadjusted.
    gap_open, gap_extend
        The probability that a gap, in either sequence, follows a match, and that a gap goes on.
    long_gap_share, long_gap_extend
        The share of gaps in a second, longer class, and its probability of going on. With nothing given
        the four are 0.03, 0.46, 0.27 and 0.92. Giving only the first two turns the second class off.
    alphabet
        "dna", "protein", or "auto" to go by ``substitution`` or else by the letters.

    Returns
    -------
    PairAlignment
        The two gapped ``rows``, the ``confidence`` of each column, the ``match_probabilities`` of all residue
        pairs, and the ``log_odds`` that the sequences are related.

    Notes
    -----
    The models are those of Durbin et al. (1998, chapter 4). Time grows as ``len(x) * len(y)``, and so does
    memory, at 5 bytes a cell. The limit is 150 million cells.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> alignment = lb.align_pair("ACGTTAGCCATGGC", "ACGTTAGATGGC")
    >>> print(*alignment.rows, sep="\n")
    ACGTTAGCCATGGC
    ACGTTAG--ATGGC
    """
    names, sequences = two_sequences(x, y)
    gaps = dict(zip(_DEFAULT_GAPS, (gap_open, gap_extend, long_gap_share, long_gap_extend), strict=True))
    given = {
        "distance": distance,
        "kappa": kappa,
        "exchange_rates": exchange_rates,
        "frequencies": frequencies,
    }
    letters, joint = fixed_joint(substitution, alphabet, sequences, given)
    scheme = PairParameters(
        letters.name, joint, *_gap_probabilities(gaps), sum(map(len, sequences)) / 2, mode
    )
    return align_under(scheme, names, sequences, method)


def align_under(
    parameters: PairParameters, names: tuple[str, str], sequences: tuple[str, str], method: str
) -> PairAlignment:
    """`align_pair`, once its arguments have been read."""
    alphabet, local = find_alphabet(parameters.alphabet), parameters.mode == "local"
    what = f"{names[0]!r} and {names[1]!r}"
    check_lattice_size(len(sequences[0]), len(sequences[1]), what)
    codes = list(map(alphabet.encode, sequences, names))
    lattice = parameters.lattice(*codes)
    log_odds, probabilities = decode(lattice, what)
    if method == "viterbi":
        log_best, partners = viterbi_path(lattice)
    else:
        partners = mea_alignment(probabilities, local)
    i, j = columns = _columns(partners, len(codes[1]), local)
    alone = np.where(j < 0, unmatched(probabilities, 1)[i], unmatched(probabilities, 0)[j])
    x_range, y_range = ((int(k[k >= 0][0]) + 1, int(k.max()) + 1) for k in columns)
    background = parameters.joint.sum(axis=1)
    by_code = alphabet.members @ background
    unrelated = parameters._replace(joint=np.outer(background, background))
    owed_to_lengths = 0.0 if local else forward(unrelated.lattice(*codes), False, False).log_total
    return PairAlignment(
        names=names,
        sequences=sequences,
        rows=_rows(sequences, columns),
        ranges=(x_range, y_range),
        confidence=np.where((i < 0) | (j < 0), alone, probabilities[i, j]),
        match_probabilities=probabilities,
        log_probability=log_odds + log_unrelated(codes, by_code, 1 / (1 + parameters.mean_length)),
        log_odds=log_odds - owed_to_lengths,
        method=method,
        log_path_probability=log_best - log_odds if method == "viterbi" else None,
        scheme=parameters._asdict(),
    )
