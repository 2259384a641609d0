"""Clustal and Stockholm alignments: lines of a name and a chunk of its sequence, in blocks."""

from collections.abc import Iterator

from likebayes_pm.core.errors import InputError


def parse_clustal(text: str, source: object) -> list[tuple[str, str]]:
    """The names and sequences, without the title, the marks of conservation and the counts of residues."""
    pieces: dict[str, list[str]] = {}
    block: set[str] = set()
    for number, words in _lines_after_title(text):
        if not "".join(words).strip("*:."):
            block.clear()
            continue
        ends_in_count = len(words) == 3 and words[2].isdecimal()
        name, chunk = _row(words[:2] if ends_in_count else words, number, source)
        if name in block:
            raise InputError(
                f"Line {number} of {source} repeats {name!r} within a block. Give each sequence its own "
                "name, and put an empty line between blocks."
            )
        block.add(name)
        pieces.setdefault(name, []).append(chunk)
    return [(name, "".join(parts)) for name, parts in pieces.items()]


def parse_stockholm(text: str, source: object) -> list[tuple[str, str]]:
    """The names and sequences, without the markup. Both '.' and '-' are gaps."""
    pieces: dict[str, list[str]] = {}
    ended = False
    for number, words in _lines_after_title(text):
        if words == ["//"]:
            ended = True
        elif words and not words[0].startswith("#"):
            if ended:
                raise InputError(
                    f"{source} goes on after '//', on line {number}. Put each alignment in a file of its own."
                )
            name, chunk = _row(words, number, source)
            pieces.setdefault(name, []).append(chunk)
    return [(name, "".join(parts).replace(".", "-")) for name, parts in pieces.items()]


def _lines_after_title(text: str) -> Iterator[tuple[int, list[str]]]:
    lines = enumerate(map(str.split, text.split("\n")), 1)
    next(words for _, words in lines if words)
    return lines


def _row(words: list[str], number: int, source: object) -> tuple[str, str]:
    if len(words) != 2:
        raise InputError(
            f"Line {number} of {source} starts {' '.join(words)[:40]!r}. Give a name and then its "
            "sequence, neither with spaces in it."
        )
    return words[0], words[1]
