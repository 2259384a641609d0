"""The syntax of NEXUS (Maddison et al. 1997): comments, quoted words, commands and blocks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError

QUOTED = r"'(?:[^']|'')*+'"
_WORD = re.compile(rf"""{QUOTED}|"[^"]*"|[=,]|[^\s=,]+""")
# An apostrophe opens a quotation only at the start of a word, so that 3'UTR is a name.
_MARK = re.compile(r"[\[;]|'(?<![^\s(),=\]]')(?:[^']|'')*+'")
_BRACKET = re.compile(r"[\[\]]")
_RANGE = re.compile(r"(\d{1,10})(?:-(\d{1,10}|\.)(?:[\\/](\d{1,10}))?)?")
_NEWICK_WORD, _NEXUS_WORD = re.compile(r"[\w./|+-]*"), re.compile(r"[\w.|]*")

UNROOTED = "[&U]"
"""The one comment that is kept, since it says what the tree after it means."""


class Command(NamedTuple):
    block: str
    name: str
    body: str


def is_nexus(text: str) -> bool:
    return text.lstrip()[: len("#NEXUS")].upper() == "#NEXUS"


def quoted(name: str, nexus: bool = True) -> str:
    """``name`` as one word of a NEXUS file, or of a Newick file, in which - / and + are not punctuation."""
    plain = _NEXUS_WORD if nexus else _NEWICK_WORD
    return name if plain.fullmatch(name) else "'" + name.replace("'", "''") + "'"


def taxa_block(taxa: Sequence[str]) -> str:
    labels = "".join(f"\t\t{quoted(taxon)}\n" for taxon in taxa)
    return f"begin taxa;\n\tdimensions ntax={len(taxa)};\n\ttaxlabels\n{labels}\t;\nend;\n"


def unquoted(word: str) -> str:
    if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"":
        return word[1:-1].replace(word[0] * 2, word[0])
    return word


def words(text: str) -> list[str]:
    return [unquoted(word) for word in _WORD.findall(text)]


def settings(text: str) -> dict[str, str]:
    """The ``key=value`` pairs of a command, by lower-case key; a bare key has the value "yes"."""
    found, parts = {}, [*words(text), "", ""]
    for i, word in enumerate(parts[:-2]):
        if "=" not in (word, parts[i - 1]):
            found[word.lower()] = parts[i + 2] if parts[i + 1] == "=" else "yes"
    return found


def statements(text: str, source: object) -> Iterator[str]:
    """The parts of ``text`` between semicolons, without comments, which may be nested."""
    pieces, start, at = [], 0, 0
    while mark := _MARK.search(text, at):
        at = mark.end()
        if mark[0] not in ("[", ";"):
            continue
        pieces.append(text[start : mark.start()])
        if mark[0] == "[":
            at = _end_of_comment(text, mark.start(), source)
        if text[mark.start() : at].upper() == UNROOTED:
            pieces.append(UNROOTED)
        start = at
        if mark[0] == ";":
            yield "".join(pieces)
            pieces = []
    yield "".join([*pieces, text[start:]])


def _end_of_comment(text: str, start: int, source: object) -> int:
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] == "[" else -1
        if depth == 0:
            return bracket.end()
    line = text.count("\n", 0, start) + 1
    raise InputError(f"The '[' on line {line} of {source} is never closed. End the comment with ']'.")


def commands(text: str, source: object) -> Iterator[Command]:
    """The commands of a NEXUS file. Names of blocks and commands come in lower case."""
    block = ""
    for statement in statements(text.lstrip()[len("#NEXUS") :], source):
        name, body = [*statement.split(None, 1), "", ""][:2]
        if "*" in name:  # as in exset*name
            name, body = name.partition("*")[0], statement[statement.index("*") :]
        if name.lower() == "begin":
            block = body.strip().lower()
        if name:
            yield Command(block, name.lower(), body)


def label_key(label: str) -> str:
    """NEXUS tells names apart by neither letter case nor underscores for spaces."""
    return label.lower().replace(" ", "_")


def set_members(text: str, count: int, what: str, named: Mapping[str, NDArray] | None = None) -> NDArray:
    r"""The sites or taxa, counted from 0, that text such as ``1-300\3 450-.`` counts from 1.

    ``named`` has the sets and labels that the text may use, by their `label_key`.
    """
    chosen, named = np.zeros(count, bool), named or {}
    for word in words(re.sub(r"(?<=\S)\s*+([-\\/])\s*+(?=[\w.])", r"\1", text)):
        key = label_key(word)
        # A number is a position, even where a taxon or set has it as its name.
        is_position = key.isdecimal() and len(key) < 10 and int(key) <= count
        if key == "all" or (key in named and not is_position):
            chosen[named.get(key, slice(None))] = True
        elif word != ",":
            ends = [str(named[end][0] + 1) if _is_label(end, named) else end for end in key.split("-")]
            chosen[_range("-".join(ends), count, f"{what} lists {word[:60]!r}")] = True
    return np.flatnonzero(chosen)


def _is_label(word: str, named: Mapping[str, NDArray]) -> bool:
    return not word.isdecimal() and len(named.get(word, ())) == 1


def _range(word: str, count: int, place: str) -> slice:
    if match := _RANGE.fullmatch(str(count) if word == "." else word):
        first, step = int(match[1]), int(match[3] or 1)
        last = count if match[2] == "." else int(match[2] or first)
        if 1 <= first <= last <= count and step:
            return slice(first - 1, last, step)
    raise InputError(rf"{place}. Give the name of a set, or numbers from 1 to {count}, as in 1-300 or 3-.\3.")
