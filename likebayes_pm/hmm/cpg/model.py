"""The hidden Markov model of CpG islands, and its training on annotated DNA."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_counts, whole_number
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.options import checked
from likebayes_pm.core.result import Result
from likebayes_pm.io.sequences.alphabets import DNA_SYMBOLS
from likebayes_pm.io.sequences.fasta import iter_fasta
from likebayes_pm.io.text import names_a_file
from likebayes_pm.io.tracks import read_bed
from likebayes_pm.markov.forward.hidden_chain import HiddenChain, count_moves

_UNKNOWN_IN_ISLAND = 0.5  # an island survives a few ambiguous bases, but not a gap in the assembly
_NOT_DNA = re.compile(f"[^{re.escape(DNA_SYMBOLS + DNA_SYMBOLS.lower())}]")
_MAX_TRAINING_BASES = 10**8

_TOLERANCE = 1e-7  # the gain in log-likelihood, for each base, at which training stops
_CHUNK = 2**20  # bases checked at a time


def _code_table(bases: dict[str, int]) -> bytes:
    return bytes(bases.get(chr(byte), 4) for byte in range(256))


_UPPER = {"A": 0, "C": 1, "G": 2, "T": 3, "U": 3}
_CODES = {True: _code_table(_UPPER), False: _code_table(_UPPER | {b.lower(): c for b, c in _UPPER.items()})}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CpGModel(Result):
    """Hidden states that each emit DNA as a Markov chain. The last ``island_states`` of them are islands."""

    initial: NDArray
    transition: NDArray
    """(state, next_state), all positive."""
    base_probs: NDArray
    """(state, context, base): a context is the bases before, read as a number in base 4 over A, C, G, T."""
    island_states: int

    def __repr__(self) -> str:
        return f"CpGModel({len(self.initial)} states, {self.island_states} for islands, order {self.order})"

    @property
    def order(self) -> int:
        """How many bases make a context."""
        return self.base_probs.shape[1].bit_length() // 2

    def is_island(self) -> NDArray:
        """Whether each state is an island."""
        return np.arange(len(self.initial)) >= len(self.initial) - self.island_states

    def log_emission(self) -> NDArray:
        """By the rows of `kmer_rows`, and state."""
        unknown = np.where(self.is_island(), _UNKNOWN_IN_ISLAND, 1)
        return np.log(np.vstack([self.base_probs.reshape(len(self.initial), -1).T, unknown]))


@cache
def human_model() -> CpGModel:
    """The default model; its file says what it was trained on."""
    values = json.loads(Path(__file__).with_name("cpg_human.json").read_text())
    arrays = {name: np.array(values[name]) for name in ("initial", "transition", "base_probs")}
    arrays = {name: array / array.sum(axis=-1, keepdims=True) for name, array in arrays.items()}
    return CpGModel(**arrays, island_states=values["island_states"])


def kmer_rows(sequence: str, start: int, stop: int, order: int, skip_masked: bool = False) -> NDArray:
    """Each base with its context, as the number of that k-mer; or the next number if any base is unknown."""
    text = "N" * max(order - start, 0) + sequence[max(start - order, 0) : stop]
    codes = np.frombuffer(text.encode("ascii").translate(_CODES[skip_masked]), np.uint8)
    kmers, unknown = codes[: stop - start].astype(np.int16), codes[: stop - start].copy()
    for shift in range(1, order + 1):
        kmers *= 4
        kmers += codes[shift : stop - start + shift]
        unknown |= codes[shift : stop - start + shift]
    kmers[unknown > 3] = 4 ** (order + 1)
    return kmers


def dna_records(source: Any) -> Iterator[tuple[str, str]]:
    """Names and sequences from a FASTA path, a mapping, Biopython records, or the bases themselves."""
    if names_a_file(source):
        records: Any = iter_fasta(source)
    elif isinstance(source, str) or hasattr(source, "reverse_complement"):
        records = [(getattr(source, "id", "sequence"), source)]
    elif isinstance(source, Mapping):
        records = source.items()
    elif np.iterable(source):
        records = ((getattr(item, "id", f"sequence_{i}"), item) for i, item in enumerate(source, 1))
    else:
        raise InputError(f"fasta is {source!r}. Give the path of a FASTA file, or a mapping of names to DNA.")
    seen = set()
    for name, record in records:
        sequence = str(getattr(record, "seq", record))
        if name in seen:
            raise InputError(f"Two sequences are named {name!r}. Give each its own name.")
        seen.add(name)
        _check_dna(str(name), sequence)
        yield str(name), sequence
        del record, sequence  # before the next chromosome is read


def _check_dna(name: str, sequence: str) -> None:
    for start in range(0, len(sequence), _CHUNK):
        rest = sequence[start : start + _CHUNK].encode().translate(None, b"ACGTNacgtn")
        if rest and (found := _NOT_DNA.search(sequence, start, start + _CHUNK)):
            raise InputError(
                f"Sequence {name!r} has {found[0]!r} at position {found.start() + 1}, which is not a base or "
                "an ambiguity code. Give DNA."
            )


@checked
def train_cpg_model(
    fasta: Any,
    islands: Any,
    *,
    order: int = 1,
    background_states: int = 3,
    island_states: int = 1,
    iterations: int = 40,
) -> CpGModel:
    """Fit a model for `cpg_islands` to DNA whose islands are known, as for another species.

    The annotation says which kind of state each base is in, and Baum-Welch divides each kind into its states.

    Parameters
    ----------
    fasta
        As for `cpg_islands`; at most 100 Mb.
    islands
        A BED file, or a table with ``chrom``, ``start`` and ``end``. Every other base is background.
    order
        How many bases before it a base depends on.
    """
    order = whole_number(order, "order", maximum=5)
    sizes = [
        whole_number(background_states, "background_states", maximum=24),
        whole_number(island_states, "island_states", maximum=8),
    ]
    kmers, inside, moves = _annotated(fasta, islands, order)
    kinds = np.repeat([False, True], sizes)
    count = 4 ** (order + 1) + 1
    rows = kmers + count * inside.astype(np.int32)
    path = _first_path(kmers, inside, sizes)
    emitted = np.bincount(rows * len(kinds) + path, minlength=2 * count * len(kinds)).reshape(-1, len(kinds))
    moved = count_moves(path, len(kinds))
    model, before = _from_counts(moved, emitted, sizes[1]), -np.inf
    for _ in range(whole_number(iterations, "iterations")):
        logs = model.log_emission()
        table = np.vstack([np.where(kinds == kind, logs, -np.inf) for kind in (False, True)])
        chain = HiddenChain(model.initial, model.transition, table, rows, moves)
        total, _, [moved], emitted = chain.expected_counts()
        model = _from_counts(moved, emitted, sizes[1])
        if total - before < _TOLERANCE * len(rows):
            break
        before = total
    return model


def _annotated(fasta: Any, islands: Any, order: int) -> tuple[NDArray, NDArray, NDArray]:
    table = islands if isinstance(islands, pd.DataFrame) else read_bed(islands)
    if missing := [column for column in ("chrom", "start", "end") if column not in table]:
        raise InputError(
            f"islands lacks the columns {listing(missing)}. Give a BED file or a table like one."
        )
    kmers: list[NDArray] = []
    inside, names = [], []
    for name, sequence in dna_records(fasta):
        if sum(map(len, kmers)) + len(sequence) > _MAX_TRAINING_BASES:
            raise InputError(
                f"fasta has over {_MAX_TRAINING_BASES:,} bases. A few million are enough to train on."
            )
        names.append(name)
        kmers.append(kmer_rows(sequence, 0, len(sequence), order))
        inside.append(np.zeros(len(sequence), bool))
        own = table[table["chrom"].astype(str) == name]
        for start, end in as_counts(own[["start", "end"]], "islands"):
            if end > len(sequence):
                raise InputError(
                    f"An island ends at {end:,}, past the end of {name!r}. Use the same assembly."
                )
            inside[-1][start:end] = True
    if not any(part.any() for part in inside) or all(part.all() for part in inside):
        raise InputError(
            f"Training needs both islands and background. The sequences are {listing(names)} and the "
            f"islands are on {listing(table['chrom'].unique())}; names must match exactly."
        )
    moves = np.concatenate([np.where(np.arange(len(part)) == 0, -1, 0) for part in kmers], dtype=np.int32)
    return np.concatenate(kmers).astype(np.int32), np.concatenate(inside), moves


def _first_path(kmers: NDArray, inside: NDArray, sizes: list[int]) -> NDArray:
    """Split each kind of base into states by the G+C content of the hundred bases that it lies among."""
    strong = np.isin(kmers % 4, (1, 2))
    content = np.add.reduceat(strong, np.arange(0, len(kmers), 100), dtype=float).repeat(100)[: len(kmers)]
    path = np.empty(len(kmers), np.int32)
    for chosen, size, first in ((~inside, sizes[0], 0), (inside, sizes[1], sizes[0])):
        cuts = np.quantile(content[chosen], np.arange(1, size) / size)
        path[chosen] = first + np.searchsorted(cuts, content[chosen])
    return path


def _from_counts(moved: NDArray, emitted: NDArray, island_states: int) -> CpGModel:
    """Estimates from counts of moves and of rows, with pseudo-counts that keep every entry positive."""
    states = len(moved)
    bases = emitted.reshape(2, -1, states).sum(axis=0)[:-1].T.reshape(states, -1, 4) + 1.0
    moved = moved + 0.01
    return CpGModel(
        initial=moved.sum(axis=1) / moved.sum(),
        transition=moved / moved.sum(axis=1, keepdims=True),
        base_probs=bases / bases.sum(axis=-1, keepdims=True),
        island_states=island_states,
    )
