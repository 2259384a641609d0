"""`search_tree` and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import NDArray

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.draws import labelled
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.factory.parameters import Parameter
from likebayes_pm.core.factory.supports import prior_bounds
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.options import route
from likebayes_pm.core.seeds import RandomSeed, resolve_seed
from likebayes_pm.inference.display import Table
from likebayes_pm.inference.model.provenance import provenance
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.inference.optimise.fit import Fit
from likebayes_pm.io.sequences.alignment_files import as_alignment
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.branch_lengths import matched_tree
from likebayes_pm.phylo.model import phylogeny
from likebayes_pm.phylo.search.bootstrap import bootstrap_support
from likebayes_pm.phylo.search.fixed_topology import Candidate
from likebayes_pm.phylo.search.model_choice import candidate_names, choose_model
from likebayes_pm.phylo.search.strategy import Search, Start
from likebayes_pm.phylo.topology.distribution import UnknownTree
from likebayes_pm.phylo.topology.encoding import canonical
from likebayes_pm.phylo.topology.model import without_blank_taxa
from likebayes_pm.phylo.topology.packed_model import SIMPLEXES, PackedModel, pack_model

_DEFAULT_START_LENGTH, _START_LENGTH_RANGE = 0.05, (1e-4, 1.0)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TreeFit(Fit):
    """The `Fit` of `phylogeny` on the best tree found. Its errors and intervals take that tree as known."""

    tree: Tree
    """With its branch lengths and, after a bootstrap, percentages of support as internal labels."""
    substitution: str
    support: dict[frozenset[str], float] | None = None
    """For each internal split of ``tree``, the share of bootstrap replicates that have it."""
    model_choice: pd.DataFrame | None = None
    """The substitution models that were tried on a first tree, best first."""

    def __post_init__(self) -> None:
        if self.model is not None and self.snapshot is None:
            [found, *_] = likelihoods(self.model)
            if isinstance(found, UnknownTree):
                object.__setattr__(self, "model", _model_on_tree(_searchable(found), self.tree))
        super().__post_init__()

    def _display(self) -> tuple[list[str], Table]:
        lines, table = super()._display()
        title = f"The best tree found for {len(self.tree.taxa)} taxa, under {self.substitution}"
        return [title, *lines], Table(table[~table.index.str.contains("branch_length[", regex=False)])


@route
def search_tree(
    alignment: Any,
    substitution: str | Sequence[str] | None = None,
    *,
    bootstrap: int = 0,
    criterion: Literal["bic", "aic"] = "bic",
    start: Any = None,
    starts: int | None = None,
    patience: int | None = None,
    random_seed: RandomSeed = 0,
    cores: int | None = None,
    **parameters: Parameter,
) -> TreeFit:
    """Search for the maximum-likelihood tree, by NNI and SPR moves from parsimony trees.

    Parameters
    ----------
    alignment, substitution, **parameters
        As in `phylogeny`. A list of models, or ``"auto"`` for the usual ones with and without +I and +G4,
        picks the one with the best ``criterion`` (``"bic"`` or ``"aic"``) on a first tree. A taxon without
        any data is left out, with a warning.
    bootstrap
        The number of replicates. Each resamples the sites and searches afresh, with the substitution
        parameters held at their estimates. ``cores`` processes share them.
    start
        A binary tree to use as the first start.
    starts, patience
        How many trees to climb from, and how many perturbations of the best may fail in a row before the
        search ends. The defaults depend on the number of taxa.
    """
    given, seed = as_alignment(alignment), resolve_seed(random_seed)
    alignment = without_blank_taxa(given)
    whole_number(bootstrap, "bootstrap", minimum=0)
    if "tree" in parameters:
        raise InputError(
            "search_tree has no tree=. Give a first tree as start=, or use phylogeny to keep one."
        )
    candidates = []
    for name in candidate_names(substitution, alignment.alphabet):
        with pm.Model(model=None) as model:
            phylogeny(alignment, None, name, **parameters)
        candidates.append(_searchable(likelihoods(model)[0]))
    first = None
    if start is not None:
        start, blank = as_tree(start), set(given.taxa) - set(alignment.taxa)
        first = _as_start(matched_tree(start.select(t for t in start.taxa if t not in blank), alignment))
    packed, table = (
        (candidates[0], None) if len(candidates) == 1 else choose_model(candidates, first, criterion, seed)
    )
    best, maxima = _search(packed, seed, starts, patience, first)
    fit = _tree_fit(packed, best, maxima, seed)
    if bootstrap:
        shares = bootstrap_support(packed, best.values, fit.tree, bootstrap, seed, cores)
        tree = replace(fit.tree, labels=(*(f"{100 * share:.0f}" for share in shares), ""))
        fit = replace(fit, tree=tree, support=dict(zip(tree.splits()[len(tree.taxa) :], shares, strict=True)))
    return replace(fit, model_choice=table)


def fit_unknown_tree(found: UnknownTree, random_seed: int, starts: Any = None) -> TreeFit:
    if isinstance(starts, Mapping | Sequence):
        raise InputError(
            "The tree search takes no starting values. Give starts a number, or use search_tree(start=tree)."
        )
    packed = _searchable(found)
    return _tree_fit(packed, *_search(packed, random_seed, starts, None, None), random_seed)


def _searchable(found: UnknownTree) -> PackedModel:
    packed = pack_model(found)
    if packed is not None and packed.mixed:
        raise ModelError(
            "The tree search needs one substitution model, and 'mixed' averages over many. "
            "Use search_tree(alignment, 'auto') to choose one."
        )
    if packed is None:
        raise ModelError(
            "The tree search needs one alignment and one substitution model, whose parameters are fixed or free "
            "but not part of a hierarchy. Use search_tree(alignment, 'auto') for a tree and a model."
        )
    return packed


def _as_start(tree: Tree) -> Start:
    tree = tree.unrooted()
    if len(tree.parents) != 2 * len(tree.taxa) - 3:
        raise InputError("start has a polytomy. Give a binary tree, or leave start out.")
    parents, branches = canonical(tree.parents)
    return parents, np.nan_to_num(tree.lengths[branches], nan=_DEFAULT_START_LENGTH).clip(
        *_START_LENGTH_RANGE
    )


def _search(
    packed: PackedModel, seed: int, starts: int | None, patience: int | None, first: Start | None
) -> tuple[Candidate, NDArray]:
    taxa = len(packed.alignment.taxa)
    starts = max(min(taxa, 30, 2500 // taxa), 5) if starts is None else whole_number(starts, "starts")
    usual = min(taxa**2 // 15, 100 + taxa // 4)
    patience = usual if patience is None else whole_number(patience, "patience", minimum=0)
    best, maxima = Search(packed, np.random.default_rng(seed)).run(starts, patience, first)
    low, high = prior_bounds(packed.variables["branch_length"]) or (0.0, np.inf)
    if best.lengths.min() < low or best.lengths.max() > high:
        raise ModelError(
            f"The best tree has branches from {best.lengths.min():.3g} to {best.lengths.max():.3g} long, and the "
            f"search cannot hold them to their prior's range, {low:g} to {high:g}. Widen it, or give a tree."
        )
    return best, maxima


def _model_on_tree(packed: PackedModel, tree: Tree) -> pm.Model:
    """The same model on a known tree."""
    given: dict[str, Any] = dict(packed.fixed)
    for name in packed.free:
        given[name] = "free"
        if name not in SIMPLEXES:  # its prior marks out its range
            given[name] = packed.variables[name].owner.clone().default_output()
            given[name].name = None
    with pm.Model(model=None) as model:
        phylogeny(packed.alignment, tree, packed.substitution.name, name=packed.prefix, **given)
    return model


def _tree_fit(packed: PackedModel, best: Candidate, maxima: NDArray, seed: int) -> TreeFit:
    taxa = packed.alignment.taxa
    tree = Tree.from_parents(dict(enumerate(taxa)), [*best.parents, -1], [*best.lengths, 0.0])
    tree = tree.select(taxa)
    model = _model_on_tree(packed, tree)
    values = packed.named(best.values) | {"branch_length": tree.lengths}
    point = {packed.variables[name].name: np.array(value) for name, value in values.items()}
    work = workspace(model)
    everything = work.with_deterministics({name: value[None] for name, value in point.items()})
    return TreeFit(
        kind="ml",
        method="tree search",
        estimates=labelled(model, {name: value[0] for name, value in everything.items()}),
        point=point,
        log_likelihood=float(best.log_likelihood),
        n_parameters=packed.n_parameters,
        n_units=packed.n_units,
        unit="site",
        converged=best.converged,
        at_boundary=tuple(packed.variables[name].name for name in best.at_boundary),
        provenance=provenance(model, seed),
        maxima=maxima,
        model=model,
        snapshot=work.snapshot(),
        tree=tree,
        substitution=packed.substitution.name,
    )
