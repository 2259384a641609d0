"""One locus as the models see it: cells of genotypes or phenotypes, and their counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.draws import labels_of
from likebayes_pm.core.errors import InputError, choose, listing
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.protocols import Likelihood
from likebayes_pm.counts.tables import category_counts
from likebayes_pm.io.genotypes.calls import split_call
from likebayes_pm.io.genotypes.locus import genotype_label, parse_genotypes

PHENOTYPES = {
    "ABO": {"A": ["AA", "AO"], "B": ["BB", "BO"], "AB": ["AB"], "O": ["OO"]},
    "dominant": {"dominant": ["AA", "Aa"], "recessive": ["aa"]},
}


class Cells(NamedTuple):
    """Which genotypes are counted together."""

    pairs: NDArray
    """A row for each genotype: its two alleles (the second is -1 for a hemizygous male) and its cell."""
    sex: NDArray
    """For each cell, 1 if it holds hemizygous males, else 0. Those cells come last."""

    @classmethod
    def codominant(cls, alleles: int) -> "Cells":
        first, second = np.triu_indices(alleles)
        return cls(np.column_stack([first, second, np.arange(len(first))]), np.zeros(len(first), np.int64))

    def with_males(self) -> "Cells":
        """These cells, and one for the hemizygous males of each allele."""
        alleles = np.arange(self.alleles)
        males = np.column_stack([alleles, np.full_like(alleles, -1), len(self.sex) + alleles])
        return Cells(np.vstack([self.pairs, males]), np.append(self.sex, np.ones_like(alleles)))

    @property
    def alleles(self) -> int:
        return int(self.pairs[:, 0].max()) + 1

    @property
    def x_linked(self) -> bool:
        return bool(self.sex[-1])

    @property
    def is_codominant(self) -> bool:
        """Whether every genotype has a cell of its own, so that alleles can be counted."""
        return len(self.pairs) == len(self.sex)

    def totals(self, counts: Any) -> Any:
        """The numbers of diploids and of hemizygous males in ``counts``, along the last axis."""
        return (counts[..., None] * (self.sex[:, None] == [0, 1])).sum(axis=-2)

    def one_per_genotype(self) -> "Cells":
        """The same genotypes, each in its own cell."""
        return Cells(
            np.column_stack([self.pairs[:, :2], np.arange(len(self.pairs))]), self.sex[self.pairs[:, 2]]
        )

    def copies(self) -> NDArray:
        """Cell by allele: the copies that one individual carries. Only for `is_codominant` cells."""
        copies = np.zeros((len(self.sex), self.alleles), np.int64)
        copies[self.pairs[:, 2]] = (self.pairs[:, :2, None] == np.arange(self.alleles)).sum(axis=1)
        return copies

    def heterozygous(self) -> NDArray:
        """For each cell, 1 if it holds heterozygotes. Only for `is_codominant` cells."""
        first, second, cell = self.pairs.T
        return np.bincount(cell, (first != second) & (second >= 0))


@dataclass(frozen=True)
class Locus:
    """The data of one locus. ``labels`` name its cells."""

    alleles: list[str]
    labels: list[str]
    cells: Cells
    counts: NDArray
    """Population by cell, with one row if ``populations`` is None."""
    populations: list[str] | None = None

    def single(self, purpose: str) -> NDArray:
        """The counts of the one population."""
        if len(self.counts) > 1:
            raise InputError(
                f"{purpose} takes one population, but there are {len(self.counts)}: "
                f"{listing(self.populations or [])}. Pass one at a time."
            )
        return self.counts[0]


def read_locus(
    genotypes: Any,
    *,
    alleles: Sequence[Any] | None = None,
    phenotypes: Any = None,
    males: Any = None,
    sex: Any = None,
    population: Any = None,
) -> Locus:
    """The arguments are those of `hardy_weinberg`."""
    if phenotypes is not None:
        if sex is not None or population is not None:
            raise InputError(
                "phenotypes= cannot go with sex= or population=. Give one population's counts, with the "
                "males of an X-linked locus in males=."
            )
        names, labels, cells = _phenotype_cells(phenotypes, alleles)
        return _count_phenotypes(genotypes, males, names, labels, cells)
    found = parse_genotypes(genotypes, alleles=alleles, males=males, sex=sex, population=population)
    cells = Cells.codominant(len(found.alleles))
    return _with_males(
        Locus(found.alleles, found.labels, cells, found.counts, found.populations), found.males
    )


def _with_males(locus: Locus, males: NDArray | None) -> Locus:
    if males is None:
        return locus
    labels = [*locus.labels, *(f"male {allele}" for allele in locus.alleles)]
    counts = np.hstack([locus.counts, males])
    return Locus(locus.alleles, labels, locus.cells.with_males(), counts, locus.populations)


def _count_phenotypes(counts: Any, males: Any, alleles: list[str], labels: list[str], cells: Cells) -> Locus:
    locus = Locus(alleles, labels, cells, category_counts(counts, "genotypes", labels)[0][None])
    return _with_males(locus, None if males is None else category_counts(males, "males", alleles)[0][None])


def _phenotype_cells(phenotypes: Any, alleles: Sequence[Any] | None) -> tuple[list[str], list[str], Cells]:
    if not isinstance(phenotypes, Mapping):
        phenotypes = PHENOTYPES[choose("phenotypes", str(phenotypes), PHENOTYPES)]
    cell_of: dict[frozenset[str], int] = {}
    for cell, (label, genotypes) in enumerate(phenotypes.items()):
        for genotype in [genotypes] if isinstance(genotypes, str) else list(genotypes) or [""]:
            call = split_call(str(genotype))
            if len(call) != 2 or cell_of.setdefault(frozenset(call), cell) != cell:
                raise InputError(
                    f"phenotypes[{label!r}] has {genotype!r}. List each genotype, as AO or A/O, under "
                    "exactly one phenotype."
                )
    seen = sorted(frozenset().union(*cell_of))
    names = seen if alleles is None else [str(allele) for allele in alleles]
    if sorted(names) != seen or len(seen) < 2:
        raise InputError(f"phenotypes has the alleles {listing(seen)}. Give two or more, as in alleles=.")
    pairs = Cells.codominant(len(names)).pairs
    calls = [(names[i], names[j]) for i, j, _ in pairs]
    if absent := [genotype_label(*call) for call in calls if frozenset(call) not in cell_of]:
        raise InputError(f"phenotypes does not say how {listing(absent)} would look. List every genotype.")
    pairs[:, 2] = [cell_of[frozenset(call)] for call in calls]
    return names, [str(label) for label in phenotypes], Cells(pairs, np.zeros(len(phenotypes), np.int64))


class LocusLikelihood(Likelihood):
    """For a distribution that has the ``pairs`` and ``sex`` of `Cells` among its parameters."""

    @cached_property
    def cells(self) -> Cells:
        return Cells(*current_values([self.parameters.pairs, self.parameters.sex]))

    @property
    def alleles(self) -> list[str]:
        return [str(allele) for allele in self.labels("allele") or range(1, self.cells.alleles + 1)]

    @property
    def conditions_on(self) -> str:
        return "each individual's sex" if self.cells.x_linked else ""

    def read(self, data: Any, **more: Any) -> Locus:
        """Read other data against the model's alleles and cells."""
        cells = self.cells
        if cells.is_codominant:
            locus = read_locus(data, alleles=self.alleles, **more)
        else:
            females = Cells(cells.pairs[cells.pairs[:, 1] >= 0], cells.sex[cells.sex == 0])
            labels = labels_of(self.model, self.rv.name)[-1] or range(len(cells.sex))
            phenotypes = [str(label) for label in labels[: len(females.sex)]]
            locus = _count_phenotypes(data, more.get("males"), self.alleles, phenotypes, females)
        if locus.cells.x_linked != cells.x_linked:
            need = (
                "is X-linked; pass males= or sex= too" if cells.x_linked else "has no males; leave them out"
            )
            raise InputError(f"The model {need}.")
        return locus
