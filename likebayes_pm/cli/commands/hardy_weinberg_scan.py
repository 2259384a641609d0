"""The command that tests every variant of a file for Hardy-Weinberg equilibrium."""

import sys
from pathlib import Path


def command(
    source: Path,
    *,
    out: Path | None = None,
    population: Path | None = None,
    population_column: str | None = None,
    sex: Path | None = None,
    x_range: tuple[int, int] | None = None,
    autosomes: int = 22,
    by_allele: bool = False,
    prob: float = 0.95,
    replicates: int = 10_000,
    random_seed: int | None = None,
    overwrite: bool = False,
) -> None:
    """Test every variant of a VCF, BCF or PLINK bed file for Hardy-Weinberg equilibrium.

    Parameters
    ----------
    source
        The variants, or a table of genotype counts with a row for each.
    out
        The table to write: .tsv or .csv, with .gz to compress. By default TSV goes to standard output.
    population
        A table of samples and their populations, each of which then gets its own rows.
    population_column
        Its column of populations, if that is not named population or pop.
    sex
        A table of samples and their sexes, or the bed file's .fam. On X, males then enter the test.
    x_range
        The first and last position of X outside the pseudo-autosomal regions.
    autosomes
        Their number, which gives meaning to the numeric codes of X, Y and MT.
    by_allele
        Test each allele of a multi-allelic site against the rest, as PLINK does.
    prob
        The probability of the allele frequency's credible interval.
    replicates
        The tables to simulate for a site with too many to enumerate.
    random_seed
        The seed of those simulations.
    overwrite
        Replace an existing output file.
    """
    from likebayes_pm.counts.scan import iter_hardy_weinberg_scan
    from likebayes_pm.counts.scan_output import stream_scan, write_scan

    parts = iter_hardy_weinberg_scan(
        source,
        population=population,
        population_column=population_column,
        sex=sex,
        x_range=x_range,
        autosomes=autosomes,
        by_allele=by_allele,
        prob=prob,
        replicates=replicates,
        random_seed=random_seed,
    )
    if out is None:
        stream_scan(parts, sys.stdout.buffer)
    else:
        print(f"Wrote {write_scan(parts, out, overwrite):,} rows to {out}.")
