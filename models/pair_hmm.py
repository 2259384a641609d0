"""Are two sequences related? A global and a local pair HMM against independent residues."""

from pathlib import Path

import pymc as pm

import likebayes_pm as lb

PEPTIDES = "CTRPNNNTRKSIIRPQIGPGQAFYATGDIGDIRQAHC", "CGRPNNHRIKGLRIGPGRAFFAMGAIRGGEIRQAHC"


def build(sequences: Path | None = None, substitution: str | None = None) -> dict[str, pm.Model]:
    """Three models of unaligned pairs, with the alignment summed out.

    Parameters
    ----------
    sequences
        A FASTA file whose sequences are taken two at a time. The default is the textbook's two peptides.
    substitution
        A substitution model or a score matrix; by default HKY85 or LG, with the sequences' composition.
    """
    pairs = [PEPTIDES] if sequences is None else sequences
    return {
        mode: lb.pair_hmm(pairs, substitution=substitution, mode=mode)
        for mode in ("global", "local", "unrelated")
    }
