"""The command that finds the maximum-likelihood tree."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter


def command(
    alignment: Path,
    out: Path,
    *,
    substitution: str = "auto",
    partitions: str | None = None,
    part: str | None = None,
    constraint: Path | None = None,
    ultrafast_bootstrap: int = 0,
    bootstrap: int = 0,
    outgroup: list[str] | None = None,
    figure: Path | None = None,
    groups: Path | None = None,
    random_seed: Annotated[int, Parameter(alias="--seed")] = 0,
    cores: int | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> None:
    """Search for the maximum-likelihood tree of an alignment, and choose its substitution model.

    Parameters
    ----------
    alignment
        A FASTA, PHYLIP, NEXUS, Clustal or Stockholm file.
    out
        The tree file to write: NEXUS if it ends in .nex, or else Newick.
    substitution
        One model, such as GTR+G4; several with commas between, to choose by BIC; or auto for the usual ones.
        With partitions each gets its own choice, and NAME=MODEL sets that of one partition or alphabet, as in
        dna=GTR+G4,standard=Mkv+G4.
    partitions
        A partition file of RAxML, IQ-TREE or MrBayes; charsets for those of a NEXUS alignment; or codon.
    part
        To read one part of a NEXUS file with mixed data: its number from 1 or its type, such as dna.
    constraint
        A file with a tree whose splits the result must have.
    ultrafast_bootstrap
        The number of ultrafast replicates, usually 1000. Their percentages of support label the inner branches.
    bootstrap
        The number of ordinary replicates instead, each of which is a search.
    outgroup
        The taxa to root the tree on, with commas between.
    figure
        A .pdf, .svg or .png file to draw the tree in.
    groups
        A table of taxa and their groups, which colour the figure.
    random_seed
        Another seed gives another search.
    cores
        How many processes share the replicates.
    overwrite
        Replace existing files.
    quiet
        Show no progress.
    """
    from likebayes_pm.cli.process import importing_pymc
    from likebayes_pm.cli.terminal import say
    from likebayes_pm.cli.tree_options import models_to_try, read_tree_data

    with importing_pymc():
        from likebayes_pm.cli.tree_files import TreeFiles
        from likebayes_pm.phylo.search.fit import search_tree

    files = TreeFiles(out, figure, overwrite)
    sequences = read_tree_data(alignment, part)
    files.prepare(sequences.taxa, outgroup, groups)
    if not quiet:
        say("", f"Searching for the tree of {len(sequences.taxa):,} taxa and {sequences.n_sites:,} sites")
    fit = search_tree(
        sequences,
        models_to_try(substitution),
        partitions=partitions,
        constraint=constraint,
        ultrafast_bootstrap=ultrafast_bootstrap,
        bootstrap=bootstrap,
        random_seed=random_seed,
        cores=cores,
        progressbar=not quiet,
    )
    written = files.write(fit.tree)
    if fit.model_choice is not None and fit.partitions is None:
        print(f"Substitution models on a first tree, by BIC ({len(fit.model_choice)} tried)")
        print(fit.model_choice.head(8).round(2), end="\n\n")
    print(fit)
    print(written, file=sys.stderr)
