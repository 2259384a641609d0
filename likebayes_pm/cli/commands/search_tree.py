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
    part: str | None = None,
    bootstrap: int = 0,
    random_seed: Annotated[int, Parameter(alias="--seed")] = 0,
    cores: int | None = None,
    overwrite: bool = False,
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
    part
        For a NEXUS file with mixed data: the part to read, by its number from 1 or its type, such as dna.
    bootstrap
        The number of replicates. Their percentages of support label the inner branches.
    random_seed
        Another seed gives another search.
    cores
        How many processes share the replicates.
    overwrite
        Replace an existing file.
    """
    import likebayes_pm as lb
    from likebayes_pm.cli.terminal import waiting
    from likebayes_pm.io.text import check_output

    check_output(out, overwrite)
    names = [name.strip() for name in substitution.split(",")]
    models = names if len(names) > 1 else substitution
    sequences = lb.read_alignment(alignment, part=part)
    with waiting("Searching"):
        fit = lb.search_tree(sequences, models, bootstrap=bootstrap, random_seed=random_seed, cores=cores)
    lb.write_tree(fit.tree, out, overwrite=overwrite)
    if fit.model_choice is not None:
        print(f"Substitution models on a first tree, by BIC ({len(fit.model_choice)} tried)")
        print(fit.model_choice.head(8).round(2), end="\n\n")
    print(fit)
    print(f"Wrote the tree to {out}.", file=sys.stderr)
