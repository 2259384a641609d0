"""The command that finds CpG islands."""

import sys
from pathlib import Path


def command(
    fasta: Path,
    out: Path | None = None,
    *,
    threshold: float = 0.5,
    min_length: int = 200,
    skip_masked: bool = False,
    model: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Find the CpG islands of a FASTA file and write them as BED.

    After the twelve standard columns come each island's probability, its number of CpGs, its G+C fraction and
    its ratio of observed to expected CpG.

    Parameters
    ----------
    fasta
        DNA in any number of records, compressed or not.
    out
        The BED file to write, with .gz to compress. By default BED goes to standard output.
    threshold
        The probability of an island above which a base is called.
    min_length
        The shortest island to report, in bases.
    skip_masked
        Treat lower-case (soft-masked) bases as unknown.
    model
        A saved result of train_cpg_model, in place of the human model.
    overwrite
        Replace an existing output file.
    """
    import likebayes_pm as lb
    from likebayes_pm.io.text import check_output
    from likebayes_pm.io.tracks import bed_text

    if out is not None:
        check_output(out, overwrite)
    trained = None if model is None else lb.load(model)
    islands = lb.cpg_islands(
        Path(fasta), threshold=threshold, min_length=min_length, skip_masked=skip_masked, model=trained
    )
    islands["name"] = "CpG:" + islands["cpg"].astype(str)
    if out is None:
        sys.stdout.write(bed_text(islands))
    else:
        lb.write_bed(islands, out, overwrite=overwrite)
        print(f"Wrote {len(islands):,} islands to {out}.", file=sys.stderr)
