"""The syntax of NEXUS (Maddison et al. 1997): comments, quoted words, commands and blocks."""

import re
from collections.abc import Iterator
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


class Command(NamedTuple):
    block: str
    name: str
    body: str


def is_nexus(text: str) -> bool:
    return text.lstrip()[:6].upper() == "#NEXUS"


def quoted(name: str) -> str:
    """``name`` as one word of a Newick or NEXUS file."""
    return name if re.fullmatch(r"[\w./|+-]*", name) else "'" + name.replace("'", "''") + "'"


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
    """The stretches of ``text`` between semicolons, without comments, which may be nested."""
    pieces, start, at = [], 0, 0
    while mark := _MARK.search(text, at):
        at = mark.end()
        if mark[0] not in ("[", ";"):
            continue
        pieces.append(text[start : mark.start()])
        depth = int(mark[0] == "[")
        while depth:
            if not (bracket := _BRACKET.search(text, at)):
                line = text.count("\n", 0, mark.start()) + 1
                raise InputError(
                    f"The '[' on line {line} of {source} is never closed. End the comment with ']'."
                )
            at, depth = bracket.end(), depth + (1 if bracket[0] == "[" else -1)
        start = at
        if mark[0] == ";":
            yield "".join(pieces)
            pieces = []
    yield "".join([*pieces, text[start:]])


def commands(text: str, source: object) -> Iterator[Command]:
    """The commands of a NEXUS file. Names of blocks and commands come in lower case."""
    block = ""
    for statement in statements(text.lstrip()[6:], source):
        name, body = [*statement.split(None, 1), "", ""][:2]
        if name.lower() == "begin":
            block = body.strip().lower()
        if name:
            yield Command(block, name.lower(), body)


def site_ranges(text: str, sites: int, what: str, known: dict[str, NDArray] | None = None) -> NDArray:
    r"""The sites, counted from 0, that text such as ``1-300\3 450-.`` or a ``known`` name counts from 1."""
    chosen = np.zeros(sites, bool)
    named = {name.lower(): members for name, members in (known or {}).items()}
    for word in words(re.sub(r"(?<=[\d.])\s*([-\\/])\s*(?=[\d.])", r"\1", text.replace(",", " "))):
        if word.lower() in named or word.lower() == "all":
            chosen[named.get(word.lower(), slice(None))] = True
            continue
        match = _RANGE.fullmatch(word)
        first, step = (int(match[1]), int(match[3] or 1)) if match else (0, 0)
        last = 0 if not match else sites if match[2] == "." else int(match[2] or first)
        if not (1 <= first <= last <= sites and step):
            raise InputError(rf"{what} lists {word!r}. Give sites from 1 to {sites}, as in 1-300 or 3-.\3.")
        chosen[first - 1 : last : step] = True
    return np.flatnonzero(chosen)
