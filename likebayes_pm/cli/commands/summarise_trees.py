"""The command that summarises files of trees."""

import sys
from pathlib import Path
from typing import Literal


def command(
    *trees: Path,
    out: Path,
    method: Literal["consensus", "mcc"] = "consensus",
    burnin: float | None = None,
    outgroup: list[str] | None = None,
    figure: Path | None = None,
    groups: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Summarise sampled or bootstrap trees, such as those of MrBayes, in one tree with supports.

    Parameters
    ----------
    trees
        Newick or NEXUS files, one for each chain.
    out
        The tree file to write: NEXUS if it ends in .nex, or else Newick.
    method
        The majority-rule consensus, or the maximum clade credibility tree.
    burnin
        The share of each file to leave out, such as 0.25.
    outgroup
        The taxa to root the tree on, with commas between.
    figure
        A .pdf, .svg or .png file to draw the tree in.
    groups
        A table of taxa and their groups, which colour the figure.
    overwrite
        Replace existing files.
    """
    from likebayes_pm.cli.terminal import waiting
    from likebayes_pm.cli.tree_files import TreeFiles
    from likebayes_pm.phylo.mcmc import summaries
    from likebayes_pm.phylo.mcmc.tree_sample import TreeSample

    files = TreeFiles(out, figure, overwrite)
    with waiting("Reading the trees"):
        sample = TreeSample.of(trees, burnin=burnin)
    files.prepare(sample.taxa, outgroup, groups)
    written = files.write(summaries.mcc_tree(sample) if method == "mcc" else summaries.consensus_tree(sample))
    print(
        f"{len(sample.which):,} trees of {len(sample.taxa)} taxa, with {len(sample.topologies):,} topologies"
    )
    if len(sample.chain_sizes) > 1:
        mean, worst = sample.split_sd.values()
        print(
            f"Standard deviation of split frequencies between files: {mean:.4f} (ASDSF), at worst {worst:.4f}"
        )
    print(written, file=sys.stderr)
