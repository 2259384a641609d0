"""The equilibrium frequencies of codons: F1x4, F3x4 and F61."""

from collections.abc import Mapping, Sequence

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import dimension
from likebayes_pm.core.factory.parameters import FREE, Parameter, flat_dirichlet, parameter
from likebayes_pm.core.factory.supports import SIMPLEX
from likebayes_pm.core.graphs import shape_of
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.phylo.codon.alignments import BASES, BASES_OF

COUNTED = ("F1x4", "F3x4", "F61")
_EM_ITERATIONS = 100  # each leaves of the error about the share of the data that is ambiguous


def bases_of(codons: Sequence[str]) -> NDArray:
    """Codon by position: the index of the base."""
    return np.array([[BASES.index(base) for base in codon] for codon in codons])


def _shares(counts: NDArray, meanings: NDArray) -> NDArray:
    """The ML frequencies of states, from the counts of symbols that each allow some of them, by EM."""
    informative = (counts > 0) & ~meanings.all(axis=1)
    counts, meanings = counts[informative], meanings[informative]
    shares = np.full(meanings.shape[1], 1 / meanings.shape[1])
    for _ in range(_EM_ITERATIONS if len(counts) else 0):
        shares = shares * ((counts / (meanings @ shares)) @ meanings) / counts.sum()
    return shares


def counted_frequencies(codons: Alignment, kind: str) -> NDArray:
    """The frequencies of the bases (F1x4), of the bases at each position (F3x4), or of the codons (F61)."""
    counts = np.bincount(codons.codes.ravel(), minlength=len(codons.symbols))
    if kind == "F61":
        return _shares(counts, codons.meanings)
    allowed = np.array([[[b in BASES_OF[letter] for b in BASES] for letter in s] for s in codons.symbols])
    if kind == "F1x4":
        return _shares(counts.repeat(3), allowed.reshape(-1, len(BASES)))
    return np.array([_shares(counts, allowed[:, position]) for position in range(3)])


def add_frequencies(codons: Alignment, given: Parameter) -> Variable:
    """Add ``frequencies``: of the bases, of the bases at each position, or of the codons, as its shape says."""
    states = len(codons.states)
    if isinstance(given, str) and given != FREE:
        kinds = {kind.lower(): kind for kind in COUNTED}
        if given.lower() not in (*kinds, "equal"):
            raise InputError(
                f"frequencies is {given!r}. Give 'F1x4', 'F3x4', 'F61', 'equal', 'free', numbers or a prior."
            )
        kind = kinds.get(given.lower())
        given = np.full(len(BASES), 1 / len(BASES)) if kind is None else counted_frequencies(codons, kind)
    if isinstance(given, Variable):
        shape = shape_of(given)
    else:
        shape = (len(given),) if isinstance(given, Mapping) else np.shape(given)
    if shape == (states,):
        dims: tuple[str, ...] = (dimension("codon", codons.states),)
    elif shape == (len(BASES),):
        dims = (dimension("base", BASES),)
    else:
        dims = dimension("codon_position", [1, 2, 3]), dimension("base", BASES)
    return parameter(
        "frequencies", given, default=lambda: flat_dirichlet(dims[-1]), support=SIMPLEX, dims=dims
    )


def by_position(frequencies: Variable) -> Variable | None:
    """The frequencies of the bases at the three positions, or None if they are those of codons."""
    if shape_of(frequencies)[-1] != len(BASES):
        return None
    return frequencies if frequencies.ndim == 2 else pt.stack([frequencies] * 3)


def codon_frequencies(frequencies: Variable, codons: Sequence[str]) -> Variable:
    """The frequency of each sense codon. From those of bases, it is their product, renormalised."""
    if (table := by_position(frequencies)) is None:
        return frequencies
    first, second, third = (table[position][bases] for position, bases in enumerate(bases_of(codons).T))
    products = first * second * third
    return products / products.sum()
