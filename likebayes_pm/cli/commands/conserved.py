"""The command that finds conserved elements."""

import sys
from pathlib import Path
from typing import Any


def command(
    alignment: Path,
    out: str,
    *,
    neutral: Path | None = None,
    tree: Path | None = None,
    substitution: str | None = None,
    chrom: str | None = None,
    start: int = 0,
    draws: int = 250,
    random_seed: int | None = None,
    overwrite: bool = False,
) -> None:
    """Find the conserved elements of a genome alignment, and each base's probability of being conserved.

    Writes OUT.bed, where each element's probability and its 95% credible interval follow the 12 standard
    columns; OUT.bedGraph; and that track's interval as OUT.lower.bedGraph and OUT.upper.bedGraph.

    Parameters
    ----------
    alignment
        A MAF or FASTA file, whose first sequence is the reference.
    out
        The start of the output files' names.
    neutral
        A neutral model from phyloFit (.mod), to hold fixed.
    tree
        Without a neutral model, a tree whose branch lengths are to be estimated too.
    substitution
        The substitution model to estimate on that tree, by default HKY85.
    chrom
        The reference's chromosome: its name for FASTA, or the one to read from a MAF file with several.
    start
        For FASTA, the position of the reference's first base, from 0.
    draws
        Posterior draws for each of two chains. With 0, maximum likelihood is used and there are no intervals.
    random_seed
        Makes the result repeatable.
    overwrite
        Replace existing output files.
    """
    import likebayes_pm as lb
    from likebayes_pm.io.text import check_output

    columns = {"probability": "", "lower": ".lower", "upper": ".upper"} if draws else {"probability": ""}
    tracks = {column: check_output(f"{out}{part}.bedGraph", overwrite) for column, part in columns.items()}
    bed = check_output(f"{out}.bed", overwrite)
    options = {"neutral": neutral, "tree": tree, "substitution": substitution, "chrom": chrom, "start": start}
    model = lb.catalogue("conserved_elements", alignment=alignment, **options)["conserved elements"]
    fit = lb.fit_ml(model)
    result: Any = fit
    if draws:
        result = lb.sample(
            model,
            draws,
            chains=2,
            tune=200,
            random_seed=random_seed,
            progressbar=sys.stderr.isatty(),
            initvals=None if fit.at_boundary else fit.point,
            log_likelihood=False,
        )
    print(lb.summary(result))
    elements = lb.state_segments(model, result, "conserved").drop(columns="steps")
    lb.write_bed(elements if draws else elements.drop(columns=["lower", "upper"]), bed, overwrite=overwrite)
    track = lb.state_track(model, result, "conserved")
    for column, path in tracks.items():
        name = track["chrom"].cat.categories[0]
        lb.write_bedgraph(track[column], path, chrom=name, positions=track["position"], overwrite=overwrite)
    print(
        f"Wrote {len(elements):,} elements to {bed}, and {', '.join(map(str, tracks.values()))}.",
        file=sys.stderr,
    )
