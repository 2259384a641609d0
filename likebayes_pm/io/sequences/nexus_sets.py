"""The NEXUS commands that name sites and taxa, divide them, or say which of them count.

They are those of the sets, assumptions and codons blocks, and of the blocks of PAUP*, MrBayes and IQ-TREE.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.nexus import QUOTED, Command, label_key, set_members, settings, unquoted, words
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.io.sequences.model_names import is_model_name, with_counted_frequencies

_DEFINITION = re.compile(rf"""\s*+(\*?)\s*+({QUOTED}|"[^"]*"|[^\s=(]*+)\s*+(\([^()]*\)|[^=()]*)\s*+=""")
_ENTRY = re.compile(rf"(?:{QUOTED}|\{{[^{{}}]*\}}|[^,])++")
_LABELLED = re.compile(rf"\s*+({QUOTED}|[^:]*+)\s*+:(.*?)(\{{[^{{}}]*\}})?\s*+", re.DOTALL)
# IQ-TREE lets a charset start with a file and a data type: "genes.phy: DNA, 1-300".
_FILE_AND_TYPE = re.compile(r"\s*+(?:([^:]*+):)?\s*+(?:(DNA|AA|BIN|MORPH|CODON\d*|NT2AA\d*)\s*,)?", re.I)
_ONLY = re.compile(r"/\s*only\b", re.IGNORECASE)

_BLOCKS = ("data", "characters", "sets", "assumptions", "codons", "paup", "mrbayes")
_ANALYSES = ("mcmc", "ss", "hsearch", "bandb", "alltrees", "bootstrap", "nj", "lscores", "pscores")
_ASSUMPTIONS = ("exset", "wtset", "typeset")
# MrBayes and PAUP* take a command by its first letters.
_SELECTING = ("exclude", "include", "delete", "restore", "undelete")
_MAY_BE_ABBREVIATED = (*_SELECTING, "charset", "taxset", "ctype", "weights", "partition", "execute", "assume")
_MIN_ABBREVIATION = 3

CODON_LABELS = {"position1": "1", "position2": "2", "position3": "3", "unknown": "?", "noncoding": "N"}
"""What a codonposset calls each of our partitions."""


class Partition(NamedTuple):
    """The sites of each subset, from 0, and the substitution models of the subsets that name one."""

    sites: dict[str, NDArray]
    models: dict[str, str]


class _Definition(NamedTuple):
    """A command such as ``exset * name (vector) = 0011``."""

    name: str
    default: bool
    vector: bool
    body: str
    place: str


class Sets:
    """What the commands that have been `run` say about a matrix of ``sites`` columns and these ``taxa``."""

    def __init__(self, sites: int, taxa: Sequence[str], source: object) -> None:
        self.sites, self.taxa, self.source = sites, taxa, source
        self.charsets: dict[str, NDArray] = {}
        self.charset_files: dict[str, str] = {}
        self.charset_types: dict[str, str] = {}
        self.codon_positions: Partition | None = None
        self.coding = ""
        """What MrBayes is told about patterns that were never recorded."""
        self.deletes_unknown_taxa = False
        """Whether there was a delete command, but no ``taxa`` to apply it to."""
        self._site_names: dict[str, NDArray] = {}
        self._taxon_names = {label_key(taxon): np.array([row]) for row, taxon in enumerate(taxa)}
        self._definitions: dict[tuple[str, str], _Definition] = {}
        self._partition: str | None = None
        self._eliminated, self._excluded = np.zeros((2, sites), bool)
        self._deleted, self._weights = np.zeros(len(taxa), bool), np.ones(sites)
        self._types, self._default_type = np.full(sites, "", object), "unord"

    @property
    def excluded(self) -> NDArray:
        return self._eliminated | self._excluded | (self._weights == 0)

    def deleted_taxa(self) -> list[str]:
        return [taxon for taxon, deleted in zip(self.taxa, self._deleted, strict=True) if deleted]

    def run(self, commands: Iterable[Command]) -> None:
        """Carry out the commands. Where a block starts an analysis, the data are those that it would use."""
        analysed = []
        for block, name, body in commands:
            if block in ("paup", "mrbayes") and len(name) >= _MIN_ABBREVIATION:
                name = next((full for full in _MAY_BE_ABBREVIATED if full.startswith(name)), name)
            if name in _ANALYSES:
                analysed.append((self._excluded.copy(), self._deleted.copy(), self._weights.copy()))
                if not all(map(np.array_equal, analysed[0], analysed[-1])):
                    raise InputError(
                        f"{self.source} runs several analyses, on different sites or taxa. Keep one of them."
                    )
                del analysed[1:]
            elif block in _BLOCKS:
                self._name_things(name, body)
                self._choose_data(name, body)
        if analysed:
            self._excluded, self._deleted, self._weights = analysed[0]
        if len(weighted := np.flatnonzero((self._weights != 1) & ~self.excluded)):
            raise InputError(
                f"{self.source} gives site {weighted[0] + 1} the weight {self._weights[weighted[0]]:g} (wtset "
                "or weights), and sites cannot be weighted. Remove the command, or write repeated sites out."
            )

    def charpartition(self, required: bool) -> Partition | None:
        """The partition in force: the one that is starred or set, or else the only one."""
        names = [name for kind, name in self._definitions if kind == "charpartition"]
        if self._partition is None and len(names) > 1 and required:
            raise InputError(
                f"{self.source} has the partitions {listing(names)}. Keep one, or mark it as in "
                "'charpartition * name = ...'."
            )
        chosen = self._partition or (names[0] if len(names) == 1 else None)
        if chosen is None:
            return None
        partition = Partition({}, {})
        for label, listed, members in self._subsets(self._defined("charpartition", chosen)):
            name = label
            if not label or is_model_name(label):
                known = words(listed) and all(label_key(word) in self._site_names for word in words(listed))
                name = "+".join(words(listed)) if known else f"subset{len(partition.sites) + 1}"
                if label:
                    partition.models[name] = with_counted_frequencies(label)
            if name in partition.sites:
                raise InputError(
                    f"The partition {chosen!r} of {self.source} lists {name!r} twice. Remove one."
                )
            partition.sites[name] = members
        return partition

    def refuse_typed(self, alignment: Alignment, columns: NDArray) -> None:
        """Refuse characters whose changes are restricted. Two states are the same ordered or not.

        ``columns`` has the place in the matrix of each site of ``alignment``.
        """
        if alignment.alphabet != "standard":
            return
        several = set(columns[alignment.site_states().sum(axis=1) > 2].tolist())
        for site in columns[~self.excluded[columns]].tolist():
            kind = self._types[site] or self._default_type
            if not (kind.startswith("un") or (kind.startswith("ord") and site not in several)):
                raise InputError(
                    f"{self.source} gives character {site + 1} the type {kind!r} (ctype, typeset or deftype), "
                    "and only unordered characters are supported. Remove the command, or exclude them."
                )

    def _name_things(self, command: str, body: str) -> None:
        if command == "charlabels":
            self._site_names |= {
                label_key(word): np.array([i]) for i, word in enumerate(words(body)[: self.sites])
            }
        elif command == "charstatelabels":
            for entry in _ENTRY.findall(body):
                number, label = [*words(entry.replace("/", " / ")), "/", "/"][:2]
                if label != "/" and number.isdecimal() and len(number) < 10 and 0 < int(number) <= self.sites:
                    self._site_names[label_key(label)] = np.array([int(number) - 1])
        elif command == "charset":
            self._charset(self._definition(command, body))
        elif command == "taxset" and self.taxa:
            found = self._definition(command, body)
            self._taxon_names[label_key(found.name)] = self._members(found, taxa=True)
        elif command == "codonposset":
            subsets = self._subsets(self._definition(command, body))
            names = {label: name for name, label in CODON_LABELS.items()}
            sites = {names.get(label, "noncoding"): members for label, _, members in subsets}
            self.codon_positions = Partition(dict(sorted(sites.items())), {})
        elif command in ("charpartition", "partition"):
            found = self._definition(command, body)
            if command == "partition":  # MrBayes counts the subsets first, and does not name them
                found = found._replace(body=found.body.partition(":")[2])
            self._definitions["charpartition", label_key(found.name)] = found
            self._partition = label_key(found.name) if found.default else self._partition
        elif command == "set":
            name = label_key(settings(body).get("partition", "default"))
            if name.isdecimal():  # MrBayes's own default is number 1
                names = {str(i): key for i, key in enumerate((key for _, key in self._definitions), 2)}
                self._partition = names.get(name)
            elif name != "default":
                self._partition = name

    def _choose_data(self, command: str, body: str) -> None:
        listed = _Definition("", False, False, _ONLY.sub("", body), f"The command {command} of {self.source}")
        only = bool(_ONLY.search(body))
        if command == "eliminate":
            self._eliminated[self._members(listed)] = True
        elif command in ("exclude", "include"):
            _mark(self._excluded, self._members(listed), command == "exclude", only)
        elif command in ("delete", "restore", "undelete") and self.taxa:
            listed = listed._replace(body=re.sub(r"/\s*(prune|cleartrees)\b", "", listed.body, flags=re.I))
            _mark(self._deleted, self._members(listed, taxa=True), command == "delete", only)
        elif command == "delete":
            self.deletes_unknown_taxa = True
        elif command in ("weights", "wts"):
            self._assume("wtset", listed)
        elif command == "ctype":
            self._assume("typeset", listed)
        elif command in _ASSUMPTIONS:
            found = self._definition(command, body)
            self._definitions[command, label_key(found.name)] = found
            if found.default:
                self._assume(command, found)
        elif command == "assume":
            for kind, name in settings(body).items():
                if kind in _ASSUMPTIONS:
                    self._assume(kind, self._defined(kind, name))
        elif command == "options":
            options = {key: value.lower() for key, value in settings(body).items()}
            self._default_type = options.get("deftype", self._default_type)
            if options.get("gapmode", "missing") != "missing":
                raise InputError(
                    f"{self.source} has gapmode={options['gapmode']}, but a gap is always missing data. "
                    "Remove the option, or code the gaps as a state of standard characters."
                )
        elif command == "lset" and (coding := settings(body).get("coding", "all").lower()) != "all":
            self.coding = coding
        elif command in ("execute", "reweight"):
            raise InputError(
                f"{self.source} has the command {command}, which may change the data and is not supported. "
                "Remove it, and put what it stands for in the file."
            )

    def _assume(self, kind: str, found: _Definition) -> None:
        if kind == "exset":
            _mark(self._excluded, self._members(found), True, only=True)
            return
        if found.name:  # a whole set replaces the one before, where ctype and weights add to it
            if kind == "typeset":
                self._types[:] = ""
            else:
                self._weights[:] = 1
        for label, _, members in self._subsets(found):
            if kind == "typeset":
                self._types[members] = label.lower()
            elif re.fullmatch(r"\d{1,12}\.?\d*|\.\d+", label, re.ASCII):
                self._weights[members] = float(label)
            else:
                raise InputError(f"{found.place} has the weight {label!r}. Write it as in '1: 1-300'.")

    def _charset(self, found: _Definition) -> None:
        prefix = _FILE_AND_TYPE.match(found.body)
        assert prefix is not None
        ranges = found.body[prefix.end() :].strip()
        if prefix[1]:
            self.charset_files[found.name] = unquoted(prefix[1].strip())
            ranges = "all" if ranges in ("", "*") else ranges
        if prefix[2]:
            self.charset_types[found.name] = prefix[2].upper()
        members = self._members(found._replace(body=ranges))
        if found.name in self.charsets and not np.array_equal(self.charsets[found.name], members):
            raise InputError(f"{self.source} has two charsets named {found.name!r}. Rename one.")
        self.charsets[found.name] = self._site_names[label_key(found.name)] = members

    def _definition(self, command: str, body: str) -> _Definition:
        if not (match := _DEFINITION.match(body)):
            raise InputError(
                f"{self.source} has '{command} {body.strip()[:40]}'. Write it as in '{command} name = ...;'."
            )
        name = unquoted(match[2]) or "untitled"
        default, vector = "*" in match[1] + match[3], "vector" in re.findall(r"\w+", match[3].lower())
        return _Definition(
            name, default, vector, body[match.end() :], f"The {command} {name!r} of {self.source}"
        )

    def _defined(self, kind: str, name: str) -> _Definition:
        if (kind, label_key(name)) not in self._definitions:
            raise InputError(f"{self.source} puts the {kind} {name!r} in force, but defines none. Add it.")
        return self._definitions[kind, label_key(name)]

    def _members(self, found: _Definition, taxa: bool = False) -> NDArray:
        count, named = (len(self.taxa), self._taxon_names) if taxa else (self.sites, self._site_names)
        if not found.vector:
            return set_members(found.body, count, found.place, named)
        marks = _vector(found, count)
        if not set(marks) <= {"0", "1"}:
            raise InputError(
                f"{found.place} is a vector of {listing(sorted(set(marks)))}. Give only 0 and 1."
            )
        return np.flatnonzero(np.array(marks) == "1")

    def _subsets(self, found: _Definition) -> Iterator[tuple[str, str, NDArray]]:
        """The label, the text and the sites of each entry of a list such as ``slow: 1-6, fast: 7-12``."""
        if found.vector:
            marks = np.array(_vector(found, self.sites))
            for label in dict.fromkeys(marks.tolist()):
                yield label, "", np.flatnonzero(marks == label)
            return
        remainder = np.ones(self.sites, bool)
        for entry in filter(str.strip, _ENTRY.findall(found.body)):
            label, listed = "", entry
            if match := _LABELLED.fullmatch(entry):  # IQ-TREE puts a subset's rate in braces after it
                label, listed = unquoted(match[1].strip()) + (match[3] or ""), match[2]
            named = self._site_names
            if "remainder" in listed.lower():
                named = named | {"remainder": np.flatnonzero(remainder)}
            members = set_members(listed, self.sites, found.place, named)
            remainder[members] = False
            yield label, listed, members


def _vector(found: _Definition, count: int) -> list[str]:
    """One mark for each site or taxon: the words of the body, or else its characters."""
    marks = words(found.body)
    marks = marks if len(marks) == count else list("".join(marks))
    if len(marks) != count:
        raise InputError(f"{found.place} is a vector of {len(marks)} entries. Give {count}.")
    return marks


def _mark(mask: NDArray, members: NDArray, value: bool, only: bool) -> None:
    """Set ``members`` to ``value`` and, with ``only``, all others to its opposite."""
    if only:
        mask[:] = not value
    mask[members] = value
