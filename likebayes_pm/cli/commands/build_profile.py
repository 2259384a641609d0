"""The command that makes a profile HMM."""

from pathlib import Path
from typing import Literal


def command(
    source: Path,
    out: Path,
    *,
    unaligned: bool = False,
    name: str | None = None,
    pseudocounts: float | None = None,
    effective_sequences: float | None = None,
    alphabet: Literal["auto", "dna", "protein"] = "auto",
    logo: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Build a profile HMM from an alignment, or train one on unaligned sequences.

    Parameters
    ----------
    source
        A multiple alignment, or with --unaligned a FASTA file.
    out
        The HMMER3 file to write.
    unaligned
        Train by Baum-Welch.
    name
        The profile's name; by default the source file's.
    pseudocounts
        The Dirichlet concentration of each residue. The default for proteins is a mixture.
    effective_sequences
        What the sequence weights sum to. By default they are scaled to 0.6 bits a position.
    alphabet
        By default it is judged from the letters.
    logo
        Draw the sequence logo to this .png, .pdf or .svg file.
    overwrite
        Replace existing output files.
    """
    import likebayes_pm as lb
    from likebayes_pm.alignment.writing import check_outputs, write_figure
    from likebayes_pm.io.sequences.hmmer import import_pyhmmer

    check_outputs(out, logo, overwrite)
    import_pyhmmer()
    profile = (lb.train_profile if unaligned else lb.build_profile)(
        source,
        name=name,
        pseudocounts=pseudocounts,
        effective_sequences="entropy" if effective_sequences is None else effective_sequences,
        alphabet=alphabet,
    )
    lb.write_profile(profile, out, overwrite=overwrite)
    print(f"{profile}. Wrote {out}.")
    if logo is not None:
        write_figure(lb.plot_logo(profile), logo, overwrite)
