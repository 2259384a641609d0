"""Characters of several alphabets for the same taxa."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.result import Result
from likebayes_pm.io.sequences.alignment import Alignment, NumberedSites, sets_among


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MixedAlignment(NumberedSites, Result):
    """Data of several alphabets, such as morphology with DNA. `read_alignment` and `concatenate` make one.

    Its sites are numbered across the whole, and so are its ``charsets`` and ``partitions``.
    """

    blocks: dict[str, Alignment]
    """The `Alignment` of each alphabet. Each has every taxon, and the ``site_numbers`` of the whole."""

    def __repr__(self) -> str:
        sizes = " and ".join(f"{block.n_sites} {alphabet}" for alphabet, block in self.blocks.items())
        return f"<MixedAlignment: {len(self.taxa)} taxa, {sizes} sites>"

    @property
    def n_sites(self) -> int:
        return sum(block.n_sites for block in self.blocks.values())

    def alphabet_sites(self) -> dict[str, NDArray]:
        """The positions, from 0, of each alphabet's sites."""
        numbers = self.site_numbers
        return {name: np.searchsorted(numbers, block.site_numbers) for name, block in self.blocks.items()}

    def codon_positions(self) -> dict[str, NDArray]:
        """The DNA at each position of a codon, and the sites of each other alphabet.

        Without a codonposset, the frame starts at the first site of DNA.
        """
        found = self.alphabet_sites()
        if (dna := found.pop("dna", None)) is None:
            return found
        numbers = self.site_numbers
        # The DNA begins after the site before it, even if its own first sites are excluded.
        before = numbers[dna[0] - 1] if dna[0] else 0
        frame = (numbers[dna] - before - 1) % 3
        by_number = {f"position{i + 1}": dna[frame == i] for i in np.unique(frame)}
        positions = sets_among(dna, self.partitions.get("codon", by_number))
        return found | {name: dna[sites] for name, sites in positions.items()}

    def blank_taxa(self) -> list[str]:
        """The taxa that have only gaps and missing data."""
        blank = set(self.taxa).intersection(*(block.blank_taxa() for block in self.blocks.values()))
        return [taxon for taxon in self.taxa if taxon in blank]

    def select(self, taxa: Iterable[str] | None = None, sites: Any = slice(None)) -> Any:
        """Some taxa and sites, as in `Alignment.select`. Sites of one alphabet give an `Alignment`."""
        taxa, columns = self.taxa if taxa is None else tuple(taxa), self.site_indices(sites, "sites")
        if np.array_equal(columns, np.arange(self.n_sites)):
            return self._at(taxa, columns, self.site_numbers, self.n_sites + len(self.excluded))
        return self._at(taxa, columns, np.arange(1, len(columns) + 1), len(columns))

    def excluding(self, sites: NDArray) -> Any:
        """The data without the sites of this mask. The others keep their numbers."""
        columns = np.flatnonzero(~sites)
        return self._at(self.taxa, columns, self.site_numbers[columns], self.n_sites + len(self.excluded))

    def _at(self, taxa: tuple[str, ...], columns: NDArray, numbers: NDArray, total: int) -> Any:
        if not len(columns):
            raise InputError("sites picks no site of the alignment. Give at least one.")
        pieces = []
        for alphabet, own in self.alphabet_sites().items():
            if (kept := np.isin(columns, own)).any():
                block = self.blocks[alphabet].select(taxa, np.searchsorted(own, columns[kept]))
                pieces.append((block, numbers[kept] - 1))
        partitions = {key: sets_among(columns, parts) for key, parts in self.partitions.items()}
        return assemble(pieces, total, sets_among(columns, self.charsets), partitions, self.partition_models)


def assemble(
    pieces: Sequence[tuple[Alignment, NDArray]],
    total: int,
    charsets: dict[str, NDArray],
    partitions: dict[str, dict[str, NDArray]],
    partition_models: dict[str, str],
) -> Any:
    """An `Alignment` of one piece, or a `MixedAlignment` of several, which have the same taxa.

    Each piece is an alphabet's sites and their columns among ``total``, from 0. The sets count only the sites
    that the pieces have.
    """
    present = np.sort(np.concatenate([columns for _, columns in pieces]))
    blocks = {}
    for block, columns in pieces:
        own = np.searchsorted(present, columns)
        blocks[block.alphabet] = replace(
            block,
            excluded=_others(columns, total),
            charsets=sets_among(own, charsets),
            partitions={key: sets_among(own, parts) for key, parts in partitions.items()},
            partition_models=partition_models,
        )
    first, *others = blocks.values()
    if not others:
        return first
    return MixedAlignment(
        taxa=first.taxa,
        blocks=blocks,
        excluded=_others(present, total),
        charsets=charsets,
        partitions=partitions,
        partition_models=partition_models,
    )


def _others(columns: NDArray, total: int) -> tuple[int, ...]:
    return tuple(np.delete(np.arange(total), columns).tolist())


def blocks_of(data: Alignment | MixedAlignment) -> list[Alignment]:
    return [data] if isinstance(data, Alignment) else list(data.blocks.values())
