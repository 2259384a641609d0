"""The alignment type: sequences of equal length, coded against an alphabet."""

import string
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.result import Result
from likebayes_pm.io.nexus import label_key, set_members
from likebayes_pm.io.sequences.alphabets import AMBIGUITIES, STATES, DnaLikeness, dna_likeness

MAX_CELLS = 5 * 10**8
MAX_STATES = 64

_SYNONYMS = {"dna": {"U": "T", "X": "N"}, "protein": {"U": "X", "O": "X"}}
_BLANKS = {".": "-", "~": "-", "!": "-", "*": "?"}  # MACSE writes ! for a base lost in a frameshift
_UNKNOWN = 255


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NumberedSites:
    """The taxa and the named sets of sites, which data of one alphabet and of several have alike."""

    taxa: tuple[str, ...]
    charsets: dict[str, NDArray] = field(default_factory=dict)
    """Named sets of sites, counted from 0."""
    excluded: tuple[int, ...] = ()
    """The columns of the file, counted from 0, that it leaves out. The others keep their numbers."""
    partitions: dict[str, dict[str, NDArray]] = field(default_factory=dict)
    """How a NEXUS file divides its sites: its charpartition as "charsets", and its codonposset as "codon"."""
    partition_models: dict[str, str] = field(default_factory=dict)
    """The substitution models that the charpartition names."""

    @property
    def n_sites(self) -> int:
        raise NotImplementedError

    @property
    def site_numbers(self) -> NDArray:
        """The number of each site, from 1. Those of excluded sites are passed over."""
        return np.delete(np.arange(1, self.n_sites + len(self.excluded) + 1), list(self.excluded))

    def site_indices(self, sites: Any, what: str) -> NDArray:
        r"""Positions from 0. Text names charsets or, as in NEXUS, ranges counted from 1: ``"3-.\3"``."""
        if isinstance(sites, str):
            if sites in self.charsets:
                return self.charsets[sites]
            columns = self.site_numbers - 1
            named = {label_key(name): columns[members] for name, members in self.charsets.items()}
            listed = set_members(sites, self.n_sites + len(self.excluded), what, named)
            return np.flatnonzero(np.isin(columns, listed))
        try:
            return np.arange(self.n_sites)[sites if isinstance(sites, slice) else np.asarray(sites)].ravel()
        except IndexError:
            raise InputError(
                f"{what} does not pick sites of the alignment. Give a slice, whole numbers from 0 to "
                f"{self.n_sites - 1}, or a mask."
            ) from None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Alignment(NumberedSites, Result):
    """Aligned DNA, protein or discrete characters. Make one with `read_alignment` or `as_alignment`."""

    alphabet: str
    """One of "dna", "protein" and "standard"."""
    codes: NDArray
    """Taxon by site: positions in ``symbols``."""
    symbols: tuple[str, ...]
    """The states, then "-" and "?", then the ambiguous symbols."""
    meanings: NDArray
    """Symbol by state: whether the symbol allows the state."""
    chrom: str = ""
    positions: NDArray | None = None
    """From a MAF file or `placed`: each site's position on ``chrom``, from 0, or -1 at a reference gap."""
    own_states: bool = False
    """Whether each site is a character with states of its own, as in morphology. See `site_states`."""

    def __repr__(self) -> str:
        return f"<Alignment: {len(self.taxa)} taxa, {self.n_sites} sites, {self.alphabet}>"

    @property
    def n_sites(self) -> int:
        return self.codes.shape[1]

    @property
    def states(self) -> tuple[str, ...]:
        return self.symbols[: self.meanings.shape[1]]

    def codon_positions(self) -> dict[str, NDArray]:
        """The sites at each position of a codon, by a NEXUS file's codonposset or else by `site_numbers`."""
        positions = (self.site_numbers - 1) % 3
        by_number = {f"position{i + 1}": np.flatnonzero(positions == i) for i in np.unique(positions)}
        return self.partitions.get("codon", by_number)

    def site_states(self) -> NDArray:
        """Site by state: the states, at least two, that each character can take.

        With ``own_states``, numbered states run up to the highest that the site shows, as in MrBayes, and
        states with other names are those that it shows.
        """
        if not self.own_states:
            return np.ones((self.n_sites, len(self.states)), bool)
        shows = self.meanings.copy()
        shows[[self.symbols.index("-"), self.symbols.index("?")]] = False
        shown = np.zeros((self.n_sites, len(self.states)), bool)
        for row in self.codes:
            shown |= shows[row]
        if self.states[0].isdecimal() and all(len(state) == 1 for state in self.states):
            shown = np.logical_or.accumulate(shown[:, ::-1], axis=1)[:, ::-1]
        # A character that shows fewer than two states is given the first that it does not show.
        lacking = 2 - shown.sum(axis=1, keepdims=True)
        return shown | ((~shown).cumsum(axis=1) <= lacking)

    def blank_taxa(self) -> list[str]:
        """The taxa that have only gaps and missing data."""
        blank = self.meanings.all(axis=1)
        return [taxon for taxon, row in zip(self.taxa, self.codes, strict=True) if blank[row].all()]

    def sequences(self) -> dict[str, str]:
        """Each taxon's sequence, in capitals and with T for U."""
        table = dict(enumerate(self.symbols))
        rows = (row.tobytes().decode("latin-1").translate(table) for row in self.codes)
        return dict(zip(self.taxa, rows, strict=True))

    def frequencies(self) -> NDArray:
        """The share of each state among the unambiguous characters."""
        states = len(self.states)
        counts = np.sum([np.bincount(row, minlength=states)[:states] for row in self.codes], axis=0)
        return counts / np.sum(counts) if np.any(counts) else np.full(states, 1 / states)

    def variable_sites(self) -> NDArray:
        """Whether each site varies, however its ambiguous characters are resolved."""
        common = np.ones((self.n_sites, len(self.states)), bool)
        for row in self.codes:
            common &= self.meanings[row]
        return ~common.any(axis=1)

    def select(self, taxa: Iterable[str] | None = None, sites: Any = slice(None)) -> "Alignment":
        """Some taxa, and some sites: a charset's name, a slice, positions from 0, or a mask.

        If sites are picked, they are numbered afresh.
        """
        index = {taxon: row for row, taxon in enumerate(self.taxa)}
        taxa = self.taxa if taxa is None else tuple(dict.fromkeys(taxa))
        if unknown := [taxon for taxon in taxa if taxon not in index]:
            raise InputError(f"The alignment has no taxa {listing(unknown)}. It has {listing(self.taxa)}.")
        columns = self.site_indices(sites, "sites")
        partitions = {key: sets_among(columns, parts) for key, parts in self.partitions.items()}
        return replace(
            self,
            taxa=taxa,
            codes=self.codes[[index[taxon] for taxon in taxa]].take(columns, axis=1),
            charsets=sets_among(columns, self.charsets),
            positions=None if self.positions is None else self.positions[columns],
            excluded=self.excluded if np.array_equal(columns, np.arange(self.n_sites)) else (),
            partitions=partitions,
        )

    def excluding(self, sites: NDArray) -> "Alignment":
        """The alignment without the sites of this mask. The others keep their numbers."""
        excluded = sorted([*self.excluded, *(self.site_numbers[sites] - 1).tolist()])
        return replace(self.select(sites=~sites), excluded=tuple(excluded))

    def placed(self, reference: str | None = None, chrom: str | None = None, start: int = 0) -> "Alignment":
        """The alignment with the coordinates of one sequence, by default the first, which begins at ``start``."""
        reference = self.taxa[0] if reference is None else reference
        bases = self.select([reference]).codes[0] != self.symbols.index("-")
        positions = np.where(bases, whole_number(start, "start", minimum=0) + np.cumsum(bases) - 1, -1)
        return replace(self, chrom=chrom or "_".join(reference.split()), positions=positions)


def sets_among(columns: NDArray, sets: Mapping[str, NDArray]) -> dict[str, NDArray]:
    """The sets of sites as positions among ``columns``, without those that this empties."""
    if not (sets and len(columns)):
        return {}
    found, increasing = {}, (np.diff(columns) > 0).all()
    for name, members in sets.items():
        if increasing:  # then a set costs its own size, which matters with thousands of genes
            places = np.searchsorted(columns, members).clip(max=len(columns) - 1)
            found[name] = places[columns[places] == members]
        else:
            found[name] = np.flatnonzero(np.isin(columns, members))
    return {name: members for name, members in found.items() if len(members)}


def check_size(taxa: int, sites: int, source: object) -> None:
    if taxa * sites > MAX_CELLS:
        raise InputError(
            f"{source} has {taxa:,} taxa and {sites:,} sites, over the limit of {MAX_CELLS:,} characters. "
            "Split it."
        )


def encode(
    sequences: Mapping[str, str],
    alphabet: str | Sequence[str] | None,
    source: object,
    polymorphisms: Mapping[str, str] | None = None,
) -> Alignment:
    """Code ``sequences``. ``polymorphisms`` gives the states that each placeholder character stands for."""
    characters = _characters(sequences, source)
    counts = sum(np.bincount(row, minlength=256) for row in characters)
    seen = {chr(byte): int(counts[byte]) for byte in np.flatnonzero(counts)}  # type: ignore[index]
    polymorphisms = {mark: states for mark, states in (polymorphisms or {}).items() if mark in seen}
    letters = {c: n for c, n in seen.items() if c.isalnum() and c.isascii()}
    name, states = _alphabet(alphabet, dict.fromkeys("".join(polymorphisms.values()), 0) | letters)
    synonyms = {c: meant for c, meant in (_BLANKS | _SYNONYMS.get(name, {})).items() if c not in states}
    allowed = {state: state for state in states} | {"-": states, "?": states} | AMBIGUITIES.get(name, {})
    for mark, members in polymorphisms.items():
        members = "".join(synonyms.get(member, member) for member in members)
        if set(members) <= set(states):
            symbol = "{" + members + "}"
            allowed[symbol], synonyms[mark] = members, symbol
    symbols = tuple(allowed)
    table = np.full(256, _UNKNOWN, np.uint8)
    for character in seen:
        if (symbol := synonyms.get(character, character)) in allowed:
            table[ord(character)] = symbols.index(symbol)
    for taxon, row in zip(sequences, characters, strict=True):
        row[:] = table[row]
        if (row == _UNKNOWN).any():
            site = int((row == _UNKNOWN).argmax())
            found = polymorphisms.get(sequences[taxon][site], sequences[taxon][site])
            raise InputError(
                f"Sequence {taxon!r} of {source} has {found!r} at site {site + 1}. A {name} alignment holds "
                f"{' '.join(symbols)}; correct that site, or pass alphabet= to read_alignment."
            )
    meanings = np.array([[state in members for state in states] for members in allowed.values()])
    return Alignment(
        taxa=tuple(sequences),
        alphabet=name,
        codes=characters,
        symbols=symbols,
        meanings=meanings,
        own_states=name == "standard" and (alphabet is None or isinstance(alphabet, str)),
    )


def _characters(sequences: Mapping[str, str], source: object) -> NDArray:
    if not sequences:
        raise InputError(f"{source} has no sequences. Give at least two.")
    first, sites = next((name, len(sequence)) for name, sequence in sequences.items())
    check_size(len(sequences), sites, source)
    characters = np.empty((len(sequences), sites), np.uint8)
    for row, (name, sequence) in zip(characters, sequences.items(), strict=True):
        if len(sequence) != sites:
            raise InputError(
                f"In {source}, {name!r} has {len(sequence)} sites but {first!r} has {sites}. "
                "Align the sequences first, so that all have one length."
            )
        try:
            row[:] = np.frombuffer(sequence.encode("latin-1").upper(), np.uint8)
        except UnicodeEncodeError as error:
            raise InputError(
                f"Sequence {name!r} of {source} has {sequence[error.start]!r} at site {error.start + 1}. "
                "Use plain letters, digits, '-' and '?'."
            ) from None
    if not sites:
        raise InputError(f"The sequences of {source} are empty. Give at least one site.")
    return characters


def _alphabet(alphabet: str | Sequence[str] | None, letters: Mapping[str, int]) -> tuple[str, str]:
    """The name and states of the alphabet, which is judged from the counts of ``letters`` if not given."""
    if alphabet is None:
        digits = sum(count for letter, count in letters.items() if letter.isdigit())
        if digits > sum(letters.values()) / 2:
            alphabet = "standard"
        else:
            alphabet = "dna" if dna_likeness(letters) >= DnaLikeness.POSSIBLY else "protein"
    name = alphabet.lower() if isinstance(alphabet, str) else ""
    name = "dna" if name in ("rna", "nucleotide") else name
    if name in STATES:
        return name, STATES[name]
    if name == "standard":
        seen = set(letters) if len(letters) > 1 else {*letters, "0", "1"}
        if "0" in seen:  # numbered from 0, so a state that nobody shows is still a state
            seen |= {digit for digit in string.digits if digit < max(seen & set(string.digits))}
        states = sorted(seen)
    else:
        states = [] if name else [str(state).upper() for state in alphabet]
    plain = all(len(state) == 1 and state.isascii() and state not in "-? " for state in states)
    if not (plain and 2 <= len(set(states)) == len(states) <= MAX_STATES):
        raise InputError(
            f"alphabet is {alphabet!r}. Give 'dna', 'protein', 'standard', or a list of 2 to {MAX_STATES} "
            "different characters such as ['0', '1']."
        )
    return "standard", "".join(states)
