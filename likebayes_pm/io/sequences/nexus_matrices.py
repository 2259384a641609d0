"""Character matrices in NEXUS files, with MrBayes's mixed data."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, counted, listing, warn
from likebayes_pm.io.nexus import QUOTED, Command, commands, label_key, set_members, settings, unquoted, words
from likebayes_pm.io.sequences.alignment import check_size, encode, sets_among
from likebayes_pm.io.sequences.mixed_alignment import assemble
from likebayes_pm.io.sequences.nexus_sets import Sets
from likebayes_pm.io.sequences.phylip import fill_dots, fill_matches

_ROW = re.compile(rf"\s*({QUOTED}|\S+)(.*)")
_POLYMORPHISM = re.compile(r"[({]([^(){}]*)[)}]")
_MIXED = re.compile(r"mixed\s*\(([^()]*)\)", re.IGNORECASE)
_KINDS = {"dna": "dna", "rna": "dna", "nucleotide": "dna", "protein": "protein"}
_KINDS |= {"standard": "standard", "restriction": "standard", "binary": "standard"}
_UNCHOSEN = "unchosen"
_PLACEHOLDERS = 128  # the characters beyond ASCII, each of which can stand for one polymorphism
_LINK = re.compile(rf"characters\s*=\s*({QUOTED}|[^\s)]+)", re.IGNORECASE)
# The values that these options of the format command may have.
_PLAIN_FORMAT = {
    "transpose": "no",
    "nolabels": "no",
    "tokens": "no",
    "items": "states",
    "statesformat": "statespresent",
}


@dataclass
class _Matrix:
    options: dict[str, str]
    mixed: str
    body: str
    taxlabels: list[str]
    commands: list[Command] = field(default_factory=list)
    """The other commands of its block, and those of later blocks that apply to it."""

    def count(self, key: str, source: object) -> int:
        if not re.fullmatch(r"[1-9]\d{0,11}", self.options.get(key, "")):
            raise InputError(
                f"{source} gives no valid {key} before its matrix. Add 'dimensions ntax=… nchar=…;'."
            )
        return int(self.options[key])

    def parts(self, source: object) -> list[tuple[str, str]]:
        """The data type and the range of sites of each part."""
        if not self.mixed:
            # Symbols without a type are standard data, unless they are just the bases.
            symbols = set(self.options.get("symbols", "").upper()) - set("ACGTUN -?")
            kind = self.options.get("datatype", "standard" if symbols else "")
            return [(kind.lower(), f"1-{self.count('nchar', source)}")]
        found = re.findall(r"([A-Za-z]+)\s*:([^A-Za-z]*)", self.mixed)
        return [(kind.lower(), sites.strip(" ,\n\t")) for kind, sites in found]


def parse_nexus(text: str, source: object, alphabet: Any, part: str | int | None) -> Any:
    """An `Alignment`, or a `MixedAlignment` of a matrix with several types of data."""
    matrices = _matrices(text, source)
    parts = [(matrix, kind, sites) for matrix in matrices for kind, sites in matrix.parts(source)]
    chosen = [
        found
        for number, found in enumerate(parts, 1)
        if part is None
        or str(part).lower() in (str(number), found[1], found[0].options.get("title", "").lower())
    ]
    kinds = {_KINDS.get(kind, kind) for _, kind, _ in chosen}
    if len({id(matrix) for matrix, *_ in chosen}) != 1 or (alphabet is not None and len(kinds) > 1):
        listed = "; ".join(f"{i}: {kind} sites {sites}" for i, (_, kind, sites) in enumerate(parts, 1))
        raise InputError(
            f"{source} has the parts {listed}. Pick one by its number or type, as in "
            "read_alignment(path, part=1) or --part 1."
        )
    if unknown := sorted(kinds - {"", *_KINDS}):
        raise InputError(f"{source} has datatype={unknown[0]}. Give DNA, RNA, protein or standard data.")
    matrix = chosen[0][0]
    sites = matrix.count("nchar", source)
    sequences, polymorphisms = _rows(matrix, source)
    kind_of = _site_kinds(chosen, sites, source, whole=part is None)
    columns = np.flatnonzero(kind_of != _UNCHOSEN)
    sets = Sets(sites, matrix.taxlabels or list(sequences), source)
    sets.run(matrix.commands)
    kept, deleted = columns[~sets.excluded[columns]], sets.deleted_taxa()
    gone = set(map(label_key, deleted))
    sequences = {name: row for name, row in sequences.items() if label_key(name) not in gone}
    if not (len(kept) and sequences):
        raise InputError(f"{source} leaves out all of its {'taxa' if len(kept) else 'sites'}. Restore some.")
    pieces = []
    for kind in dict.fromkeys(kind_of[kept]):
        own, rows = kept[kind_of[kept] == kind], sequences
        if len(own) < sites:
            rows = {name: "".join(map(row.__getitem__, own)) for name, row in sequences.items()}
        block = encode(rows, alphabet or kind or None, source, polymorphisms)
        sets.refuse_typed(block, own)
        pieces.append((block, np.searchsorted(columns, own)))
    if sets.coding and any(block.alphabet == "standard" for block, _ in pieces):
        warn(
            f"{source} has 'lset coding={sets.coding}', which says that some patterns were never recorded. "
            "The model is not taken from the file: Mkv or +ASC allows for missing constant characters."
        )
    left_out = []
    if len(kept) < len(columns):
        left_out.append(counted(len(columns) - len(kept), "site"))
    if deleted:
        left_out.append(f"the taxa {listing(deleted)}")
    if left_out:
        warn(f"Left out, as {source} asks: {' and '.join(left_out)}.")
    partitions = {"charsets": sets.charpartition(required=False), "codon": sets.codon_positions}
    return assemble(
        pieces,
        len(columns),
        sets_among(kept, sets.charsets),
        {key: sets_among(kept, parts.sites) for key, parts in partitions.items() if parts},
        partitions["charsets"].models if partitions["charsets"] else {},
    )


def _site_kinds(parts: list[tuple[_Matrix, str, str]], sites: int, source: object, whole: bool) -> NDArray:
    """The alphabet of each site. If the ``whole`` matrix is read, every site must have one."""
    kind_of = np.full(sites, _UNCHOSEN, object)
    for _, kind, ranges in parts:
        members, alphabet = set_members(ranges, sites, f"The datatype of {source}"), _KINDS.get(kind, "")
        if len(twice := members[~np.isin(kind_of[members], [_UNCHOSEN, alphabet])]):
            raise InputError(
                f"The datatype of {source} gives site {twice[0] + 1} two types. Correct its ranges."
            )
        kind_of[members] = alphabet
    if whole and len(untyped := np.flatnonzero(kind_of == _UNCHOSEN)):
        raise InputError(f"The datatype of {source} gives site {untyped[0] + 1} no type. Correct its ranges.")
    return kind_of


def _matrices(text: str, source: object) -> list[_Matrix]:
    matrices: list[_Matrix] = []
    options: dict[str, str] = {}
    own: list[Command] = []
    early: list[Command] = []
    taxlabels: list[str] = []
    mixed, link = "", None
    for command in commands(text, source):
        block, name, body = command
        if name == "begin":
            options = {"ntax": options["ntax"]} if "ntax" in options else {}  # a taxa block sets it for all
            mixed, own, link = "", [], None
        elif block not in ("taxa", "data", "characters"):
            if name == "link":
                link = _LINK.search(body) or link
            elif matrices:
                title = _LINK.search(body.partition(")")[0]) or link
                _linked(matrices, title and unquoted(title[1])).commands.append(command)
            else:
                early.append(command)
        elif name in ("dimensions", "format"):
            options |= settings(body)
            mixed = match[1] if (match := _MIXED.search(body)) else mixed
        elif name == "title":
            options["title"] = unquoted(body.strip())
        elif name == "taxlabels":
            taxlabels = words(body)
        elif name == "matrix":
            matrices.append(_Matrix(dict(options), mixed, body, taxlabels, own))
        else:
            own.append(command)
    if not matrices:
        raise InputError(f"{source} has no matrix. Give a NEXUS file with a data or characters block.")
    matrices[0].commands += early
    return matrices


def _linked(matrices: list[_Matrix], title: str | None) -> _Matrix:
    """The matrix of this title, or else the latest."""
    titled = [m for m in matrices if title and label_key(m.options.get("title", "")) == label_key(title)]
    return (titled or matrices)[-1]


def _check_format(options: dict[str, str], source: object) -> None:
    unsupported = [
        key for key, plain in _PLAIN_FORMAT.items() if options.get(key, plain).lower().strip("()") != plain
    ]
    if options.get("labels", "").lower() in ("no", "right"):
        unsupported.append("labels")
    symbols = options.get("symbols", "")
    if options.get("respectcase", "no").lower() != "no" and symbols.upper() != symbols:
        unsupported.append("respectcase")
    if unsupported:
        raise InputError(
            f"{source} uses the format option {unsupported[0]}, which is not supported. Export it without."
        )


def _rows(matrix: _Matrix, source: object) -> tuple[dict[str, str], dict[str, str]]:
    """Each taxon's characters, and the states behind the placeholders that stand for {01} or (AG)."""
    options, taxa, sites = matrix.options, matrix.count("ntax", source), matrix.count("nchar", source)
    check_size(taxa, sites, source)
    _check_format(options, source)
    marks: dict[str, str] = {}

    def placeholder(match: re.Match) -> str:
        if len(marks) == _PLACEHOLDERS:
            raise InputError(f"{source} has over {_PLACEHOLDERS} kinds of polymorphism. Write some as '?'.")
        return marks.setdefault("".join(sorted(set(match[1].upper()) - {","})), chr(128 + len(marks)))

    interleaved = options.get("interleave", "no").lower() != "no"
    pieces: dict[str, list[str]] = {}
    name, length = "", sites
    for line in matrix.body.split("\n"):
        if not (row := _ROW.match(line) if line.strip() else None):
            continue
        if interleaved or length >= sites or unquoted(row[1]) in pieces:
            name, line, length = unquoted(row[1]), row[2], 0
            if name in pieces and not interleaved:
                raise InputError(
                    f"{source} has two rows for {name!r}. Rename one, or add 'interleave' to format."
                )
        line = "".join(line.split())
        if not line.isascii():
            raise InputError(
                f"Sequence {name!r} of {source} has a character that is not plain ASCII. Replace it."
            )
        pieces.setdefault(name, []).append(_POLYMORPHISM.sub(placeholder, line))
        length += len(pieces[name][-1])
    records = [(name, "".join(parts)) for name, parts in pieces.items()]
    for name, sequence in records:
        if len(sequence) != sites:
            raise InputError(
                f"{source} declares nchar={sites}, but {name[:40]!r} has {len(sequence)} sites. Correct it, "
                "quote a name that has spaces, or add 'interleave' to format."
            )
    if len(records) != taxa:
        raise InputError(f"{source} declares ntax={taxa}, but has {len(records)} sequences. Correct either.")
    if "matchchar" in options:
        records = fill_matches(records, options["matchchar"])
    elif "." not in (options.get("gap"), options.get("missing")):
        records = fill_dots(records)
    table = {}
    for symbol, meant in re.findall(r"(\S)\s*=\s*([({][^(){}]*[)}]|\S)", options.get("equate", "")):
        table[symbol] = _POLYMORPHISM.sub(placeholder, meant.replace(" ", ""))
    table |= {options[key][:1]: to for key, to in (("gap", "-"), ("missing", "?")) if options.get(key)}
    translation = {
        ord(case(old)): new for old, new in table.items() if old.isascii() for case in (str.lower, str.upper)
    }
    # A row may be named by its taxon's number.
    numbered = {str(number): label for number, label in enumerate(matrix.taxlabels, 1)}
    if pieces.keys() <= numbered.keys() and not pieces.keys() <= set(matrix.taxlabels):
        records = [(numbered[name], sequence) for name, sequence in records]
    sequences = {name: sequence.translate(translation) for name, sequence in records}
    return sequences, {mark: states for states, mark in marks.items()}
