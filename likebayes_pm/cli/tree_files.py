"""The tree and the figure that a command writes. Whatever could be refused is checked before the long work."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.text import check_output
from likebayes_pm.io.trees.newick import write_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.outgroups import outgroup_taxa, rooted_on


class TreeFiles:
    def __init__(self, out: Path, figure: Path | None, overwrite: bool) -> None:
        self.out, self.figure, self.overwrite = check_output(out, overwrite), figure, overwrite
        self.outgroup: list[str] = []
        self.groups: Any = None
        if figure is not None:
            from likebayes_pm.phylo.plots import figure_format  # Matplotlib is slow to import

            figure_format(figure)
            if check_output(figure, overwrite).resolve() == self.out.resolve():
                raise InputError(f"The tree and the figure are both {out}. Give each a file of its own.")

    def prepare(self, taxa: Sequence[str], outgroup: list[str] | None, groups: Path | None) -> None:
        self.outgroup = outgroup_taxa(outgroup, taxa)
        if groups is not None:
            from likebayes_pm.phylo.tip_groups import tip_groups

            if self.figure is None:
                raise InputError("--groups colours a figure. Add --figure tree.pdf, or leave it out.")
            self.groups = tip_groups(groups, taxa)

    def write(self, tree: Tree) -> str:
        """Write the files, and return a sentence that names them."""
        tree = rooted_on(tree, self.outgroup)
        write_tree(tree, self.out, overwrite=self.overwrite)
        if self.figure is None:
            return f"Wrote the tree to {self.out}."
        from likebayes_pm.phylo.plots import plot_tree, save_figure

        save_figure(plot_tree(tree, groups=self.groups), self.figure, self.overwrite)
        return f"Wrote the tree to {self.out} and its figure to {self.figure}."
