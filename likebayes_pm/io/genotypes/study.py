"""The genotypes of many loci, counted by population."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.genotypes.locus import MAX_ALLELES, sorted_alleles


@dataclass(frozen=True)
class Study:
    """Alleles and genotypes are numbered through all the loci, a locus at a time."""

    loci: list[str]
    populations: list[str]
    alleles: list[list[str]]
    """The names of each locus's alleles."""
    counts: NDArray
    """Population by genotype. A locus's genotypes run 11, 12, ..., 22, ..."""
    individuals: NDArray
    """The number in each population, typed or not."""

    @cached_property
    def first(self) -> NDArray:
        """The number of each locus's first allele, and then the number of alleles."""
        return np.cumsum([0, *map(len, self.alleles)])

    @cached_property
    def pairs(self) -> NDArray:
        """The two alleles of each genotype."""
        triangles = {k: np.column_stack(np.triu_indices(k)) for k in set(map(len, self.alleles))}
        return np.vstack([triangles[len(a)] + i for a, i in zip(self.alleles, self.first, strict=False)])

    @cached_property
    def locus_of_allele(self) -> NDArray:
        return np.repeat(np.arange(len(self.loci)), np.diff(self.first))

    @cached_property
    def first_genotype(self) -> NDArray:
        return np.searchsorted(self.pairs[:, 0], self.first[:-1])

    @cached_property
    def sizes(self) -> NDArray:
        """Locus by population: the individuals that were typed."""
        return np.add.reduceat(self.counts, self.first_genotype, axis=1).T

    @property
    def copies(self) -> NDArray:
        """The copies of each allele in all the populations."""
        return np.bincount(self.pairs.ravel(), np.repeat(self.counts.sum(axis=0), 2))

    def commonest_allele_first(self) -> "Study":
        """The same study, with each locus's alleles in falling order of frequency."""
        order = np.lexsort((-self.copies, self.locus_of_allele))
        names = np.array([name for own in self.alleles for name in own], object)[order]
        low, high = np.sort(np.argsort(order)[self.pairs]).T  # each genotype in the new numbering
        alleles = [own.tolist() for own in np.split(names, self.first[1:-1])]
        return replace(self, alleles=alleles, counts=self.counts[:, np.lexsort((high, low))])

    @property
    def allele_labels(self) -> list[str]:
        return [f"{locus} {name}" for locus, own in zip(self.loci, self.alleles, strict=True) for name in own]

    @property
    def genotype_labels(self) -> list[str]:
        first, second = self.allele_labels, [name for own in self.alleles for name in own]
        return [f"{first[i]}/{second[j]}" for i, j in self.pairs.tolist()]


def count_study(genotypes: pd.DataFrame, alleles: Sequence[Sequence[str]] | None = None) -> Study:
    """Count a table from `read_genotypes`. ``alleles`` names those of each locus, by default those seen."""
    population, populations = pd.factorize(genotypes.index.get_level_values("population"))
    names, tables = [], []
    for place, (locus, column) in enumerate(genotypes.items()):
        codes, spellings = pd.factorize(column)
        calls = [spelling.split("/") for spelling in spellings.tolist()]
        seen = {allele for call in calls for allele in call}
        own = list(alleles[place]) if alleles is not None else sorted_alleles(seen) or ["none"]
        if unknown := sorted(seen.difference(own)):
            raise InputError(
                f"Locus {locus!r} has the alleles {listing(unknown)}, which the model lacks. Build a new model."
            )
        if (k := len(own)) > MAX_ALLELES:
            raise InputError(
                f"Locus {locus!r} has {k:,} alleles, and the limit is {MAX_ALLELES}. Check that it holds "
                "genotypes, or pool the rare alleles."
            )
        number = {allele: i for i, allele in enumerate(own)}
        low, high = np.sort(np.array([[number[a], number[b]] for a, b in calls], int).reshape(-1, 2)).T
        width = k * (k + 1) // 2
        cell = np.append(low * (2 * k - low - 1) // 2 + high, width)[codes]  # the last is for missing calls
        table = np.bincount(population * (width + 1) + cell, minlength=len(populations) * (width + 1))
        names.append(own)
        tables.append(table.reshape(len(populations), -1)[:, :-1])
    loci = list(map(str, genotypes.columns))
    return Study(loci, list(map(str, populations)), names, np.hstack(tables), np.bincount(population))
