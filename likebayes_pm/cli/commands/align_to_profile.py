"""The command that aligns many sequences to a profile."""

from pathlib import Path
from typing import Literal


def command(
    profile: Path,
    sequences: Path,
    out: Path,
    *,
    mode: Literal["local", "global"] = "local",
    trim: bool = False,
    overwrite: bool = False,
) -> None:
    """Align the sequences of a FASTA file to a profile HMM.

    Parameters
    ----------
    profile
        A HMMER3 file with one profile.
    sequences
        The FASTA file.
    out
        The alignment to write: FASTA, or for a name ending in .sto, Stockholm with the confidences.
    mode
        Align one domain of each sequence, or the whole sequence to the whole profile.
    trim
        Leave out the residues before the first match and after the last.
    overwrite
        Replace an existing output file.
    """
    import likebayes_pm as lb
    from likebayes_pm.io.text import check_output

    check_output(out, overwrite)
    found = lb.align_to_profile(profile, sequences, mode=mode, trim=trim)
    found.write(out, overwrite=overwrite)
    print(f"{found}. Wrote {out}.")
