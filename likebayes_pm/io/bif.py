"""The Bayesian Interchange Format (BIF 0.15), as bnlearn, pgmpy, pyAgrum and JavaBayes write it."""

import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.text import FilePath, as_path, read_text, text_output

MAX_CHARACTERS = 2**27
MAX_PARENTS = 29
MAX_TABLE_ENTRIES = 2**24
"""For all the tables of one network together."""

_SUM_TOLERANCE = 2e-3  # three decimals of a few states; a sum further from one is a mistake
_ROUNDING = 1e-14

# Commas and bars only separate, like spaces. A lone quote or an open comment falls to the last group.
_WORD = r'(?:[^\s,|{}()\[\];"/]|/(?![/*]))+'
_BARE_STATE = rf"{_WORD}(?: {_WORD})*"  # written without quotes, which bnlearn would keep as part of it
_TOKEN = re.compile(
    rf'(?:[\s,|]+|//[^\n]*|/\*.*?\*/)*+(?:([{{}}()\[\];])|({_WORD})|"([^"\n]*)"|(.)|\Z)', re.DOTALL
)
_MARK, _BARE, _QUOTED, _STRAY = 1, 2, 3, 4
_NUMBERS = re.compile(r"[-+.\deE\s,]*+(?=;)", re.ASCII)
_NUMBER = re.compile(r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?", re.ASCII)
_PROPERTY = re.compile(r'(?:"[^"\n]*"|[^;])*+;')
_UNSUPPORTED_PROPERTY = re.compile(r'\s*"?(observed|credal-set)\s+(?![\s=])')

# bnlearn and pgmpy do not quote names, so a list of them is taken whole and split once its length is known.
_QUOTE, _COMMENT = r'"[^"\n]*"', r"//[^\n]*|/\*.*?(?:\*/|\Z)"
_UP_TO = {mark: re.compile(rf'(?:[^"/{mark}]++|{_QUOTE}|{_COMMENT}|["/])*+', re.DOTALL) for mark in "{};"}
_QUOTE_OR_COMMENT = re.compile(f"({_QUOTE})|{_COMMENT}", re.DOTALL)
_SPLITTERS = (
    re.compile(rf"(?:{_QUOTE}|[^,])++"),  # at commas
    re.compile(rf"{_QUOTE}|[^\s,|]++"),  # at spaces too
    re.compile(r"(?:[^,]|,(?=\S))++"),  # only at a comma and a space, between intervals such as (0,1]
)
_BEFORE_BAR = re.compile(rf"(?:{_QUOTE}|[^|])*+")

type Contents = tuple[dict[str, tuple[str, ...]], dict[str, tuple[str, ...]], dict[str, NDArray]]


class _Scanner:
    """The tokens of a file, one at a time."""

    def __init__(self, text: str, source: str) -> None:
        self.text, self.source = text, source
        self.jump(0)

    def jump(self, position: int) -> None:
        match = _TOKEN.match(self.text, position)
        assert match is not None  # the last alternatives match anything
        self.kind, self.end = match.lastindex, match.end()
        self.token = match[self.kind] if self.kind else ""
        self.start = match.start(self.kind) if self.kind else self.end

    def error(self, problem: str, position: int | None = None) -> InputError:
        line = self.text.count("\n", 0, self.start if position is None else position) + 1
        return InputError(f"Line {line} of {self.source} {problem}")

    def unexpected(self, wanted: str) -> InputError:
        found = f"has {self.token[:40]!r}" if self.kind else "ends the file"
        return self.error(f"{found} where BIF has {wanted}. Correct it, or export the network as BIF again.")

    def accept(self, token: str) -> bool:
        if found := self.at(token):
            self.jump(self.end)
        return found

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self.accept(token):
                raise self.unexpected(repr(token))

    def name(self) -> str:
        if self.kind not in (_BARE, _QUOTED):
            raise self.unexpected("a name")
        name = self.token
        self.jump(self.end)
        return name

    def enclosed(self, opening: str, closing: str, limit: str = "") -> str:
        """Take ``opening``, and return the text from there to ``closing``, with comments blanked.

        Given a ``limit``, it is the last ``closing`` before that mark, so names may hold brackets.
        """
        if not self.at(opening):
            raise self.unexpected(repr(opening))
        span = _UP_TO[limit or closing].match(self.text, self.end)
        assert span is not None  # it may be empty
        text = span[0]
        if "/" in text:
            text = _QUOTE_OR_COMMENT.sub(lambda found: found[1] or " " * len(found[0]), text)
        length = text.rfind(closing) if limit else len(text)
        if length < 0 or self.end + length == len(self.text):
            self.jump(span.end())
            raise self.unexpected(repr(closing))
        self.jump(self.end + length + 1)
        return text[:length]

    def at(self, token: str) -> bool:
        return self.kind in (_MARK, _BARE) and self.token.lower() == token

    def numbers(self) -> list[float]:
        if plain := _NUMBERS.match(self.text, self.start - (self.kind == _QUOTED)):
            try:
                found = list(map(float, plain[0].replace(",", " ").split()))
            except ValueError:
                pass  # token by token, the culprit gets named
            else:
                self.jump(plain.end() + 1)
                return found
        found = []
        while not self.accept(";"):
            if self.kind != _BARE or not _NUMBER.fullmatch(self.token):
                raise self.unexpected("a probability or ';'")
            found.append(float(self.name()))
        return found

    def skip_property(self) -> bool:
        if not self.at("property"):
            return False
        if found := _UNSUPPORTED_PROPERTY.match(self.text, self.end):
            raise self.error(
                f"has JavaBayes's property {found[1]!r}, which a network cannot hold. Remove it; evidence is "
                "given to each query."
            )
        if not (rest := _PROPERTY.match(self.text, self.end)):
            raise self.error("has a property that never ends. Close it with ';'.")
        self.jump(rest.end())
        return True


def _names(text: str, count: int) -> tuple[str, ...]:
    """The names in a list that should hold ``count``; if no way of splitting it does, those between commas."""
    first = None
    for splitter in _SPLITTERS:
        fields = [field for field in map(str.strip, splitter.findall(text)) if field]
        if all('"' not in field or re.fullmatch(_QUOTE, field) for field in fields):
            names = tuple(field[1:-1] if field[0] == '"' else " ".join(field.split()) for field in fields)
            if len(names) == count:
                return names
            first = first or names
    return first or ()


def _family(text: str, declared: Collection[str]) -> tuple[str, ...]:
    """A node and its parents, from ``child | a, b`` or the older ``child a b``."""
    child = _BEFORE_BAR.findall(text)[0]
    by_commas = _names(f"{child},{text[len(child) + 1 :]}", -1)
    by_spaces = tuple(word.strip('"') for word in _SPLITTERS[1].findall(text))
    spaces_fit = all(name in declared for name in by_spaces)
    return by_spaces if spaces_fit and not all(name in declared for name in by_commas) else by_commas


type _Entry = tuple[int, str, list[float]]
"""A position; "table", "default", or "(" and the parents' states; and the probabilities."""


def read_bif(path: FilePath) -> Contents:
    """Each node's states, its parents, and its table, with an axis for each parent and then for the node."""
    return parse_bif(read_text(path, MAX_CHARACTERS), str(as_path(path)))


def parse_bif(text: str, source: str = "the text") -> Contents:
    scanner = _Scanner(text, source)
    states: dict[str, tuple[str, ...]] = {}
    written: list[tuple[int, str, list[_Entry]]] = []
    while scanner.kind:
        position = scanner.start
        if scanner.at("network"):
            scanner.enclosed("network", "{")
            while scanner.skip_property():
                pass
            scanner.expect("}")
        elif scanner.at("variable"):
            if len(names := _names(scanner.enclosed("variable", "{"), 1)) != 1:
                raise scanner.error("has a variable without one name. Give it one.", position)
            if (node := names[0]) in states:
                raise scanner.error(f"declares {node!r} again. Keep one declaration.", position)
            states[node] = _variable(scanner, node)
        elif scanner.accept("probability"):
            written.append((position, scanner.enclosed("(", ")", limit="{"), _entries(scanner)))
        elif not scanner.accept(";"):
            raise scanner.unexpected("'network', 'variable' or 'probability'")
    blocks: dict[str, tuple[int, tuple[str, ...], list[_Entry]]] = {}
    for position, heading, rows in written:
        if not (family := _family(heading, states)):
            raise scanner.error("has a probability block without a node. Name one.", position)
        if family[0] in blocks:
            raise scanner.error(f"gives a second table for {family[0]!r}. Keep one.", position)
        blocks[family[0]] = position, family[1:], rows
    if (lacking := [node for node in states if node not in blocks]) or not states:
        what = f"no probability block for {listing(lacking)}" if states else "no variables"
        raise InputError(f"{source} has {what}. Check that the file is whole.")
    entries = 0
    for node, (position, parents, _) in blocks.items():
        family = (*parents, node)
        if unknown := [member for member in family if member not in states]:
            raise scanner.error(
                f"names {listing(unknown)}, which no variable block declares. Add one.", position
            )
        if len(set(family)) < len(family):
            raise scanner.error(f"names a node twice in the family of {node!r}. Name each once.", position)
        entries += math.prod(len(states[member]) for member in family[-MAX_PARENTS - 1 :])
        if entries > MAX_TABLE_ENTRIES or len(parents) > MAX_PARENTS:
            problem = (
                f"passes the limit of {MAX_PARENTS} parents, or of {MAX_TABLE_ENTRIES:,} entries in all,"
            )
            raise scanner.error(f"{problem} at {node!r}. Give it fewer parents.", position)
    tables = {node: _table(scanner, states, node, *blocks[node]) for node in states}
    return states, {node: blocks[node][1] for node in states}, tables


def _variable(scanner: _Scanner, node: str) -> tuple[str, ...]:
    while scanner.skip_property():
        pass
    position = scanner.start
    scanner.expect("type", "discrete", "[")
    count = scanner.name()
    scanner.expect("]")
    wanted = int(count) if re.fullmatch(r"[0-9]{1,9}", count) else -1
    labels = _names(scanner.enclosed("{", "}"), wanted)
    if not 0 < len(labels) == wanted or len(set(labels)) < len(labels):
        problem = f"declares {count[:20]} states for {node!r} and lists {listing(labels)}."
        raise scanner.error(f"{problem} List that many different ones, with commas between them.", position)
    while scanner.accept(";") or scanner.skip_property():
        pass
    scanner.expect("}")
    return labels


def _entries(scanner: _Scanner) -> list[_Entry]:
    scanner.expect("{")
    entries: list[_Entry] = []
    while not scanner.accept("}"):
        position, word = scanner.start, scanner.token.lower()
        if scanner.at("("):
            entries.append((position, "(" + scanner.enclosed("(", ")", limit=";"), scanner.numbers()))
        elif scanner.accept("table") or scanner.accept("default"):
            entries.append((position, word, scanner.numbers()))
        elif not scanner.skip_property():
            raise scanner.unexpected("'table', 'default', '(' or '}'")
    return entries


def _table(
    scanner: _Scanner,
    states: Mapping[str, tuple[str, ...]],
    node: str,
    start: int,
    parents: tuple[str, ...],
    entries: list[_Entry],
) -> NDArray:
    shape = [len(states[member]) for member in (*parents, node)]
    table, default = np.full(shape, np.nan), None
    codes = [{label: code for code, label in enumerate(states[parent])} for parent in parents]
    seen: dict[Any, int] = {}
    for position, word, values in entries:
        key: Any = _names(word[1:], len(parents)) if word.startswith("(") else word
        if len(values) != (wanted := table.size if key == "table" else shape[-1]):
            problem = f"has {len(values)} probabilities for {node!r}. Give {wanted}, with decimal points."
            raise scanner.error(problem, position)
        if (
            key in seen
            or (key == "table" and seen.keys() - {"default"})
            or (key != "default" and "table" in seen)
        ):
            raise scanner.error(f"repeats probabilities of {node!r}. Give each row once.", position)
        seen[key] = position
        if key == "default":
            default = values
        elif key == "table":  # the node varies slowest, then its parents in turn
            table = np.moveaxis(np.reshape(values, [shape[-1], *shape[:-1]]), 0, -1).copy()
        elif len(key) == len(parents) and all(map(dict.__contains__, codes, key)):
            table[tuple(map(dict.__getitem__, codes, key))] = values
        else:
            problem = f"has the row ({listing(key)}). Give one declared state of each of {listing(parents)}."
            raise scanner.error(problem, position)
    if default is not None:
        table[np.isnan(table[..., 0])] = default
    with np.errstate(all="ignore"):
        sums = table.sum(axis=-1, keepdims=True)
    bad = ~(abs(sums[..., 0] - 1) <= _SUM_TOLERANCE) | (table < 0).any(axis=-1)
    if bad.any():
        cell = tuple(np.argwhere(bad)[0])
        row = tuple(states[parent][code] for parent, code in zip(parents, cell, strict=True))
        found = (
            "no probabilities" if np.isnan(table[cell]).all() else f"the probabilities {listing(table[cell])}"
        )
        given = f" given ({listing(row)})" if parents else ""
        position = seen.get(row, start)
        raise scanner.error(
            f"has {found} for {node!r}{given}. Give ones from 0 to 1 that sum to 1.", position
        )
    return np.where(abs(sums - 1) > _ROUNDING, table / sums, table)


def _quoted(label: Any, bare: str = _WORD) -> str:
    text = str(label)
    if re.search(r'["\n\r\0]', text):
        raise InputError(
            f"BIF cannot hold the name {text!r}. Remove its quotes and line breaks, or use save."
        )
    return text if re.fullmatch(bare, text) else f'"{text}"'


def bif_text(
    states: Mapping[str, Sequence[Any]], parents: Mapping[str, Sequence[str]], tables: Mapping[str, NDArray]
) -> str:
    labels = {node: [_quoted(label, _BARE_STATE) for label in own] for node, own in states.items()}
    lines = ["network unknown {", "}"]
    for node, own in labels.items():
        lines += [
            f"variable {_quoted(node)} {{",
            f"  type discrete [ {len(own)} ] {{ {', '.join(own)} }};",
            "}",
        ]
    for node, family in parents.items():
        given = f" | {', '.join(map(_quoted, family))}" if family else ""
        lines.append(f"probability ( {_quoted(node)}{given} ) {{")
        rows = tables[node].reshape(-1, len(labels[node])).tolist()
        for key, row in zip(itertools.product(*(labels[parent] for parent in family)), rows, strict=True):
            lines.append(f"  {f'({", ".join(key)})' if family else 'table'} {', '.join(map(repr, row))};")
        lines.append("}")
    return "\n".join(lines) + "\n"


def write_bif(
    states: Mapping[str, Sequence[Any]],
    parents: Mapping[str, Sequence[str]],
    tables: Mapping[str, NDArray],
    path: FilePath,
    overwrite: bool = False,
) -> None:
    """Write what `read_bif` returns, atomically, and compressed if the name says so."""
    with text_output(path, overwrite) as file:
        file.write(bif_text(states, parents, tables))
