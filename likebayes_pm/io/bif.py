"""The Bayesian Interchange Format (BIF 0.15), as bnlearn, pgmpy, pyAgrum and JavaBayes write it."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.text import FilePath, as_path, read_text, text_output

MAX_CHARACTERS = 2**27
MAX_PARENTS = 29
MAX_TABLE_ENTRIES = 2**24
"""The most entries that the tables of one network may have together."""

_SUM_TOLERANCE = 2e-3  # three decimals of a few states; a sum further from one is a mistake
_ROUNDING = 1e-14

# Commas and bars only separate, like spaces. A lone quote or an open comment falls to the last group.
_WORD = r'(?:[^\s,|{}()\[\];"/]|/(?![/*]))+'
_TOKEN = re.compile(
    rf'(?:[\s,|]+|//[^\n]*|/\*.*?\*/)*+(?:([{{}}()\[\];])|({_WORD})|"([^"\n]*)"|(.)|\Z)', re.DOTALL
)
_MARK, _BARE, _QUOTED, _STRAY = 1, 2, 3, 4
_NUMBERS = re.compile(r"[-+.\deE\s,]*+(?=;)", re.ASCII)
_NUMBER = re.compile(r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?", re.ASCII)
_PROPERTY = re.compile(r'(?:"[^"\n]*"|[^;])*+;')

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
        found = self.kind in (_MARK, _BARE) and self.token.lower() == token
        if found:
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

    def names(self, closing: str) -> tuple[str, ...]:
        found = []
        while not self.accept(closing):
            found.append(self.name())
        return tuple(found)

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
        if self.kind != _BARE or self.token.lower() != "property":
            return False
        if not (rest := _PROPERTY.match(self.text, self.end)):
            raise self.error("has a property that never ends. Close it with ';'.")
        self.jump(rest.end())
        return True


type _Entry = tuple[int, str | tuple[str, ...], list[float]]
"""A position; "table", "default" or the parents' states; and the probabilities."""


def read_bif(path: FilePath) -> Contents:
    """Each node's states, its parents, and its table, with an axis for each parent and then for the node."""
    return parse_bif(read_text(path, MAX_CHARACTERS), str(as_path(path)))


def parse_bif(text: str, source: str = "the text") -> Contents:
    scanner = _Scanner(text, source)
    states: dict[str, tuple[str, ...]] = {}
    blocks: dict[str, tuple[int, tuple[str, ...], list[_Entry]]] = {}
    while scanner.kind:
        position = scanner.start
        if scanner.accept("network"):
            scanner.names("{")
            while scanner.skip_property():
                pass
            scanner.expect("}")
        elif scanner.accept("variable"):
            if (node := scanner.name()) in states:
                raise scanner.error(f"declares {node!r} again. Keep one declaration.", position)
            states[node] = _variable(scanner, node)
        elif scanner.accept("probability"):
            scanner.expect("(")
            if (node := scanner.name()) in blocks:
                raise scanner.error(f"gives a second table for {node!r}. Keep one.", position)
            blocks[node] = position, scanner.names(")"), _entries(scanner)
        elif not scanner.accept(";"):
            raise scanner.unexpected("'network', 'variable' or 'probability'")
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
    scanner.expect("{")
    while scanner.skip_property():
        pass
    position = scanner.start
    scanner.expect("type", "discrete", "[")
    count = scanner.name()
    scanner.expect("]", "{")
    labels = scanner.names("}")
    if count.lstrip("0") != str(len(labels)) or len(set(labels)) < len(labels):
        problem = f"declares {count[:20]} states for {node!r} and lists {listing(labels)}."
        raise scanner.error(f"{problem} List that many different ones, quoting any with a space.", position)
    while scanner.accept(";") or scanner.skip_property():
        pass
    scanner.expect("}")
    return labels


def _entries(scanner: _Scanner) -> list[_Entry]:
    scanner.expect("{")
    entries: list[_Entry] = []
    while not scanner.accept("}"):
        position, word = scanner.start, scanner.token.lower()
        if scanner.accept("("):
            entries.append((position, scanner.names(")"), scanner.numbers()))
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
    seen: set[Any] = set()
    for position, key, values in entries:
        if len(values) != (wanted := table.size if key == "table" else shape[-1]):
            problem = f"has {len(values)} probabilities for {node!r}. Give {wanted}, with decimal points."
            raise scanner.error(problem, position)
        if key in seen or (key == "table" and seen - {"default"}) or (key != "default" and "table" in seen):
            raise scanner.error(f"repeats probabilities of {node!r}. Give each row once.", position)
        seen.add(key)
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
        position = next((position for position, key, _ in entries if key == row), start)
        raise scanner.error(
            f"has {found} for {node!r}{given}. Give ones from 0 to 1 that sum to 1.", position
        )
    return np.where(abs(sums - 1) > _ROUNDING, table / sums, table)


def _quoted(label: Any) -> str:
    text = str(label)
    if re.search(r'["\n\r\0]', text):
        raise InputError(
            f"BIF cannot hold the name {text!r}. Remove its quotes and line breaks, or use save."
        )
    return text if re.fullmatch(_WORD, text) else f'"{text}"'


def bif_text(
    states: Mapping[str, Sequence[Any]], parents: Mapping[str, Sequence[str]], tables: Mapping[str, NDArray]
) -> str:
    labels = {node: [_quoted(label) for label in own] for node, own in states.items()}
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
    """Write what `read_bif` returns, atomically; gzipped if the name ends in ``.gz``."""
    with text_output(path, overwrite) as file:
        file.write(bif_text(states, parents, tables))
