"""Trees from and to Newick and NEXUS files, and from DendroPy and Biopython. Nothing here recurses."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import checked
from likebayes_pm.io.nexus import (
    QUOTED,
    UNROOTED,
    commands,
    is_nexus,
    quoted,
    statements,
    taxa_block,
    unquoted,
    words,
)
from likebayes_pm.io.text import FilePath, format_suffix, read_text, text_output
from likebayes_pm.io.trees.tree import Tree

MAX_TIPS = 1_000_000
_MAX_MARKED_NODES = 10**7  # below PAML's marks, counting each once for every mark above it

_TOKEN = re.compile(rf"\s*+([(),:]|{QUOTED}|[^(),:]+)")
_PAML_HEADER = re.compile(r"\A\s*+\d+([ \t]+\d+)?[ \t]*\n")
_PAML_NOTE = re.compile(r";[ \t]*+/.*")
_PAML_MARK = re.compile(r"\s[#$]\d+\Z")
_MARK_AT_END = re.compile(r"[#$]\d+(?='?\Z)")
_HYBRID = re.compile(r"#(H|LGT|R)\d+")
# What a decimal comma leaves: a whole length, or a support of 0, then a tip of digits that has no length.
_COMMA_LENGTH = re.compile(r":\s*+-?\d++,\d++(?:[eE][-+]?\d++)?\s*+(?:[,)]|\Z)")
_COMMA_SUPPORT = re.compile(r"\)0,\d++\s*+[,)]")
_TREE_NAME = re.compile(rf"(?:{QUOTED}|[^='])*+=")


def read_tree(path: FilePath, index: int | None = None) -> Tree:
    """Read a tree from a Newick or NEXUS file, which may be compressed.

    Names are kept as written, underscores included. Comments are skipped, and labels of internal nodes, such as
    support values, go to ``labels``. PAML's ``#1`` and ``$1`` go to ``marks``.
    A tree marked ``[&U]`` is unrooted. If the file has several trees,
    ``index`` picks one: 0 is the first and -1 the last.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.read_tree(lb.example_data("primates.nwk"))
    <Tree: 12 tips, unrooted, length 3.261>
    """
    if isinstance(index, bool) or not isinstance(index, int | np.integer | None):
        raise InputError(f"index is {index!r}. Give a whole number: 0 for the first tree, -1 for the last.")
    texts = list(_tree_texts(read_text(path), path))
    if index is None and len(texts) > 1:
        raise InputError(
            f"{path} has {len(texts)} trees. Pick one with read_tree(path, index=0), or use read_trees."
        )
    if not -len(texts) <= (index or 0) < len(texts):
        raise InputError(f"index is {index}, but {path} has {len(texts)} trees. The first is 0.")
    return _parse(*texts[index or 0])


@checked
def read_trees(path: FilePath) -> list[Tree]:
    """Read every tree of a Newick or NEXUS file, as `read_tree` reads one."""
    return parse_trees(read_text(path), path)


def parse_trees(text: str, path: FilePath) -> list[Tree]:
    return [_parse(*found) for found in _tree_texts(text, path)]


def as_tree(tree: Any) -> Tree:
    """A `Tree` from a path, Newick text, a DendroPy or Biopython tree, or a result that has a ``tree``."""
    tree = getattr(tree, "tree", tree)
    if isinstance(tree, Tree):
        return tree
    if isinstance(tree, str) and tree.lstrip().startswith(("(", "[")) and not os.path.exists(tree):
        first, *rest = statements(tree, "the tree")
        if "".join(rest).strip():
            raise InputError("The Newick text goes on after its ';'. Give one tree.")
        return _parse(first, "the tree", {})
    if isinstance(tree, str | os.PathLike):
        return read_tree(tree)
    if hasattr(tree, "seed_node"):  # DendroPy
        return _convert(
            tree.seed_node, lambda n: (n.child_nodes(), n.taxon.label if n.taxon else n.label, n.edge.length)
        )
    if hasattr(tree, "root") and hasattr(tree.root, "clades"):  # Biopython
        return _convert(tree.root, lambda n: (n.clades, n.name or n.confidence, n.branch_length))
    raise InputError(
        f"tree is a {type(tree).__name__}. Give a path, Newick text, or a tree from read_tree, DendroPy "
        "or Biopython."
    )


@checked
def write_tree(
    tree: Any, path: FilePath, *, annotations: Mapping[str, Any] | None = None, overwrite: bool = False
) -> None:
    """Write a tree as Newick or, with ``annotations`` or to a .nex, .nexus or .tree file, as NEXUS.

    ``annotations`` maps a name to a number, or a lower and upper bound, for each node in order (the root may
    be left out; NaN is skipped). FigTree offers them as labels and node bars.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.write_tree("((ant:1,bee:1):1,fly:2);", "insects.nex")
    >>> lb.read_tree("insects.nex")
    <Tree: 3 tips, rooted, length 5>
    """
    tree = as_tree(tree)
    if annotations or format_suffix(path) in (".nex", ".nexus", ".tree"):
        notes: list[list[str]] = [[] for _ in range(len(tree.parents) + 1)]
        for name, given in (annotations or {}).items():
            key, values = re.sub(r"[^\w%.]", "_", name), np.asarray(given, float)
            if values.shape[:1] not in ((len(notes),), (len(notes) - 1,)):
                raise InputError(
                    f"The annotation {name!r} has shape {values.shape}. Give an entry for each of the tree's "
                    f"{len(notes)} nodes, or for all but the root."
                )
            for note, value in zip(notes, values, strict=False):
                if np.isfinite(value).all():
                    numbers = ",".join(map(repr, value.ravel().tolist()))
                    note.append(f"{key}={{{numbers}}}" if value.ndim else f"{key}={numbers}")
        text = nexus_trees({"tree1": tree}, ["&" + ",".join(note) if note else "" for note in notes])
    else:
        text = tree.newick() + "\n"
    with text_output(path, overwrite) as file:
        file.write(text)


def nexus_trees(trees: Mapping[str, Tree], comments: Sequence[str] | None = None) -> str:
    """The text of a NEXUS file with these named trees, which have the same taxa."""
    taxa, lines = next(iter(trees.values())).taxa, []
    keys: dict[str, str] = {}
    if any(taxon.isdecimal() for taxon in taxa):  # in a tree, a number would be taken for a taxon's place
        keys = {taxon: f"t{number}" for number, taxon in enumerate(taxa, 1)}
        lines.append(f"\ttranslate {', '.join(f'{key} {quoted(taxon)}' for taxon, key in keys.items())};\n")
    for name, tree in trees.items():
        newick = replace(tree, taxa=tuple(keys.get(t, t) for t in tree.taxa)).newick(comments, nexus=True)
        lines.append(f"\ttree {name} = {'[&R]' if tree.is_rooted else UNROOTED} {newick}\n")
    return f"#NEXUS\n{taxa_block(taxa)}begin trees;\n{''.join(lines)}end;\n"


def _tree_texts(text: str, path: FilePath) -> Iterator[tuple[str, str, dict[str, str]]]:
    """Each tree's Newick text, its description for messages, and its translation table."""
    count = 0
    table: dict[str, str] = {}
    if is_nexus(text):
        numbered: dict[str, str] = {}
        for block, name, body in commands(text, path):
            if name == "begin":  # a translate table ends with its block
                table = numbered
            elif name == "taxlabels":
                taxa = words(body)
                numbered = {str(i): taxon for i, taxon in enumerate(taxa, 1)}
                table = numbered = numbered | {taxon: taxon for taxon in taxa}
            elif name == "translate":
                entries = [word for word in words(body) if word != ","]
                if len(entries) % 2:
                    raise InputError(
                        f"The translate table of {path} is not in pairs. Quote names with spaces."
                    )
                table = dict(zip(entries[::2], entries[1::2], strict=True))
            elif block == "trees" and name in ("tree", "utree"):
                count += 1
                newick = body[title.end() :] if (title := _TREE_NAME.match(body)) else body
                yield UNROOTED + newick if name == "utree" else newick, f"tree {count} of {path}", table
    else:
        if header := _PAML_HEADER.match(text):
            text = _PAML_NOTE.sub(";", text[header.end() :])
        for statement in statements(text.partition("\n//")[0], path):
            if statement.strip():
                count += 1
                yield statement, f"tree {count} of {path}", table
    if not count:
        raise InputError(f"{path} has no tree. Give a Newick file, or a NEXUS file with a trees block.")


def _parse(text: str, source: str, table: Mapping[str, str]) -> Tree:
    """One pass over the tokens. ``previous`` is the last punctuation mark, or "name" or "length"."""

    def refuse(at: int, problem: str) -> InputError:
        return InputError(f"Cannot read {source} at {text[max(at - 20, 0) : at + 20].strip()!r}: {problem}.")

    unrooted = UNROOTED in text.partition("(")[0]
    text = text.replace(UNROOTED, "")
    comma = _COMMA_LENGTH.search(text) or (re.search(r"[A-Za-z]", text) and _COMMA_SUPPORT.search(text))
    if comma and not text.count("'", 0, comma.start()) % 2:
        raise refuse(comma.start(), "a number has a decimal comma. Write it with a point, as in 0.25")
    if not text.lstrip().startswith("("):
        raise refuse(
            len(text) - len(text.lstrip()), "a Newick tree starts with '('. Remove what comes before"
        )
    if text.count(",") >= MAX_TIPS or text.count("(") > 2 * MAX_TIPS:
        raise InputError(f"There are over {MAX_TIPS:,} tips in {source}, which is the limit. Prune it.")
    parents, lengths, node, previous = [-1], [math.nan], 0, ","
    tips: dict[int, str] = {}
    labels: dict[int, str] = {}
    marks: dict[int, str] = {}
    for match in _TOKEN.finditer(text):
        token, at = match[1].strip(), match.start(1)
        if previous in ("(", ",") and token in (")", ",", ":"):
            raise refuse(at, "a tip has no name. Give it one")
        if previous == ":" or token not in ("(", ")", ",", ":"):
            word = _PAML_MARK.sub("", token).strip()
            if (mark := _MARK_AT_END.search(token)) and (word != token or previous not in ("(", ",")):
                marks[node] = mark[0]
                word = word.removesuffix(mark[0]) if previous == ":" else word
            if previous in ("(", ",") and _HYBRID.fullmatch(word):
                raise refuse(at, f"{word} marks a reticulation of a network. Give a tree")
            if previous == ":":
                lengths[node] = _length(word)
                if not math.isfinite(lengths[node]):
                    raise refuse(at, f"{word[:40]!r} is not a branch length. Write a number such as 0.25")
            elif previous == ")":
                labels[node] = unquoted(word)
            elif previous in ("(", ",") and "\n" not in word:
                tips[node] = table.get(unquoted(word), unquoted(word))
            elif not _PAML_MARK.match(" " + word):
                raise refuse(at, "a comma is missing. Add it, or put the whole name in single quotes")
            token = "length" if previous == ":" else "name"
        elif token == "(" and previous not in ("(", ","):
            raise refuse(at, "'(' cannot come here. Add a ',' or ';' before it, or quote the name")
        elif token == ":" and previous == "length":
            raise refuse(at, "a branch has two lengths. Remove one, or quote a name that holds ':'")
        elif token in (")", ",") and parents[node] < 0:
            raise refuse(at, f"{token!r} lies outside the outermost brackets. Balance them")
        elif token == ")":
            node = parents[node]
        elif token != ":":
            parents.append(node if token == "(" else parents[node])
            lengths.append(math.nan)
            node = len(parents) - 1
        previous = token
    if node != 0 or previous == ":":
        raise refuse(len(text), "the tree stops short. Close every '(', or check that the file is whole")
    tree = Tree.from_parents(tips, parents, lengths, labels)
    if marks:
        tree = replace(tree, marks=_marked_clades(marks, tips, parents))
    return tree.unrooted() if unrooted else tree


def _marked_clades(
    marks: Mapping[int, str], tips: Mapping[int, str], parents: Sequence[int]
) -> tuple[tuple[str, ...], ...]:
    """Each mark with the taxa below its node. Nodes are in preorder, so those of a clade are consecutive."""
    last = list(range(len(parents)))
    for node in range(len(parents) - 1, 0, -1):
        last[parents[node]] = max(last[parents[node]], last[node])
    if sum(last[node] - node for node in marks) > _MAX_MARKED_NODES:
        raise InputError("The tree has marks on too many large clades. Mark a whole clade once, with $1.")
    return tuple(
        (mark, *(tips[below] for below in range(node, last[node] + 1) if below in tips))
        for node, mark in marks.items()
    )


def _length(word: str) -> float:
    try:
        return math.nan if "_" in word else float(word)
    except ValueError:
        return math.nan


def _convert(root: Any, describe: Any) -> Tree:
    """Copy another library's tree; ``describe`` gives a node's children, name and branch length."""
    parents: list[int] = []
    tips: dict[int, str] = {}
    labels: dict[int, str] = {}
    lengths, waiting = [], [(root, -1)]
    while waiting:
        node, parent = waiting.pop()
        children, name, length = describe(node)
        if not children and name is None:
            raise InputError("A tip of the tree has no name. Give it one.")
        (labels if children else tips)[len(parents)] = "" if name is None else str(name)
        waiting += [(child, len(parents)) for child in reversed(children)]
        parents.append(parent)
        lengths.append(math.nan if length is None else length)
    return Tree.from_parents(tips, parents, lengths, labels)
