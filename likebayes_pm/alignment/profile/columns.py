"""From a multiple alignment to sequence weights, match columns and state paths."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.alphabets import PAD, PROTEIN, Alphabet, find_alphabet
from likebayes_pm.alignment.profile.paths import DELETE, INSERT, UNSEEN, count_path
from likebayes_pm.alignment.profile.plan7 import TRANSITIONS, check_positions
from likebayes_pm.alignment.sequences import rereadable
from likebayes_pm.core.checks import as_numbers, refuse_entries
from likebayes_pm.core.errors import InputError, choose
from likebayes_pm.core.labels import by_label
from likebayes_pm.io.sequences.alignment_files import as_alignment

_WITHIN_CORE = 0.75  # the share of a row in the half-filled columns, if those are the whole family
_ROUNDING = 1e-9  # so that a weighted column that is exactly half filled counts as such
_INSERTED = re.escape(bytes([INSERT])) + b"-" + re.escape(bytes([DELETE - 1]))
_INSERT_BESIDE_DELETE = re.compile(b"%c([%b])|([%b])%c" % (DELETE, _INSERTED, _INSERTED, DELETE))


@dataclass(frozen=True, eq=False)
class MultipleAlignment:
    """An alignment as a (sequence, column) array of codes, with `PAD` for a gap."""

    names: list[str]
    codes: NDArray
    alphabet: Alphabet

    @classmethod
    def read(cls, alignment: Any, alphabet: str = "auto") -> Self:
        """Read what `as_alignment` does, a list of gapped strings, or one of our own alignments."""
        name = None if alphabet == "auto" else find_alphabet(alphabet).name
        if isinstance(getattr(alignment, "rows", None), dict | tuple):
            alignment = alignment.rows
            if isinstance(alignment, dict):
                alignment = {label: row.replace(".", "-") for label, row in alignment.items()}
        if isinstance(alignment, list | tuple) and all(isinstance(row, str) for row in alignment):
            alignment = {f"sequence{i}": row for i, row in enumerate(alignment, start=1)}
        with rereadable(alignment) as source:
            read = as_alignment(source, alphabet=name)
            guessed = name is None and read.alphabet == "dna"
            if guessed and find_alphabet("auto", read.sequences().values()) is PROTEIN:
                read = as_alignment(source, alphabet="protein")  # a motif such as RGD also spells DNA codes
        if read.alphabet == "standard" or read.alphabet != (name or read.alphabet).lower():
            raise InputError(
                f"The alignment was read as {read.alphabet}. Give one of {name or 'DNA or protein'}."
            )
        letters = find_alphabet(read.alphabet)
        unknown = len(letters.symbols) - 1
        known = {symbol: code for code, symbol in enumerate(letters.symbols)} | {"-": PAD}
        table = np.array([known.get(symbol, unknown) for symbol in read.symbols], np.uint8)
        return cls(list(read.taxa), table[read.codes], letters)

    def weights(self, given: Any = "position") -> NDArray:
        """Sequence weights that sum to the number of sequences.

        "position" gives Henikoff and Henikoff's (1994) weights: each well-filled column is shared equally
        among its kinds of residue, and each kind's share among the sequences that have it.
        """
        count, size = len(self.names), len(self.alphabet.residues)
        if not isinstance(given, str):
            weights = as_numbers(by_label(given, [self.names], "weights"), "weights")
            if weights.shape != (count,) or not weights.any():
                raise InputError(f"weights must hold {count} numbers, one a sequence, not all of them 0.")
            refuse_entries(weights < 0, weights, "weights", "Weights cannot be negative.", [self.names])
        elif choose("weights", given, ("position", "equal")) == "equal":
            weights = np.ones(count)
        else:
            weights, seen = np.zeros(count), np.zeros(count)
            for column in self.codes.T[self._half_filled(np.ones(count))]:
                known = column < size
                kinds = np.bincount(column[known], minlength=size)
                weights[known] += 1 / (np.count_nonzero(kinds) * kinds[column[known]])
                seen += known
            weights = weights / np.maximum(seen, 1) if weights.any() else np.ones(count)
        return weights * count / weights.sum()

    @cached_property
    def covered(self) -> NDArray:
        """False beyond the ends of each fragment, a row that spans under half of the family's columns.

        Those are the half-filled columns if most rows lie within them, so the long flanks of a few rows do
        not make fragments of the rest. Otherwise the rows tile the alignment, and every column counts.
        """
        present = self.codes != PAD
        started = np.maximum.accumulate(present, axis=1)
        unfinished = np.maximum.accumulate(present[:, ::-1], axis=1)[:, ::-1]
        inside = started & unfinished
        lengths = present.sum(axis=1)
        rows = np.count_nonzero(lengths)
        core = 2 * present.sum(axis=0) >= rows
        within = present[:, core].sum(axis=1) > _WITHIN_CORE * lengths
        family = inside[:, core] if 2 * within.sum() > rows else inside
        return inside | (family.mean(axis=1, keepdims=True) >= 0.5)

    def _half_filled(self, weights: NDArray) -> NDArray:
        """The columns that have a residue in at least half of the rows that cover them."""
        filled, covered = (np.einsum("s,sc->c", weights, a) for a in (self.codes != PAD, self.covered))
        return (filled > 0) & (filled >= 0.5 * covered - _ROUNDING)

    def match_columns(self, given: Sequence[bool] | NDArray | None, weights: NDArray) -> NDArray:
        """A mask of the columns that become positions: by default, those at least half filled."""
        width = self.codes.shape[1]
        if given is None:
            mask = self._half_filled(weights)
        else:
            mask = np.asarray(given)
            if mask.shape != (width,) or mask.dtype != bool:
                raise InputError(f"match_columns must hold {width} booleans, one for each alignment column.")
        if not mask.any():
            raise InputError("No column of the alignment is a match column. Choose some with match_columns=.")
        check_positions(int(mask.sum()))
        return mask

    def paths(self, mask: NDArray, *, fragments: bool = False) -> list[NDArray]:
        """Each row's state path, as tokens. With ``fragments``, a fragment's missing ends are `UNSEEN`."""
        gaps = self.codes == PAD
        tokens = np.where(gaps, np.uint8(DELETE), self.codes + np.where(mask, 0, INSERT).astype(np.uint8))
        if fragments:
            tokens[~self.covered] = UNSEEN
        return [_as_plan7(row[mask | ~gap]) for row, gap in zip(tokens, gaps, strict=True)]


def _as_plan7(tokens: NDArray) -> NDArray:
    """Plan 7 has no move between an insert and a delete state, so each such pair becomes one match."""

    def as_match(pair: re.Match[bytes]) -> bytes:
        [inserted] = pair[1] or pair[2]
        return bytes([inserted - INSERT])

    return np.frombuffer(bytearray(_INSERT_BESIDE_DELETE.sub(as_match, tokens.tobytes())), np.uint8)


class Counts(NamedTuple):
    """How often paths use each emission and transition, shaped like `Lattice.odds` and `Lattice.moves`."""

    matches: NDArray
    """(code, node)."""
    moves: NDArray
    """(node, move)."""

    @classmethod
    def zeros(cls, size: int, alphabet: Alphabet) -> Self:
        return cls(np.zeros((len(alphabet.symbols), size + 1)), np.zeros((size + 1, len(TRANSITIONS))))

    def residues(self, alphabet: Alphabet) -> NDArray:
        """(position, residue) match counts. Ambiguous symbols are split, and X and N dropped."""
        return self.matches[:-1, 1:].T @ alphabet.shares[:-1]


def path_counts(paths: Sequence[NDArray], weights: NDArray, size: int, alphabet: Alphabet) -> Counts:
    """The weighted counts of paths through ``size`` positions."""
    counts = Counts.zeros(size, alphabet)
    for path, weight in zip(paths, weights, strict=True):
        count_path(path, float(weight), *counts)
    return counts
