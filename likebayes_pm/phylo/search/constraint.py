"""A constraint tree: splits that every tree of the search must have, among some or all of the taxa.

Each split becomes a two-state character, missing for the taxa outside the constraint. A tree has the split just
when that character changes once, so Fitch's algorithm prices any move that breaks it.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.topology.encoding import canonical
from likebayes_pm.phylo.topology.spr import Parsimony


class Constraint:
    def __init__(self, tree: Tree, taxa: Sequence[str]) -> None:
        number = {taxon: i for i, taxon in enumerate(taxa)}
        if unknown := [taxon for taxon in tree.taxa if taxon not in number]:
            raise InputError(
                f"constraint has tips without a sequence: {listing(unknown)}. The alignment has "
                f"{listing(taxa)}; names must match exactly. Rename these tips or take them out."
            )
        self.tree, self.taxa = tree, taxa
        self.splits = [split for split in dict.fromkeys(tree.splits()) if len(split) > 1]
        if not self.splits:
            raise InputError(
                "constraint rules out no unrooted tree. A clade needs two taxa inside it and two outside, as "
                "in ((A,B),C,D); taxa that the constraint leaves out may go anywhere, even into the clade."
            )
        allowed = np.ones((len(taxa), 2, 64 * -(-len(self.splits) // 64)), bool)  # taxon, state, character
        rows = [number[taxon] for taxon in tree.taxa]
        for character, split in enumerate(self.splits):
            inside = np.array([taxon in split for taxon in tree.taxa])
            allowed[rows, 0, character], allowed[rows, 1, character] = inside, ~inside
        self.sets = np.packbits(allowed, axis=-1).view(np.int64)

    def added_to(self, parsimony: Parsimony) -> Parsimony:
        """``parsimony`` with the constraint's characters before the data's."""
        taxa, _, words = self.sets.shape
        data = parsimony.sets.reshape(-1, parsimony.states, parsimony.words)
        sets = np.zeros((len(data), max(parsimony.states, 2), words + parsimony.words), np.int64)
        sets[:taxa, :2, :words], sets[:, : parsimony.states, words:] = self.sets, data
        return parsimony._replace(
            states=sets.shape[1], words=sets.shape[2], sets=sets.ravel(), constrained=words
        )

    def random_topology(self, rng: np.random.Generator) -> NDArray:
        """Resolve each polytomy at random, and attach the other taxa to random branches."""
        parents = [*self.tree.parents.tolist(), -1]

        def pair(a: int, b: int) -> int:
            """Put a new node above ``a``, with ``b`` as its other child."""
            parents.append(parents[a])
            parents[a] = parents[b] = len(parents) - 1
            return parents[a]

        for children in self.tree.children():
            while len(children) > 2:
                children.append(pair(*(children.pop(rng.integers(len(children))) for _ in range(2))))
        tips = {taxon: node for node, taxon in enumerate(self.tree.taxa)}
        for taxon in self.taxa:
            if taxon not in tips:
                tips[taxon] = len(parents)
                parents.append(-1)
                pair(int(rng.integers(tips[taxon])), tips[taxon])
        tree = Tree.from_parents({tips[taxon]: taxon for taxon in self.taxa}, parents)
        return canonical(tree.unrooted().parents)[0]

    def refuse_conflict(self, start: Tree) -> None:
        present = set(start.select(self.tree.taxa).splits())
        if lacking := [split for split in self.splits if split not in present]:
            raise InputError(
                f"start lacks the constraint's clade of {listing(sorted(lacking[0]))}. Give a tree that "
                "has it, or leave start out."
            )
