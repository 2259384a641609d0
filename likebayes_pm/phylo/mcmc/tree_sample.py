"""The trees of a posterior, indexed by topology and by split."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.topology.encoding import canonical, clade_bits

_MIN_DIAGNOSTIC_FREQUENCY = 0.1  # as in MrBayes
_MAX_ASDSF, _MAX_SPLIT_SD = 0.03, 0.1


def posterior_with(result: Any, variable: str, name: str | None, made_by: str) -> tuple[xr.Dataset, str]:
    """The posterior group of a `DataTree` or an `Analysis`, and the prefix of its one ``variable``."""
    tree = result if isinstance(result, xr.DataTree) else getattr(result, "posterior", None)
    if not isinstance(tree, xr.DataTree) or "posterior" not in tree.children:
        raise InputError(f"A {type(result).__name__} has no posterior. Give the result of sample or analyse.")
    dataset = tree["posterior"].to_dataset()
    found = [
        str(full).removesuffix(variable) for full in dataset if str(full).rpartition("::")[2] == variable
    ]
    if not found:
        raise InputError(f"The posterior has no {variable}. Sample {made_by}.")
    names = [prefix.removesuffix("::") for prefix in found]
    chosen = [
        prefix for prefix, own in zip(found, names, strict=True) if name in (None, own, f"{prefix}alignment")
    ]
    if len(chosen) != 1:
        raise InputError(f"The posterior has the alignments {listing(names)}. Pick one with name=.")
    return dataset, chosen[0]


class TreeSample:
    """Draws of trees, chain after chain, in canonical form. A split is held as the bits of one side's taxa."""

    def __init__(self, taxa: tuple[str, ...], parents: NDArray, lengths: NDArray) -> None:
        self.taxa, self.shape = taxa, parents.shape[:2]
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
        known: dict[int, int] = {}
        rows = [[known.setdefault(bits, len(known)) for bits in clade_bits(form)] for form in self.topologies]
        self.bits, self.splits = list(known), np.array(rows)[self.which]
        """The split of each branch of each draw. The first splits are the tips."""

    @classmethod
    def of(cls, result: Any, name: str | None = None) -> "TreeSample":
        dataset, prefix = posterior_with(result, "topology", name, "phylogeny(alignment) without a tree")
        parents = dataset[f"{prefix}topology"].transpose("chain", "draw", ...)
        if f"{prefix}branch_length" not in dataset:
            raise InputError(
                f"The posterior has no {prefix}branch_length. Give the model's lengths that name."
            )
        lengths = dataset[f"{prefix}branch_length"].transpose("chain", "draw", ...)
        labels = parents[parents.dims[-1]].values
        return cls(tuple(map(str, labels[: (len(labels) + 3) // 2])), parents.values, lengths.values)

    @property
    def parents(self) -> NDArray:
        """Draw by branch."""
        return np.array(self.topologies)[self.which]

    @cached_property
    def frequencies(self) -> NDArray:
        """Chain by split."""
        chains = self.splits.reshape(self.shape[0], -1)
        return np.array([np.bincount(chain, minlength=len(self.bits)) for chain in chains]) / self.shape[1]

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
        splits = self.splits.ravel()
        by_split = self.lengths.ravel()[splits.argsort(kind="stable")]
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
        support = self.frequencies.mean(axis=0)[splits[len(self.taxa) :]]
        lengths = np.array([self.length_draws[split].mean() for split in splits])
        return self.tree(parents, lengths, [f"{p:.2f}" for p in support])
