"""Character matrices in NEXUS files, with MrBayes's mixed data and charsets."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.alignments import Alignment, check_size, encode
from likebayes_pm.io.nexus import QUOTED, commands, settings, site_ranges, unquoted, words
from likebayes_pm.io.phylip import fill_dots, fill_matches

_ROW = re.compile(rf"\s*({QUOTED}|\S+)(.*)")
_POLYMORPHISM = re.compile(r"[({]([^(){}]*)[)}]")
_MIXED = re.compile(r"mixed\s*\(([^()]*)\)", re.IGNORECASE)
_KINDS = {"dna": "dna", "rna": "dna", "nucleotide": "dna", "protein": "protein"}
_KINDS |= {"standard": "standard", "restriction": "standard", "binary": "standard"}
_PLACEHOLDERS = 128


@dataclass
class _Matrix:
    options: dict[str, str]
    mixed: str
    body: str
    charsets: dict[str, str] = field(default_factory=dict)

    def count(self, key: str, source: object) -> int:
        if not re.fullmatch(r"[1-9]\d{0,11}", self.options.get(key, "")):
            raise InputError(
                f"{source} gives no valid {key} before its matrix. Add 'dimensions ntax=… nchar=…;'."
            )
        return int(self.options[key])

    def parts(self, source: object) -> list[tuple[str, str]]:
        """The data type and the range of sites of each part."""
        if not self.mixed:
            return [(self.options.get("datatype", "").lower(), f"1-{self.count('nchar', source)}")]
        found = re.findall(r"([A-Za-z]+)\s*:([^A-Za-z]*)", self.mixed)
        return [(kind.lower(), sites.strip(" ,\n\t")) for kind, sites in found]


def parse_nexus(text: str, source: object, alphabet: Any, part: str | int | None) -> Alignment:
    matrices = _matrices(text, source)
    parts = [(matrix, kind, sites) for matrix in matrices for kind, sites in matrix.parts(source)]
    chosen = [
        found
        for number, found in enumerate(parts, 1)
        if part is None
        or str(part).lower() in (str(number), found[1], found[0].options.get("title", "").lower())
    ]
    if len({(id(matrix), kind) for matrix, kind, _ in chosen}) != 1:
        listed = "; ".join(f"{i}: {kind} sites {sites}" for i, (_, kind, sites) in enumerate(parts, 1))
        raise InputError(
            f"{source} has the parts {listed}. Pick one by its number or type, as in "
            "read_alignment(path, part=1)."
        )
    matrix, kind, _ = chosen[0]
    if kind and kind not in _KINDS:
        raise InputError(f"{source} has datatype={kind}. Give DNA, RNA, protein or standard data.")
    sites = matrix.count("nchar", source)
    sequences, polymorphisms = _rows(matrix, source)
    columns = site_ranges(" ".join(ranges for *_, ranges in chosen), sites, f"The datatype of {source}")
    if len(columns) < sites:
        sequences = {name: "".join(map(row.__getitem__, columns)) for name, row in sequences.items()}
    charsets: dict[str, NDArray] = {}
    for name, ranges in matrix.charsets.items():
        charsets[name] = site_ranges(ranges, sites, f"Charset {name!r} of {source}", charsets)
    kept = {name: np.flatnonzero(np.isin(columns, members)) for name, members in charsets.items()}
    alignment = encode(sequences, alphabet or _KINDS.get(kind), source, polymorphisms)
    return replace(alignment, charsets={name: members for name, members in kept.items() if len(members)})


def _matrices(text: str, source: object) -> list[_Matrix]:
    matrices: list[_Matrix] = []
    options: dict[str, str] = {}
    mixed = ""
    for block, name, body in commands(text, source):
        if name == "begin":
            options, mixed = {key: options[key] for key in options.keys() & {"ntax"}}, ""
        elif name == "charset" and matrices and "=" in body:
            title, _, ranges = body.partition("=")
            if names := [word for word in words(title) if word != "*"]:
                linked = [m for m in matrices if m.options.get("title", "=") in " ".join(names[1:])]
                (linked or matrices)[-1].charsets[names[0]] = ranges
        elif block not in ("taxa", "data", "characters"):
            continue
        elif name in ("dimensions", "format"):
            options |= settings(body)
            mixed = match[1] if (match := _MIXED.search(body)) else mixed
        elif name == "title":
            options["title"] = unquoted(body.strip())
        elif name == "matrix":
            matrices.append(_Matrix(dict(options), mixed, body))
    if not matrices:
        raise InputError(f"{source} has no matrix. Give a NEXUS file with a data or characters block.")
    return matrices


def _rows(matrix: _Matrix, source: object) -> tuple[dict[str, str], dict[str, str]]:
    """Each taxon's characters, and the states behind the placeholders that stand for {01} or (AG)."""
    options, taxa, sites = matrix.options, matrix.count("ntax", source), matrix.count("nchar", source)
    check_size(taxa, sites, source)
    for key in options.keys() & {"transpose", "nolabels", "tokens", "respectcase"}:
        if key != "respectcase" or options.get("symbols", "").upper() != options.get("symbols", ""):
            raise InputError(
                f"{source} uses the format option {key}, which is not supported. Export it without."
            )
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
    sequences = {name: sequence.translate(translation) for name, sequence in records}
    return sequences, {mark: states for states, mark in marks.items()}
