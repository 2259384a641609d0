"""The command that tests every variant of a file for Hardy-Weinberg equilibrium."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter


def command(
    source: Annotated[list[Path], Parameter(negative=())],
    *,
    out: Path | None = None,
    population: Path | None = None,
    population_column: str | None = None,
    sex: Path | None = None,
    x_range: tuple[int, int] | None = None,
    autosomes: int = 22,
    nonfounders: bool = False,
    by_allele: bool = False,
    likelihoods: bool = True,
    prob: float = 0.95,
    replicates: int = 10_000,
    random_seed: Annotated[int | None, Parameter(alias="--seed")] = None,
    columns: Annotated[list[str] | None, Parameter(consume_multiple=True, negative=())] = None,
    digits: int | None = None,
    max_p: float | None = None,
    overwrite: bool = False,
) -> None:
    """Test every variant of a VCF, BCF or PLINK bed file for Hardy-Weinberg equilibrium.

    Parameters
    ----------
    source
        The variants, in one file or several; or a table of genotype counts with a row for each; or a
        Genepop, FSTAT or STRUCTURE file.
    out
        The table to write: .tsv or .csv, with .gz to compress. By default TSV goes to standard output.
    population
        A table of samples and their populations, or PLINK's cluster file. Each gets its own rows.
    population_column
        Its column of populations, if that is not named population or pop.
    sex
        A table of samples and their sexes, or the bed file's .fam. On X, males then enter the test.
    x_range
        The first and last position of X outside the pseudo-autosomal regions.
    autosomes
        Their number, which gives meaning to the numeric codes of X, Y and MT.
    nonfounders
        Also test the samples for whom a fam file names a parent.
    by_allele
        Test each allele of a multi-allelic site against the rest, as PLINK does.
    likelihoods
        Use a VCF's PL or GL wherever they leave its calls in doubt, as at low coverage.
    prob
        The probability of the allele frequency's credible interval.
    replicates
        The tables to simulate for a site with too many to enumerate.
    random_seed
        The seed of those simulations.
    columns
        The columns to write. By default all.
    digits
        The significant digits to write. By default all.
    max_p
        The p-value up to which the summary counts a departure; by default 1e-6. Without --out, giving it
        sends the summary to standard error.
    overwrite
        Replace an existing output file.
    """
    options = dict(locals())
    for name in ("out", "columns", "digits", "max_p", "overwrite"):
        del options[name]

    from likebayes_pm.cli.terminal import plain, waiting
    from likebayes_pm.counts.hardy_weinberg.scan.columns import select_columns
    from likebayes_pm.counts.hardy_weinberg.scan.departures import MAX_P, hardy_weinberg_departures
    from likebayes_pm.counts.hardy_weinberg.scan.run import iter_hardy_weinberg_scan
    from likebayes_pm.io.tables.writing import separator_for, write_parts
    from likebayes_pm.io.text import bytes_output

    departures: Any = None
    kind = "an exact p"
    limit = MAX_P if max_p is None else max_p

    def parts() -> Iterator[Any]:
        nonlocal departures, kind
        for part in iter_hardy_weinberg_scan(**options):
            kind = "a p_value" if "p_value" in part else kind
            found = hardy_weinberg_departures(part, max_p=limit)
            departures = found if departures is None else departures.add(found, fill_value=0)
            yield part if columns is None else part[select_columns(part, columns)]

    if out is None:
        write_parts(parts(), sys.stdout.buffer, digits=digits)
    else:
        with waiting("Scanning"), bytes_output(out, overwrite) as file:
            rows = write_parts(parts(), file, separator=separator_for(out, "\t"), digits=digits)
        print(f"Wrote {rows:,} rows to {out}.", end=" ")
    if out is not None or max_p is not None:
        stream = sys.stderr if out is None else sys.stdout
        print(f"A departure has {kind} of at most {limit:g}.", file=stream)
        print(plain(departures.astype(int).rename_axis(None).to_string()).plain, file=stream)
