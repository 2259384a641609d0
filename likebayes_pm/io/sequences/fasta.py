"""FASTA files, from a few peptides to whole chromosomes."""

import json
import re
import string
from collections.abc import Iterable, Iterator
from typing import IO

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import checked
from likebayes_pm.io.text import FilePath, open_text

MAX_SEQUENCE_LENGTH = 2**31 - 1

_CHUNK_CHARACTERS = 2**18
_SYMBOLS = (string.ascii_letters + string.digits + "-.*?~!").encode()
_COMMENT = re.compile(r"^[;#].*", re.MULTILINE)
_LAYOUT = re.compile(r"[\s\u200b\ufeff]+")
_SPACED_NAME = re.compile(r'\S+ name=("(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u00[0-9a-f]{2})*+")')
_INDENTED_TITLE = re.compile(r"^[ \t\ufeff]+>", re.MULTILINE)


@checked
def read_fasta(path: FilePath, *, full_names: bool = False) -> dict[str, str]:
    """Read a FASTA file, which may be compressed, as ``{name: sequence}`` in the file's order.

    A name is the first word after ``>``, or the whole line with ``full_names``; names must differ. The title
    ``>Homo_sapiens name="Homo sapiens"``, which `write_alignment` writes, gives the name in quotes.
    Letter case is kept. Spaces, empty lines and comment lines (``;`` or ``#``) are dropped.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> globins = lb.read_fasta(lb.example_data("globins45.fa"))
    >>> len(globins), globins["MYG_HORSE"][:10]
    (45, 'GLSDGEWQQV')
    """
    return by_name(iter_fasta(path, full_names=full_names), path, full_names)


@checked
def iter_fasta(path: FilePath, *, full_names: bool = False) -> Iterator[tuple[str, str]]:
    """Yield each ``(name, sequence)`` as `read_fasta` reads it, holding one sequence at a time."""
    with open_text(path) as file:
        yield from parse_fasta(file, path, full_names)


def by_name(records: Iterable[tuple[str, str]], path: FilePath, full_names: bool) -> dict[str, str]:
    sequences: dict[str, str] = {}
    for name, sequence in records:
        if name in sequences:
            rule = "" if full_names else " A name ends at its first space, so join its words with '_'."
            raise InputError(f"{path} has two sequences named {name!r}. Give each its own name.{rule}")
        sequences[name] = sequence
    return sequences


def parse_fasta(file: IO[str], path: FilePath, full_names: bool = False) -> Iterator[tuple[str, str]]:
    """`iter_fasta` on a file that is open."""
    name, length, count = None, 0, 0
    pieces: list[str] = []
    for title, text in _titled_chunks(file):
        if title is not None:
            if name is not None:
                yield name, _drain(pieces)
            count += 1
            if not title.strip():
                raise InputError(f"Sequence {count} of {path} has no name. Write one after its '>'.")
            name, length = _name(title.strip(), full_names), 0
        if name is None:
            if stray := _COMMENT.sub("", text).strip():
                raise InputError(
                    f"{path} is not FASTA: it starts with {stray.splitlines()[0][:40]!r}. "
                    "Each sequence must follow a line such as '>name'."
                )
            continue
        pieces.append(_symbols(text, length, name, path))
        length += len(pieces[-1])
    if name is None:
        raise InputError(f"{path} has no sequences. Each must follow a line such as '>name'.")
    yield name, _drain(pieces)


def fasta_title(name: str) -> str:
    """The title that is read as ``name``. Other programs take its first word, so that has the whole name."""
    word = "_".join(name.split()) or "_"
    return word if word == name else f"{word} name={json.dumps(name, ensure_ascii=False)}"


def _name(title: str, full_names: bool) -> str:
    if title.endswith('"') and (spaced := _SPACED_NAME.fullmatch(title)):
        return json.loads(spaced[1])
    return title if full_names else title.split(None, 1)[0]


def _drain(pieces: list[str]) -> str:
    """Join the pieces and drop them, so that a chromosome is not held twice."""
    whole = "".join(pieces)
    pieces.clear()
    return whole


def _titled_chunks(file: IO[str]) -> Iterator[tuple[str | None, str]]:
    """Yield titles with the lines after them. The title is None where a sequence goes on from before."""
    while block := file.read(_CHUNK_CHARACTERS):
        block += file.readline(MAX_SEQUENCE_LENGTH)
        if ">" not in block:
            yield None, block
            continue
        if block.count(">") != block.count("\n>") + block.startswith(">"):
            block = _INDENTED_TITLE.sub(">", block)
        rest, *records = f"\n{block}".split("\n>")
        yield None, rest
        for record in records:
            title, _, text = record.partition("\n")
            yield title, text


def _symbols(text: str, before: int, name: str, path: FilePath) -> str:
    """The symbols in some lines of a sequence, of which ``before`` have been read."""
    symbols = text.replace("\n", "")
    if symbols.encode().translate(None, _SYMBOLS):
        symbols = _LAYOUT.sub("", _COMMENT.sub("", text))
        if strange := symbols.encode().translate(None, _SYMBOLS).decode():
            raise InputError(
                f"Sequence {name!r} of {path} has {strange[0]!r} at position "
                f"{before + symbols.index(strange[0]) + 1}. A sequence holds letters, digits and - . * ? ~ !, "
                "and each '>name' starts a new line."
            )
    if before + len(symbols) > MAX_SEQUENCE_LENGTH:
        raise InputError(f"Sequence {name!r} of {path} has over {MAX_SEQUENCE_LENGTH:,} symbols. Split it.")
    return symbols
