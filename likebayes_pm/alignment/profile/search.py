"""Searching sequences with a profile, as ``hmmsearch --max`` does."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.alignment.alphabets import find_alphabet, refuse_dna_as_protein
from likebayes_pm.alignment.profile.domains import Domain, bias_bits, find_domains
from likebayes_pm.alignment.profile.evalues import MAX_COMPOSITION_BITS, composition_weights, p_values
from likebayes_pm.alignment.profile.plan7 import Profile, as_profile
from likebayes_pm.alignment.sequences import iter_sequences
from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import checked
from likebayes_pm.core.result import Result

MAX_TARGET_LENGTH = 10_000_000
_BATCH_RESIDUES = 2**20
_RECORD_COST = 10  # what each sequence adds to a batch, so that a file of empty ones is batched too


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ProfileSearch(Result):
    """The sequences that match a profile, best first. Scores are log-odds in bits."""

    profile: str
    score: str
    """Which score, "forward" or "viterbi", gives ``bits`` and ``evalue``."""
    searched: int
    """How many sequences were scored."""
    hits: pd.DataFrame
    """``name``, ``length``, ``evalue``, ``bits`` (less ``bias_bits``), the uncorrected ``forward_bits``
    and ``viterbi_bits``, and the number of ``domains``."""
    domains: pd.DataFrame
    """One row a domain, with the row of its ``hit``. Coordinates count from 1 and include both ends."""

    def __repr__(self) -> str:
        title = (
            f"{len(self.hits)} of {self.searched:,} sequences match {self.profile!r} by {self.score} score"
        )
        if self.hits.empty:
            return title
        table = self.hits.to_string(
            max_rows=20, float_format="{:.1f}".format, formatters={"evalue": "{:.2g}".format}
        )
        return f"{title}\n{table}"


@checked
def search_profile(
    profile: Profile | Any,
    sequences: Any,
    *,
    score: Literal["forward", "viterbi"] = "forward",
    max_evalue: float = 10.0,
    database_size: int | None = None,
    correct_composition: bool = True,
) -> ProfileSearch:
    """Find the members of a profile's family, with E-values and domain coordinates.

    Every sequence gets the full dynamic programme; no heuristic filter can lose a member.

    Parameters
    ----------
    profile
        A `Profile`, or the path of a HMMER3 file.
    sequences
        The path of a FASTA file, which is read in batches; a mapping from names to sequences; or a list.
        DNA is searched on the given strand only.
    score
        "forward" sums over alignments and is the more sensitive; "viterbi" takes the best one.
    max_evalue
        Report sequences up to this E-value, the number expected to score as well by chance. ``math.inf``
        reports them all.
    database_size
        The number of sequences that E-values refer to; by default, the number searched.
    correct_composition
        Take off the part of ``bits`` that a biased domain explains, as HMMER does. E-values then also allow
        for the composition of the sequences searched, so they hold for shuffles of those sequences.

    Returns
    -------
    ProfileSearch
        Two DataFrames: ``hits`` has a row for each sequence found, and ``domains`` one for each match within
        it.

    Examples
    --------
    A profile of four globins finds all of 45 others:

    >>> import likebayes_pm as lb
    >>> profile = lb.build_profile(lb.example_data("globins4.sto"))
    >>> len(lb.search_profile(profile, lb.example_data("globins45.fa"), max_evalue=0.01).hits)
    45
    """
    if not max_evalue > 0:
        raise InputError(f"max_evalue is {max_evalue!r}. Give a number above 0.")
    if database_size is not None:
        whole_number(database_size, "database_size")
    profile = as_profile(profile)
    names, targets, searched, weight = _candidates(profile, sequences, score, max_evalue, database_size)
    size, local = float(database_size or searched), profile.local
    found = [find_domains(local, codes, name) for name, codes in zip(names, targets, strict=True)]
    raw = {"forward_bits": local.bits(targets), "viterbi_bits": local.bits(targets, viterbi=True)}
    correction = bias_bits if correct_composition else np.zeros_like
    bias = correction(np.array([sum(d.log_bias for d in domains) for domains in found], float))
    bits = tested = raw[f"{score}_bits"] - bias
    if correct_composition:
        own = np.array(
            [local.composition_adjusted_bits(codes, viterbi=score == "viterbi") for codes in targets]
        )
        tested = np.minimum(bits, own + MAX_COMPOSITION_BITS)
        # Sequences of the database that were not searched count as one random sequence each.
        size += max(weight - searched, 0.0) * min(size / searched, 1.0)
    evalues = size * p_values(tested, score, profile.calibration)
    order = [row for row in np.argsort(-tested, kind="stable") if evalues[row] <= max_evalue]
    hits = {
        "name": pd.Series(names, dtype=str),
        "length": np.array([len(codes) for codes in targets], int),
        "evalue": evalues,
        "bits": bits,
        "bias_bits": bias,
        **raw,
        "domains": np.array([len(domains) for domains in found], int),
    }
    rows = [(hit, names[row], *domain) for hit, row in enumerate(order) for domain in found[row]]
    types = {"hit": int, "name": str, **Domain.__annotations__}
    domains = pd.DataFrame(rows, columns=list(types)).astype(types)
    domains["bias_bits"] = correction(domains.pop("log_bias").to_numpy())
    domains["bits"] -= domains["bias_bits"]
    # What a sequence loses against its own composition is shared among its domains by length.
    hit, spans = domains["hit"].to_numpy(), (domains["envelope_to"] - domains["envelope_from"] + 1).to_numpy()
    losses = (bits[order] - tested[order])[hit] * spans / np.bincount(hit, spans)[hit]
    domains["evalue"] = size * p_values(domains["bits"].to_numpy() - losses, "forward", profile.calibration)
    table = pd.DataFrame(hits).iloc[order].reset_index(drop=True)
    return ProfileSearch(profile=profile.name, score=score, searched=searched, hits=table, domains=domains)


def _candidates(
    profile: Profile, sequences: Any, score: str, max_evalue: float, database_size: int | None
) -> tuple[list[str], list[NDArray], int, float]:
    """The sequences that pass before their composition is corrected, which can only raise an E-value.

    Also the number searched, and the sum of their `composition_weights`.
    """
    kept: list[tuple[float, str, NDArray]] = []
    searched, weight, total_bits = 0, 0.0, profile.information.sum()
    for names, targets in _batches(profile, sequences):
        searched += len(names)
        weight += float(composition_weights(profile.local, total_bits, targets).sum())
        bound = max_evalue / (database_size or searched)
        chances = p_values(
            profile.local.bits(targets, viterbi=score == "viterbi"), score, profile.calibration
        )
        kept = [candidate for candidate in kept if candidate[0] <= bound]
        kept += [
            (chances[i], names[i], targets[i]) for i in np.flatnonzero(chances <= bound) if len(targets[i])
        ]
    if not searched:
        raise InputError("No sequences were given. Give at least one to search.")
    return [name for _, name, _ in kept], [codes for _, _, codes in kept], searched, weight


def _batches(profile: Profile, sequences: Any) -> Iterator[tuple[list[str], list[NDArray]]]:
    alphabet, residues, first = find_alphabet(profile.alphabet), 0, True
    batch: list[tuple[str, str]] = []

    def encoded() -> tuple[list[str], list[NDArray]]:
        if first:
            refuse_dna_as_protein([sequence for _, sequence in batch], alphabet)
        return [name for name, _ in batch], [alphabet.encode(sequence, name) for name, sequence in batch]

    for name, sequence in iter_sequences(sequences):
        if len(sequence) > MAX_TARGET_LENGTH:
            raise InputError(
                f"Sequence {name!r} has {len(sequence):,} residues; the limit is {MAX_TARGET_LENGTH:,}. "
                "Cut it into overlapping pieces."
            )
        batch.append((name, sequence))
        residues += len(sequence) + _RECORD_COST
        if residues >= _BATCH_RESIDUES:
            yield encoded()
            batch, residues, first = [], 0, False
    if batch:
        yield encoded()
