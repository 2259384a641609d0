"""The command that aligns two sequences."""

from pathlib import Path
from typing import Literal


def command(
    x: str,
    y: str | None = None,
    *,
    mode: Literal["global", "local"] = "global",
    method: Literal["accuracy", "viterbi"] = "accuracy",
    substitution: str | None = None,
    distance: float | None = None,
    kappa: float | None = None,
    gap_open: float | None = None,
    gap_extend: float | None = None,
    alphabet: Literal["auto", "dna", "protein"] = "auto",
    samples: int = 0,
    random_seed: int | None = None,
    out: Path | None = None,
    plot: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Align two DNA or protein sequences under a pair HMM, with a confidence for each column.

    Parameters
    ----------
    x
        A sequence, or a FASTA file with one sequence or with both.
    y
        The other sequence, or its FASTA file.
    mode
        Align the whole sequences, or a part of each.
    method
        Maximise the expected number of correct pairs, or take the most probable path.
    substitution
        A score matrix such as BLOSUM62, or a substitution model such as JC69 or LG.
    distance
        Substitutions a site, for a substitution model.
    kappa
        The ratio of the transition rate to the transversion rate.
    gap_open
        The probability that a gap follows a match.
    gap_extend
        The probability that a gap goes on.
    alphabet
        By default it is judged from the letters.
    samples
        Also print this many alignments drawn from the posterior.
    random_seed
        The seed of those draws.
    out
        Write the alignment as FASTA, or for a name ending in .sto as Stockholm with the confidences.
    plot
        Draw the posterior dot plot to this .png, .pdf or .svg file.
    overwrite
        Replace existing output files.
    """
    import likebayes_pm as lb
    from likebayes_pm.alignment.writing import check_outputs, write_figure

    check_outputs(out, plot, overwrite)
    found = lb.align_pair(
        x,
        y,
        mode=mode,
        method=method,
        substitution=substitution,
        distance=distance,
        kappa=kappa,
        gap_open=gap_open,
        gap_extend=gap_extend,
        alphabet=alphabet,
    )
    drawn = found.sample(samples, random_seed=random_seed) if samples else []
    print(found.text() if out is None else found)
    for number, rows in enumerate(drawn, start=1):
        print(f"\nSample {number}", *rows, sep="\n")
    if out is not None:
        found.write(out, overwrite=overwrite)
    if plot is not None:
        write_figure(lb.plot_dots(found), plot, overwrite)
