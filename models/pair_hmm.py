"""Are two sequences related, wholly or in part?

An alignment z of x and y is a path through three hidden states: a match, a gap in x, and a gap in y. The
likelihood sums over all alignments, so none has to be chosen:

    P(x, y) = Σ_z P(z | gap_open, gap_extend) P(x, y | z, distance)

The global model aligns the whole sequences, and the local one a part of each. Their rival draws all residues
independently.

Priors: gap_open ~ Beta(1, 9), and gap_extend ~ Uniform(0, 1). The distance, in substitutions per site, is
HalfNormal(0.4) for DNA and Exponential(1) for proteins.

In the textbook: the pair HMM of Example 25.
"""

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
