"""The command that searches a FASTA file with profiles."""

from pathlib import Path
from typing import Literal


def command(
    profile: Path,
    sequences: Path,
    *,
    score: Literal["forward", "viterbi"] = "forward",
    max_evalue: float = 10.0,
    database_size: int | None = None,
    correct_composition: bool = True,
    out: Path | None = None,
    domains: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Find the members of a family in a FASTA file, with E-values and domain coordinates.

    Parameters
    ----------
    profile
        A HMMER3 file. Each of its profiles is searched in turn.
    sequences
        The FASTA file to search.
    score
        Sum over alignments, or take the best one.
    max_evalue
        Report sequences up to this E-value.
    database_size
        The number of sequences that E-values refer to; by default, the number searched.
    correct_composition
        Discount what biased composition explains.
    out
        The .tsv or .csv table of sequences. By default TSV goes to standard output.
    domains
        The .tsv or .csv table of domains.
    overwrite
        Replace existing output files.
    """
    import pandas as pd

    import likebayes_pm as lb
    from likebayes_pm.alignment.writing import check_outputs
    from likebayes_pm.io.tables.writing import table_text, write_table
    from likebayes_pm.io.text import regular_file

    check_outputs(out, None, overwrite, domains)
    with regular_file(sequences) as targets:  # each profile reads them again
        found = [
            lb.search_profile(
                each,
                targets,
                score=score,
                max_evalue=max_evalue,
                database_size=database_size,
                correct_composition=correct_composition,
            )
            for each in lb.read_profiles(profile)
        ]
    hits, parts = (
        pd.concat(tables, keys=[search.profile for search in found], names=["profile"]).reset_index("profile")
        for tables in ([s.hits for s in found], [s.domains.drop(columns="hit") for s in found])
    )
    if out is None:
        print(table_text(hits, separator="\t", index=False), end="")
    else:
        write_table(hits, out, index=False, overwrite=overwrite)
        print(f"Wrote {len(hits):,} hits among {found[0].searched:,} sequences to {out}.")
    if domains is not None:
        write_table(parts, domains, index=False, overwrite=overwrite)
