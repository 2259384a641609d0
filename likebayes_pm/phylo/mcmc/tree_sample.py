"""The trees of a posterior, a file or a list, indexed by topology and by split."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing, warn
from likebayes_pm.io.trees.samples import burnt_in, tree_chains
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.topology.encoding import canonical, clade_bits

_MIN_DIAGNOSTIC_FREQUENCY = 0.1  # as in MrBayes
_MAX_ASDSF, _MAX_SPLIT_SD = 0.03, 0.1


def as_sampled(result: Any) -> xr.DataTree:
    """The draws of a `DataTree` or an `Analysis`."""
    tree = result if isinstance(result, xr.DataTree) else getattr(result, "posterior", None)
    if not isinstance(tree, xr.DataTree) or "posterior" not in tree.children:
        raise InputError(f"A {type(result).__name__} has no posterior. Give the result of sample or analyse.")
    return tree


def prefixes_of(dataset: xr.Dataset, variable: str) -> list[str]:
    return [str(full).removesuffix(variable) for full in dataset if str(full).rpartition("::")[2] == variable]


def posterior_with(result: Any, variable: str, name: str | None, made_by: str) -> tuple[xr.Dataset, str]:
    """The posterior group of a `DataTree` or an `Analysis`, and the prefix of its one ``variable``."""
    dataset = as_sampled(result)["posterior"].to_dataset()
    found = prefixes_of(dataset, variable)
    if not found:
        raise InputError(f"The posterior has no {variable}. Sample {made_by}.")
    names = [prefix.removesuffix("::") for prefix in found]
    chosen = [
        prefix for prefix, own in zip(found, names, strict=True) if name in (None, own, f"{prefix}alignment")
    ]
    if len(chosen) != 1:
        raise InputError(f"The posterior has a {variable} for each of {listing(names)}. Pick one with name=.")
    return dataset, chosen[0]


def clade_parents(clades: Sequence[int], taxa: int) -> NDArray:
    """The parent of each node, given the bits of the tips and then of compatible clades, the smallest first."""
    parents = np.full(len(clades), len(clades))
    largest = {clades[tip]: tip for tip in range(taxa)}  # by its lowest bit, each clade without a parent yet
    for node in range(taxa, len(clades)):
        rest = clades[node]
        while rest:
            child = largest[rest & -rest]
            parents[child], rest = node, rest ^ clades[child]
        largest[clades[node] & -clades[node]] = node
    return parents


class TreeSample:
    """Draws of trees, chain after chain, in canonical form.

    A split is held as the bits of one side's taxa: a tip's own bit, or else the side without the first taxon.
    """

    lengths: Any
    """Draw by branch."""
    splits: Any
    """The split of each branch of each draw. The first splits are the tips."""

    def __init__(self, taxa: tuple[str, ...], parents: NDArray, lengths: NDArray) -> None:
        self.taxa, self.chain_sizes = taxa, [parents.shape[1]] * len(parents)
        forms: dict[bytes, tuple[int, NDArray]] = {}
        numbers: dict[bytes, int] = {}
        which, self.lengths = [], np.array(lengths, float).reshape(-1, parents.shape[-1])
        for row, own in zip(parents.reshape(self.lengths.shape), self.lengths, strict=True):
            if (key := row.tobytes()) not in forms:
                form, branches = canonical(row)
                forms[key] = numbers.setdefault(form.tobytes(), len(numbers)), branches
            number, branches = forms[key]
            which.append(number)
            own[:] = own[branches]
        self.topologies = [np.frombuffer(form, np.int64) for form in numbers]
        self.which = np.array(which)
        """The topology of each draw."""
        self._number_splits([clade_bits(form) for form in self.topologies])
        self.splits = np.array(self.topology_splits)[self.which]

    def _number_splits(self, clades: Sequence[Sequence[int]]) -> None:
        known: dict[int, int] = {}
        self.topology_splits = [
            np.array([known.setdefault(bits, len(known)) for bits in own]) for own in clades
        ]
        self.bits = list(known)

    @staticmethod
    def of(
        result: Any, name: str | None = None, burnin: float | None = None, note_roots: bool = True
    ) -> "TreeSample":
        """From a posterior, or from whatever `tree_chains` takes."""
        if isinstance(result, TreeSample):
            return result
        if not (isinstance(result, xr.DataTree | xr.Dataset) or hasattr(result, "posterior")):
            if name is not None:
                raise InputError(f"name is {name!r}, but only a posterior has named trees. Leave it out.")
            chains = tree_chains(result, burnin)
            if note_roots and all(tree.is_rooted for chain in chains for tree in chain):
                warn("The trees are rooted, and are summarised as unrooted. Root the summary on an outgroup.")
            return _ListedTrees(chains)
        dataset, prefix = posterior_with(result, "topology", name, "phylogeny(alignment) without a tree")
        dataset = dataset.isel(draw=slice(burnt_in(dataset.sizes["draw"], burnin), None))
        parents = dataset[f"{prefix}topology"].transpose("chain", "draw", ...)
        if f"{prefix}branch_length" not in dataset:
            raise InputError(
                f"The posterior has no {prefix}branch_length. Give the model's lengths that name."
            )
        lengths = dataset[f"{prefix}branch_length"].transpose("chain", "draw", ...)
        labels = parents[parents.dims[-1]].values
        return TreeSample(tuple(map(str, labels[: (len(labels) + 3) // 2])), parents.values, lengths.values)

    @property
    def parents(self) -> NDArray:
        """Draw by branch."""
        return np.array(self.topologies)[self.which]

    @property
    def shape(self) -> tuple[int, int]:
        """Chains by draws. Chains of unequal length count as one."""
        sizes = self.chain_sizes
        return (len(sizes), sizes[0]) if len(set(sizes)) == 1 else (1, sum(sizes))

    @cached_property
    def frequencies(self) -> NDArray:
        """Chain by split."""
        ends = np.cumsum(self.chain_sizes)
        return np.array(
            [
                np.bincount(np.concatenate(self.splits[end - size : end]), minlength=len(self.bits)) / size
                for size, end in zip(self.chain_sizes, ends, strict=True)
            ]
        )

    @cached_property
    def probabilities(self) -> NDArray:
        """The share of all draws that have each split."""
        return np.bincount(np.concatenate(self.splits)) / len(self.which)

    def log_credibilities(self) -> NDArray:
        """For each topology, the sum of the logs of its splits' probabilities."""
        logs = np.log(self.probabilities)
        return np.array([logs[own].sum() for own in self.topology_splits])

    @cached_property
    def split_sd(self) -> dict[str, float]:
        """The average (ASDSF) and the largest standard deviation of split frequencies between chains."""
        internal = pd.DataFrame(self.frequencies[:, len(self.taxa) :])
        # If every split is rare, the threshold falls with the commonest.
        threshold = _MIN_DIAGNOSTIC_FREQUENCY * min(1.0, 2 * internal.to_numpy().max(initial=0))
        each = internal.loc[:, internal.max() >= threshold].std()
        return {"mean_split_sd": float(each.mean()), "max_split_sd": float(each.max())}

    @property
    def disagreement(self) -> str:
        """A phrase if the `split_sd` is too wide, or else empty."""
        mean, worst = self.split_sd.values()
        if mean > _MAX_ASDSF or worst > _MAX_SPLIT_SD:
            return (
                "the chains disagree on the tree: the standard deviation of split frequencies is "
                f"{mean:.3f} on average (ASDSF) and {worst:.3f} at worst"
            )
        return ""

    @cached_property
    def length_draws(self) -> list[NDArray]:
        """The lengths of each split, in the draws that have it."""
        splits = np.concatenate(self.splits)
        by_split = np.concatenate(self.lengths)[splits.argsort(kind="stable")]
        return np.split(by_split, np.bincount(splits).cumsum()[:-1])

    def members(self, split: int) -> frozenset[str]:
        """The taxa on the smaller side, as in `Tree.splits`."""
        side = frozenset(taxon for tip, taxon in enumerate(self.taxa) if self.bits[split] >> tip & 1)
        larger = (2 * len(side), min(self.taxa) in side) > (len(self.taxa), False)
        return frozenset(self.taxa) - side if larger else side

    def tree(self, parents: NDArray, lengths: NDArray | None = None, labels: Any = None) -> Tree:
        return Tree(
            taxa=self.taxa,
            parents=parents.astype(np.int32),
            lengths=np.full(len(parents), np.nan) if lengths is None else np.array(lengths),
            labels=(*labels, "") if labels is not None else ("",) * (len(parents) + 1 - len(self.taxa)),
        )

    def supported_tree(self, parents: NDArray, splits: NDArray) -> Tree:
        """A tree whose branches are these ``splits``, with their mean lengths and their probabilities."""
        support = self.probabilities[splits[len(self.taxa) :]]
        lengths = np.array([self.length_draws[split].mean() for split in splits])
        return self.tree(parents, lengths, [f"{p:.2f}" for p in support])


class _ListedTrees(TreeSample):
    """Trees from elsewhere, which may have polytomies and so unequal numbers of branches, or no lengths."""

    def __init__(self, chains: list[list[Tree]]) -> None:
        self.taxa, self.chain_sizes, self.lengths = chains[0][0].taxa, list(map(len, chains)), []
        if len(self.taxa) < 3:
            raise InputError(f"The trees have only the taxa {listing(self.taxa)}. Splits need three or more.")
        bit_of = {taxon: 1 << tip for tip, taxon in enumerate(self.taxa)}
        numbers: dict[tuple[int, ...], int] = {}
        which = []
        for number, chain in enumerate(chains, 1):
            for draw, tree in enumerate(chain, 1):
                if odd := sorted(bit_of.keys() ^ tree.taxa):
                    raise InputError(
                        f"Tree {draw} of chain {number} and the first tree differ in the taxa {listing(odd)}. "
                        "Correct the names, or keep the taxa that all have with tree.select(taxa)."
                    )
                lengths = self._split_lengths(tree, bit_of)
                clades = tuple(sorted(lengths, key=lambda bits: (bits.bit_count(), bits)))
                which.append(numbers.setdefault(clades, len(numbers)))
                self.lengths.append(np.array([lengths[bits] for bits in clades]))
        self.which = np.array(which)
        self.topologies = [clade_parents(clades, len(self.taxa)) for clades in numbers]
        self._number_splits(list(numbers))
        self.splits = [self.topology_splits[topology] for topology in which]

    @staticmethod
    def _split_lengths(tree: Tree, bit_of: dict[str, int]) -> dict[int, float]:
        """The length of each split. The two branches at a two-way root are one split."""
        everyone, below = (
            (1 << len(bit_of)) - 1,
            [bit_of[taxon] for taxon in tree.taxa] + [0] * len(tree.labels),
        )
        found: dict[int, float] = {}
        for node, (parent, length) in enumerate(
            zip(tree.parents.tolist(), tree.lengths.tolist(), strict=True)
        ):
            below[parent] |= below[node]
            side = everyone ^ below[node] if below[node] & 1 else below[node]
            split = 1 if side == everyone - 1 else side
            found[split] = found.get(split, 0.0) + length
        return found
