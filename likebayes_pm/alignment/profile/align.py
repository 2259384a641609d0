"""Many sequences aligned to one profile by posterior decoding, as ``hmmalign`` does."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.alphabets import find_alphabet, refuse_dna_as_protein
from likebayes_pm.alignment.lattice.decoding import MatchPosterior, decode, mea_alignment, unmatched
from likebayes_pm.alignment.lattice.forward import Lattice
from likebayes_pm.alignment.profile.plan7 import Profile, as_profile, global_lattices
from likebayes_pm.alignment.sequences import as_sequences
from likebayes_pm.alignment.writing import write_rows
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import checked
from likebayes_pm.core.result import Result
from likebayes_pm.io.text import FilePath

MAX_SYMBOLS = 2 * 10**8


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ProfileAlignment(Result):
    """A multiple alignment. Matches are upper case and deletions '-'; insertions are lower case, beside '.'.

    Inserted residues are not aligned with each other.
    """

    rows: dict[str, str]
    match_columns: NDArray
    """A boolean for each column: whether it is a position of the profile."""
    confidence: NDArray
    """(sequence, column): the posterior probability that a residue is at that position, or at none if it is
    inserted. NaN at gaps."""

    def __repr__(self) -> str:
        return (
            f"{len(self.rows)} sequences aligned to {self.match_columns.sum()} positions in "
            f"{len(self.match_columns)} columns, mean confidence {np.nanmean(self.confidence):.2f}"
        )

    @property
    def match_rows(self) -> dict[str, str]:
        """The rows without insertions, as a phylogeny needs them."""
        return {name: "".join(np.array(list(row))[self.match_columns]) for name, row in self.rows.items()}

    @checked
    def write(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write aligned FASTA, or for a name ending in .sto, Stockholm with the confidences."""
        write_rows(self.rows.items(), self.confidence, path, overwrite, self.match_columns)


@checked
def align_to_profile(
    profile: Profile | Any, sequences: Any, *, mode: Literal["local", "global"] = "local", trim: bool = False
) -> ProfileAlignment:
    """Align each sequence to a profile, with the greatest expected accuracy.

    Parameters
    ----------
    profile
        A `Profile`, or the path of a HMMER3 file.
    sequences
        The path of a FASTA file, a mapping from names to sequences, or a list. Gaps are ignored.
    mode
        "local" aligns one domain, which may be a part of the sequence and of the profile. "global" runs the
        whole sequence through the whole profile.
    trim
        Leave out the residues before the first match and after the last.

    Returns
    -------
    ProfileAlignment
        The sequences as one multiple alignment.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> profile = lb.build_profile(["MKVLAWGHD", "MKILAWGHE", "MRVLSWGHD"])
    >>> lb.align_to_profile(profile, {"whole": "MKVLSWGHE", "short": "MKVLWGHD"}, mode="global").rows
    {'whole': 'MKVLSWGHE', 'short': 'MKVL-WGHD'}
    """
    local = mode == "local"
    profile, sequences = as_profile(profile), as_sequences(sequences)
    alphabet = find_alphabet(profile.alphabet)
    refuse_dna_as_protein(list(sequences.values()), alphabet)
    targets = [alphabet.encode(sequence, name) for name, sequence in sequences.items()]
    if local:
        decoded = (
            profile.local.decode(codes, _what(name)) for name, codes in zip(sequences, targets, strict=True)
        )
        return _mea_alignments(sequences, decoded, len(profile), local=True, trim=trim)
    lattices = global_lattices(profile.emission.to_numpy(), profile.transition.to_numpy(), alphabet, targets)
    return align_lattices(sequences, lattices, len(profile), trim)


def align_lattices(
    sequences: Mapping[str, str], lattices: Iterable[Lattice], size: int, trim: bool = False
) -> ProfileAlignment:
    """Decode each sequence on its global lattice of ``size`` positions, and lay the results out together."""
    decoded = map(decode, lattices, map(_what, sequences))
    return _mea_alignments(sequences, decoded, size, local=False, trim=trim)


def _what(name: str) -> str:
    return f"{name!r} to the profile"


def _mea_alignments(
    sequences: Mapping[str, str], decoded: Iterable[MatchPosterior], size: int, local: bool, trim: bool
) -> ProfileAlignment:
    pieces = []
    for sequence, (_, probabilities) in zip(sequences.values(), decoded, strict=True):
        partners = mea_alignment(probabilities, local)
        confidence, matched = unmatched(probabilities, 1), np.flatnonzero(partners >= 0)
        confidence[matched] = probabilities[matched, partners[matched]]
        kept = slice(matched[0], matched[-1] + 1) if trim and len(matched) else slice(None)
        pieces.append((sequence[kept], partners[kept], confidence[kept]))
    return _lay_out(list(sequences), pieces, size)


def _nodes(partners: NDArray, size: int) -> NDArray:
    """The node of each residue: its match's, or the one before an insertion; the last for a right flank."""
    nodes = np.maximum.accumulate(partners + 1)
    nodes[(nodes == nodes[-1]) & (partners < 0)] = size
    return nodes


def _lay_out(names: list[str], pieces: Sequence[tuple[str, NDArray, NDArray]], size: int) -> ProfileAlignment:
    nodes = [_nodes(partners, size) for _, partners, _ in pieces]
    widths = np.zeros(size + 1, int)
    for node, (_, partners, _) in zip(nodes, pieces, strict=True):
        widths = np.maximum(widths, np.bincount(node[partners < 0], minlength=size + 1))
    insert_starts = np.r_[0, np.cumsum(widths + 1)[:-1]]
    mask = np.zeros(size + widths.sum(), bool)
    mask[insert_starts[1:] - 1] = True
    if len(names) * len(mask) > MAX_SYMBOLS:
        raise InputError(
            f"The alignment would have {len(names):,} rows of {len(mask):,} columns; the limit is "
            f"{MAX_SYMBOLS:,} symbols. Use trim=True, or align fewer sequences at a time."
        )
    rows, confidences = {}, np.full((len(names), len(mask)), np.nan, np.float32)
    for name, node, (sequence, partners, confidence), target in zip(
        names, nodes, pieces, confidences, strict=True
    ):
        columns, inserted = insert_starts[node] - 1, partners < 0
        runs = node[inserted]
        offsets = np.arange(len(runs)) - np.searchsorted(runs, runs)
        offsets[runs == 0] += widths[0] - np.count_nonzero(runs == 0)  # a left flank ends at the first match
        columns[inserted] = insert_starts[runs] + offsets
        upper = np.frombuffer(sequence.upper().encode(), np.uint8)
        lower = np.frombuffer(sequence.lower().encode(), np.uint8)
        row = np.where(mask, ord("-"), ord(".")).astype(np.uint8)
        row[columns], target[columns] = np.where(inserted, lower, upper), confidence
        rows[name] = row.tobytes().decode()
    return ProfileAlignment(rows=rows, match_columns=mask, confidence=confidences)
