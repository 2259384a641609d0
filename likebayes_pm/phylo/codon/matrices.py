"""The rate matrices of Goldman and Yang (1994) and of Muse and Gaut (1994)."""

from typing import Any, Literal

import numpy as np
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.graphs import shape_of
from likebayes_pm.core.options import checked
from likebayes_pm.phylo.codon.alignments import BASES
from likebayes_pm.phylo.codon.frequencies import bases_of, by_position, codon_frequencies
from likebayes_pm.phylo.codon.genetic_codes import genetic_code
from likebayes_pm.phylo.mixture.distribution import as_floats

type Matrix = Literal["GY94", "MG94"]


@checked
def codon_matrices(
    kappa: Any,
    omega: Any,
    frequencies: Any,
    *,
    mean_omega: Any = None,
    matrix: Matrix = "GY94",
    code: str | int = "standard",
) -> Variable:
    r"""Symbolic rate matrices between the sense codons, one for each entry of ``omega``.

    Codons that differ at one position have the rate

    .. math:: Q_{ij} = \text{target}_j \; \kappa^{\text{transition}} \; \omega^{\text{nonsynonymous}} / s,

    and all others have 0. The target is the frequency of the new codon (GY94) or of the new base (MG94).

    Parameters
    ----------
    kappa, omega
        Numbers or expressions; ``kappa`` is a scalar.
    frequencies
        Of the bases A, C, G, T, as (4,) or (position, 4); or, for GY94, of the sense codons in alphabetical order.
    mean_omega
        The scale s gives a matrix with this omega one substitution per codon. For site classes, give their
        weighted mean, so that all have one synonymous rate. By default it is ``omega`` itself.
    matrix, code
        As in `codon_phylogeny`.

    Returns
    -------
    (*omega.shape, codon, codon) tensor
        From row to column, with zeros on the diagonal.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.codon_matrices(2.0, [0.1, 1.0], [0.25] * 4, mean_omega=0.55).ndim
    3
    """
    table = genetic_code(code)
    codons, amino_acids, size = list(table), np.array(list(table.values())), len(table)
    kappa, omega, frequencies = map(as_floats, (kappa, omega, frequencies))
    if (shape := shape_of(frequencies)) not in ((len(BASES),), (3, len(BASES)), (size,)) or kappa.ndim:
        raise InputError(
            f"frequencies has shape {shape} and kappa has {kappa.ndim} axes. Give frequencies as (4,), (3, 4) or "
            f"({size},), and one kappa."
        )
    bases = bases_of(codons)
    differs = bases[:, None] != bases
    position = differs.argmax(axis=2)
    old_base, new_base = bases[np.arange(size)[:, None], position], bases[np.arange(size), position]
    equilibrium = codon_frequencies(frequencies, codons)
    if matrix == "GY94":
        targets = equilibrium
    elif (base_frequencies := by_position(frequencies)) is not None:
        targets = base_frequencies.ravel()[len(BASES) * position + new_base]
    else:
        raise InputError("MG94 needs the frequencies of bases, not of codons. Use F1x4 or F3x4, or GY94.")

    # Each matrix is a sum of four: for synonymous transversions and transitions, and for nonsynonymous ones.
    kind = (abs(new_base - old_base) == 2) + 2 * (amino_acids[:, None] != amino_acids)
    parts = ((kind == np.arange(4)[:, None, None]) & (differs.sum(axis=2) == 1)).astype(float) * targets
    flows = (parts.sum(axis=2) * equilibrium).sum(axis=1)
    mean = omega if mean_omega is None else as_floats(mean_omega)
    scale = flows[0] + kappa * flows[1] + mean * (flows[2] + kappa * flows[3])
    synonymous, nonsynonymous = parts[0] + kappa * parts[1], parts[2] + kappa * parts[3]
    return (synonymous + omega[..., None, None] * nonsynonymous) * (1 / scale)[..., None, None]
