"""The tree type that every phylogenetic function takes and returns."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.options import checked
from likebayes_pm.core.result import Result
from likebayes_pm.io.nexus import quoted


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Tree(Result):
    """A tree with named tips. It is rooted if its outermost node has two children.

    Nodes are numbered with the tips first, in the order of ``taxa``, then each internal node after its
    children; the root is last. Branch i lies above node i.
    """

    taxa: tuple[str, ...]
    parents: NDArray
    """The parent of each node but the root."""
    lengths: NDArray
    """The length of each branch; NaN if it has none."""
    labels: tuple[str, ...]
    """A label, such as a support value, for each internal node; "" if it has none."""
    marks: tuple[tuple[str, ...], ...] = ()
    """PAML's marks on branches: for each, the mark, such as "#1" or "$1", and then the taxa below it."""

    @classmethod
    def from_parents(
        cls,
        tips: Mapping[int, str],
        parents: Sequence[int] | NDArray,
        lengths: Sequence[float] | NDArray | None = None,
        labels: Mapping[int, str] | None = None,
    ) -> "Tree":
        """Make a tree from nodes in any order. ``tips`` names the tips, and the root's parent is -1.

        Nodes without a named tip below them are dropped, and those left with one child are passed over.
        """
        if repeated := [name for name, count in Counter(tips.values()).items() if count > 1]:
            raise InputError(f"The tree has several tips named {listing(repeated)}. Give each its own name.")
        if len(tips) < 2:
            raise InputError(f"The tree has only the tips {listing(tips.values())}. It needs at least two.")
        children: list[list[int]] = [[] for _ in range(len(parents) + 1)]
        for node, parent in enumerate(parents):
            if -1 <= parent < len(parents):
                children[parent].append(node)
        order, waiting = [], list(children[-1])
        while waiting:
            order.append(waiting.pop())
            waiting += children[order[-1]]
        if len(children[-1]) != 1 or not set(tips) <= {node for node in order if not children[node]}:
            raise InputError(
                f"The parents {listing(parents)} make no tree of these tips. Give one root, whose parent is "
                "-1, a path to it from every tip, and no tip a child."
            )
        # Renumber, with the tips first and each internal node after its children.
        number = {node: i for i, node in enumerate(tips)}
        above, new_lengths, names = [-1] * len(tips), [0.0] * len(tips), []
        for node in reversed(order):
            below = [number[child] for child in children[node] if child in number]
            if len(below) == 1:
                number[node] = below[0]
            elif below:
                number[node] = len(above)
                for child in below:
                    above[child] = len(above)
                above.append(-1)
                new_lengths.append(0.0)
                names.append(labels.get(node, "") if labels else "")
            if node in number:
                new_lengths[number[node]] += np.nan if lengths is None else lengths[node]
        return cls(
            taxa=tuple(tips.values()),
            parents=np.array(above[:-1], np.int32),
            lengths=np.array(new_lengths[:-1]),
            labels=tuple(names),
        )

    def __repr__(self) -> str:
        length = "" if np.isnan(self.lengths).any() else f", length {self.lengths.sum():.4g}"
        return f"<Tree: {len(self.taxa)} tips, {'rooted' if self.is_rooted else 'unrooted'}{length}>"

    @property
    def is_rooted(self) -> bool:
        return int((self.parents == len(self.parents)).sum()) == 2

    def children(self) -> list[list[int]]:
        """The children of each node, in the order of their first tips."""
        first = list(range(len(self.parents) + 1))
        children: list[list[int]] = [[] for _ in first]
        for node, parent in enumerate(self.parents.tolist()):
            children[parent].append(node)
            first[parent] = min(first[parent], first[node])
        return [sorted(nodes, key=first.__getitem__) for nodes in children]

    def clades(self) -> list[frozenset[str]]:
        """The taxa below each node."""
        clades = [frozenset([taxon]) for taxon in self.taxa]
        for nodes in self.children()[len(self.taxa) :]:
            clades.append(frozenset().union(*(clades[node] for node in nodes)))
        return clades

    def splits(self) -> list[frozenset[str]]:
        """The taxa on the smaller side of each branch; on a tie, the side without the first by alphabet."""
        everyone, first = frozenset(self.taxa), min(self.taxa)
        half = len(everyone) / 2
        return [
            everyone - clade if len(clade) > half or (len(clade) == half and first in clade) else clade
            for clade in self.clades()[:-1]
        ]

    def node_names(self) -> list[str]:
        """The taxon of each tip, then ``mrca(A,B)`` for each internal node. A branch is named by its lower node.

        A and B are the first by alphabet of the taxa that come first in each of the node's subtrees.
        """
        names, first = list(self.taxa), list(self.taxa)
        for nodes in self.children()[len(self.taxa) :]:
            a, b, *_ = sorted(first[node] for node in nodes)
            first.append(a)
            names.append(f"mrca({a},{b})")
        return names

    def mrca(self, *taxa: str) -> str:
        """The name of the most recent common ancestor of ``taxa``, and so of the branch above it."""
        return self.node_names()[int(np.argmax(self._below(taxa) == len(set(taxa))))]

    def with_lengths(self, lengths: Any) -> "Tree":
        return replace(self, lengths=np.broadcast_to(np.asarray(lengths, float), self.parents.shape).copy())

    def select(self, taxa: Iterable[str]) -> "Tree":
        """The tree of these taxa alone, with its tips in their order."""
        taxa = list(taxa)
        return self._rebuild(
            [*self.parents, -1], [*self.lengths, 0.0], dict(zip(self._tips(taxa), taxa, strict=True))
        )

    def unrooted(self) -> "Tree":
        """The tree with the two branches at a two-way root made one. A tree of two tips stays as it is."""
        if not self.is_rooted or len(self.taxa) == 2:
            return self
        other, new_root = np.flatnonzero(self.parents == len(self.parents)).tolist()
        parents, lengths = [*self.parents, new_root], [*self.lengths, 0.0]
        parents[other], parents[new_root], lengths[other] = new_root, -1, lengths[other] + lengths[new_root]
        labels = self._labels()
        labels[other] = labels.get(other) or labels[new_root]
        return self._rebuild(parents, lengths, labels=labels | {new_root: ""})

    def rooted(self, *outgroup: str) -> "Tree":
        """The tree rooted halfway along the branch that separates ``outgroup`` from the other taxa."""
        count = len(set(outgroup))
        inside, sizes = self._below(outgroup)[:-1], self._below(self.taxa)[:-1]
        above_outgroup = (inside == count) & (sizes == count)
        above_ingroup = (inside == 0) & (sizes == len(self.taxa) - count)
        found = above_outgroup | above_ingroup
        if not found.any():
            raise InputError(
                f"No branch separates {listing(outgroup)} from the rest. Choose another outgroup."
            )
        if self.is_rooted and len(self.taxa) > 2:
            return self.unrooted().rooted(*outgroup)
        node, old = int(found.argmax()), self._labels()
        parents, lengths, labels = [*self.parents, -1, -1], [*self.lengths, 0.0, 0.0], dict(old)
        below, length, label = len(parents) - 1, lengths[node] / 2, old.get(node, "")
        above, parents[node], lengths[node] = parents[node], below, length
        while above >= 0:  # reverse the path to the old root; a support value stays with its branch
            node, above = above, parents[above]
            parents[node], below = below, node
            lengths[node], length = length, lengths[node]
            labels[node], label = label, old[node]
        return self._rebuild(parents, lengths, labels=labels)

    @checked
    def newick(self, comments: Sequence[str] | None = None, *, nexus: bool = False) -> str:
        """The tree as Newick text. ``comments`` has one for each node, to put in square brackets.

        With ``nexus``, names are quoted as a NEXUS file needs them.
        """
        children, names = self.children(), [quoted(name, nexus) for name in (*self.taxa, *self.labels)]
        pieces: list[str] = []
        waiting: list[int | str] = [len(self.parents)]
        while waiting:
            node = waiting.pop()
            if isinstance(node, str):
                pieces.append(node)
                continue
            length = float(self.lengths[node]) if node < len(self.lengths) else np.nan
            end = names[node] + (f"[{comments[node]}]" if comments and comments[node] else "")
            waiting.append(end if np.isnan(length) else f"{end}:{length!r}")
            if children[node]:
                waiting.append(")")
                for child in reversed(children[node]):
                    waiting += [child, ","]
                waiting[-1] = "("
        return "".join(pieces) + ";"

    def _tips(self, taxa: Sequence[str]) -> list[int]:
        index = {taxon: tip for tip, taxon in enumerate(self.taxa)}
        if unknown := [taxon for taxon in taxa if taxon not in index]:
            raise InputError(f"The tree has no tips named {listing(unknown)}. It has {listing(self.taxa)}.")
        return [index[taxon] for taxon in taxa]

    def _below(self, taxa: Sequence[str]) -> NDArray:
        """How many of ``taxa`` lie below each node."""
        counts = np.zeros(len(self.parents) + 1, int)
        counts[self._tips(taxa)] = 1
        for node, parent in enumerate(self.parents):
            counts[parent] += counts[node]
        return counts

    def _labels(self) -> dict[int, str]:
        return dict(enumerate(self.labels, len(self.taxa)))

    def _rebuild(
        self, parents: list, lengths: list, tips: dict | None = None, labels: dict | None = None
    ) -> "Tree":
        tips = dict(enumerate(self.taxa)) if tips is None else tips
        tree = Tree.from_parents(tips, parents, lengths, labels or self._labels())
        kept = set(tree.taxa)
        marks = [(mark, *filter(kept.__contains__, taxa)) for mark, *taxa in self.marks]
        return replace(tree, marks=tuple(mark for mark in marks if len(mark) > 1))
