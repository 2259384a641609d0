"""Joining the alignments of several genes into one."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing, warn
from likebayes_pm.core.options import checked
from likebayes_pm.io.nexus import label_key
from likebayes_pm.io.sequences.alignment import MAX_STATES, Alignment, check_size
from likebayes_pm.io.sequences.alignment_files import as_alignment
from likebayes_pm.io.sequences.mixed_alignment import assemble, blocks_of
from likebayes_pm.io.text import format_suffix

_MAX_SYMBOLS = 254  # codes are bytes, and the likelihood keeps one for itself


@checked
def concatenate(genes: Any) -> Any:
    """Join alignments end to end, matching their taxa by name, with a charset for each.

    A taxon that a gene lacks is missing data there. The sites are numbered afresh, and the genes' own charsets
    are not kept. Each gene keeps its reading frame for ``partitions="codon"``.

    Parameters
    ----------
    genes
        A mapping from names to alignments, each a path or anything that `as_alignment` takes. Or a list of
        paths, whose file names then name the genes.

    Returns
    -------
    Alignment or MixedAlignment
        The latter if the genes differ in alphabet. Give ``partitions="charsets"`` to `phylogeny` or
        `search_tree` for a model and a rate for each gene.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> data = lb.concatenate({"coi": {"ant": "ACG", "bee": "ACT"}, "wg": {"bee": "GG", "fly": "GA"}})
    >>> data.sequences()
    {'ant': 'ACG??', 'bee': 'ACTGG', 'fly': '???GA'}
    >>> data.charsets["wg"].tolist()
    [3, 4]
    """
    read = {name: _read_gene(name, gene) for name, gene in _by_name(genes).items()}
    taxa = _all_taxa(read)
    check_size(len(taxa), sum(gene.n_sites for gene in read.values()), "The concatenation")
    charsets, total = {}, 0
    by_alphabet: dict[str, dict[str, Alignment]] = defaultdict(dict)
    columns: dict[str, list[NDArray]] = defaultdict(list)
    positions: dict[str, list[NDArray]] = defaultdict(list)
    for name, gene in read.items():
        charsets[name], numbers = total + np.arange(gene.n_sites), gene.site_numbers
        for block in blocks_of(gene):
            by_alphabet[block.alphabet][name] = block
            columns[block.alphabet].append(total + np.searchsorted(numbers, block.site_numbers))
        if name in by_alphabet.get("dna", ()):
            for position, sites in gene.codon_positions().items():
                positions[position].append(total + sites)
        total += gene.n_sites
    pieces = [
        (_joined(own, taxa), np.concatenate(columns[alphabet])) for alphabet, own in by_alphabet.items()
    ]
    codon = {position: np.concatenate(sites) for position, sites in sorted(positions.items())}
    return assemble(pieces, total, charsets, {"codon": codon} if codon else {}, {})


def _by_name(genes: Any) -> dict[str, Any]:
    if isinstance(genes, Mapping):
        entries = [(str(name), gene) for name, gene in genes.items()]
    else:
        paths = list(genes) if isinstance(genes, Iterable) and not isinstance(genes, str) else [None]
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise InputError(
                "concatenate needs a name for each gene. Give a mapping such as {'coi': 'coi.fasta', "
                "'wg': alignment}, or a list of paths."
            )
        entries = [(_gene_name(Path(path)), path) for path in paths]  # type: ignore[arg-type]
    found: dict[str, Any] = {}
    for name, gene in entries:
        if name in found:
            raise InputError(f"Two genes are named {name!r}. Give a mapping with a name for each.")
        found[name] = gene
    if not found:
        raise InputError("There are no genes to concatenate. Give at least one.")
    return found


def _gene_name(path: Path) -> str:
    """The file's name, less the suffixes of its format and compression."""
    is_compressed = format_suffix(path) != path.suffix.lower()
    return Path(path.stem).stem if is_compressed else path.stem


def _read_gene(name: str, gene: Any) -> Any:
    try:
        return as_alignment(gene, mixed=True)
    except InputError as error:
        raise InputError(f"Gene {name!r}: {error}") from None


def _all_taxa(genes: Mapping[str, Any]) -> tuple[str, ...]:
    """Every taxon, in order of appearance. A name that is spelt in two ways would become two tips."""
    having: dict[str, set[str]] = defaultdict(set)
    for name, gene in genes.items():
        for taxon in gene.taxa:
            having[taxon].add(name)
    spellings: dict[str, str] = {}
    for taxon, own in having.items():
        first = spellings.setdefault(label_key(taxon), taxon)
        if own.isdisjoint(having[first]):
            raise InputError(
                f"Gene {min(having[first])!r} has the taxon {first!r}, and gene {min(own)!r} has {taxon!r}. "
                "Names must match exactly: spell these alike, or more differently if they are two taxa."
            )
    apart = [name for name, gene in genes.items() if all(len(having[taxon]) == 1 for taxon in gene.taxa)]
    if apart and len(genes) > 1:
        warn(
            f"No other gene has any taxon of {listing(apart)}, so nothing ties those to the rest of the tree. "
            "Check that the names match, without accession numbers or gene names in them."
        )
    return tuple(having)


def _joined(genes: Mapping[str, Alignment], taxa: Sequence[str]) -> Alignment:
    """Genes of one alphabet side by side, coded against all of their symbols."""
    first = next(iter(genes.values()))
    states = tuple(dict.fromkeys(state for gene in genes.values() for state in gene.states))
    allowed = {state: {state} for state in states} | {"-": set(states), "?": set(states)}
    for gene in genes.values():
        for symbol, meaning in zip(gene.symbols, gene.meanings, strict=True):
            allowed.setdefault(symbol, {gene.states[i] for i in np.flatnonzero(meaning)})
    if len(states) > MAX_STATES or len(allowed) > _MAX_SYMBOLS:
        raise InputError(
            f"Together {listing(genes)} have {len(states)} states and {len(allowed)} symbols, over the limit of "
            f"{MAX_STATES} and {_MAX_SYMBOLS}. Number each character's states from 0."
        )
    symbols, row_of = tuple(allowed), {taxon: row for row, taxon in enumerate(taxa)}
    ends = np.cumsum([gene.n_sites for gene in genes.values()])
    codes = np.full((len(taxa), ends[-1]), symbols.index("?"), np.uint8)
    for gene, end in zip(genes.values(), ends, strict=True):
        table = np.array([symbols.index(symbol) for symbol in gene.symbols], np.uint8)
        codes[[row_of[taxon] for taxon in gene.taxa], end - gene.n_sites : end] = table[gene.codes]
    joined = Alignment(
        taxa=tuple(taxa),
        alphabet=first.alphabet,
        codes=codes,
        symbols=symbols,
        meanings=np.array([[state in members for state in states] for members in allowed.values()]),
        own_states=any(gene.own_states for gene in genes.values()),
    )
    if joined.alphabet == "standard":
        _refuse_changed_states(genes, joined)
    return joined


def _refuse_changed_states(genes: Mapping[str, Alignment], joined: Alignment) -> None:
    """A character's likelihood depends on its number of states, which joining must not alter."""
    counts, start = joined.site_states().sum(axis=1), 0
    for name, gene in genes.items():
        if not np.array_equal(gene.site_states().sum(axis=1), counts[start : start + gene.n_sites]):
            raise InputError(
                f"The characters of {name!r}, with the states {listing(gene.states)}, would have other numbers "
                f"of states among {listing(joined.states)}. Number the states of all of them from 0."
            )
        start += gene.n_sites
