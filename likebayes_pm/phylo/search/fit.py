"""`search_tree` and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.draws import labelled
from likebayes_pm.core.errors import InputError, ModelError, counted
from likebayes_pm.core.factory.parameters import Parameter
from likebayes_pm.core.factory.supports import prior_bounds
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.options import route
from likebayes_pm.core.progress import progress_bars
from likebayes_pm.core.seeds import RandomSeed, resolve_seed
from likebayes_pm.inference.display import Table
from likebayes_pm.inference.model.provenance import provenance
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.inference.optimise.fit import Fit
from likebayes_pm.io.sequences.alignment_files import as_alignment
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.branch_lengths import matched_tree
from likebayes_pm.phylo.partitions import site_partitions
from likebayes_pm.phylo.search.bootstrap import bootstrap_clades
from likebayes_pm.phylo.search.constraint import Constraint
from likebayes_pm.phylo.search.fixed_topology import Candidate
from likebayes_pm.phylo.search.model_choice import tree_model
from likebayes_pm.phylo.search.model_requests import ModelRequests
from likebayes_pm.phylo.search.strategy import Search, Start
from likebayes_pm.phylo.search.ultrafast_bootstrap import refuse_too_many_replicates, ultrafast_clades
from likebayes_pm.phylo.topology.distribution import UnknownTree
from likebayes_pm.phylo.topology.encoding import canonical, clade_bits
from likebayes_pm.phylo.topology.known_tree import model_on_tree
from likebayes_pm.phylo.topology.model import without_blank_taxa
from likebayes_pm.phylo.topology.tree_model import TreeModel

_DEFAULT_START_LENGTH, _START_LENGTH_RANGE = 0.05, (1e-4, 1.0)

type Models = str | Sequence[str] | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TreeFit(Fit):
    """The `Fit` of `phylogeny` on the best tree found. Its errors and intervals take that tree as known."""

    tree: Tree
    """With its branch lengths and, after a bootstrap, percentages of support as internal labels."""
    substitution: str | dict[str, str]
    """The model's name, or each partition's, as `phylogeny` and `compare_topologies` take it."""
    support: dict[frozenset[str], float] | None = None
    """For each internal split of ``tree``, the share of bootstrap replicates that have it."""
    support_method: str | None = None
    """``"bootstrap"`` or ``"ultrafast bootstrap"``."""
    model_choice: pd.DataFrame | None = None
    """The substitution models that were tried on a first tree, best first; with partitions, for each of them."""
    partitions: pd.DataFrame | None = None
    """The ``model``, number of ``sites`` and relative ``rate`` of each partition."""
    constraint: Tree | None = None

    def __post_init__(self) -> None:
        if self.support is not None and self.support_method is None:
            object.__setattr__(self, "support_method", "bootstrap")
        if self.model is not None and self.snapshot is None and likelihoods(self.model, UnknownTree):
            object.__setattr__(self, "model", model_on_tree(self.model, self.tree))
        super().__post_init__()

    def _display(self) -> tuple[list[str], Table]:
        lines, table = super()._display()
        under = self.substitution if self.partitions is None else counted(len(self.partitions), "partition")
        title = f"The best tree found for {len(self.tree.taxa)} taxa, under {under}"
        if self.constraint is not None:
            title += " and a constraint"
        if self.support_method:
            lines.append(f"Branch labels: {self.support_method} support, in percent")
        if self.partitions is not None:
            return [title, *lines], Table(self.partitions)
        return [title, *lines], Table(table[~table.index.str.contains("branch_length[", regex=False)])


@route
def search_tree(
    alignment: Any,
    substitution: Models | Mapping[str, Models] = None,
    *,
    partitions: Any = None,
    constraint: Any = None,
    ultrafast_bootstrap: int = 0,
    bootstrap: int = 0,
    criterion: Literal["bic", "aic"] = "bic",
    start: Any = None,
    starts: int | None = None,
    patience: int | None = None,
    random_seed: RandomSeed = 0,
    cores: int | None = None,
    progressbar: bool = True,
    **parameters: Parameter,
) -> TreeFit:
    """Search for the maximum-likelihood tree, by NNI and SPR moves from parsimony trees.

    Parameters
    ----------
    alignment, partitions, **parameters
        As in `phylogeny`. Partitions share the branch lengths, and each has its own model and rate. A taxon
        without any data is left out, with a warning.
    substitution
        A model, as in `phylogeny`. A list of models, or ``"auto"`` for the usual ones, picks the one with the
        best ``criterion`` on a first tree, for each partition. ``"auto"`` keeps any model
        that a partition file names. A mapping gives partitions their own model, list or ``"auto"``.
    constraint
        A tree, as a path or Newick text, whose splits the result must have. It may have polytomies, and taxa
        that it leaves out may go anywhere.
    ultrafast_bootstrap
        The number of replicates, usually 1000, for the method of Hoang et al. (2018). A split counts as well
        supported from 95%.
    bootstrap
        The number of ordinary replicates instead. Each searches afresh, with the substitution parameters
        held at their estimates. ``cores`` processes share them. Both kinds resample within partitions.
    criterion
        What ranks the substitution models.
    start
        A binary tree to use as the first start.
    starts, patience
        How many trees to climb from, and how many perturbations of the best may fail in a row before the
        search ends. The defaults depend on the number of taxa.
    random_seed, cores, progressbar
        As in `sample`.

    Returns
    -------
    TreeFit
        With the ``tree``, its ``support`` by split, the chosen ``substitution``, the ``model_choice`` and
        ``partitions`` tables, and the estimates and criteria of any `Fit`.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> fit = lb.search_tree(lb.example_data("primates.nex"), ["JC69", "HKY85"], ultrafast_bootstrap=1000)
    >>> fit.substitution, round(fit.log_likelihood, 1)
    ('HKY85', -5981.7)
    >>> fit.support[frozenset(["Gorilla", "Homo_sapiens", "Pan"])] > 0.95
    True
    """
    given, seed = as_alignment(alignment, mixed=True), resolve_seed(random_seed)
    data, rng = without_blank_taxa(given), np.random.default_rng(seed)
    starts, patience = _effort(len(data.taxa), starts, patience)
    _check_options(ultrafast_bootstrap, bootstrap, parameters)
    blank = set(given.taxa) - set(data.taxa)
    if constraint is not None:
        constraint = Constraint(_without(blank, constraint), data.taxa)
    first = None if start is None else _as_start(matched_tree(_without(blank, start), data), constraint)
    if partitions is not None:
        partitions = site_partitions(partitions, data)
    parameters = {name: value for name, value in parameters.items() if value is not None}
    requests = ModelRequests(data, substitution, partitions, parameters)
    keywords = parameters | {"partitions": partitions}
    model = tree_model(data, requests.substitution, keywords)
    refuse_too_many_replicates(model, ultrafast_bootstrap)

    with progress_bars(progressbar) as progress:
        task, search = progress.add_task("Choosing the model", total=None), Search(model, rng, constraint)
        if requests.rivals:
            tree = search.first_tree(first)
            requests.choose(tree, criterion)
            first, chosen = (tree.parents, tree.lengths), tree_model(data, requests.substitution, keywords)
            search = Search(chosen, rng, constraint, requests.starting_values(chosen, model, tree))
        progress.update(task, description="Searching for the tree")
        best, others = search.run(starts, patience, first)
        progress.update(task, description="Bootstrapping")
        if ultrafast_bootstrap:
            clades, best = ultrafast_clades(search, [best, *others], ultrafast_bootstrap)
        elif bootstrap:
            clades = bootstrap_clades(search, bootstrap, seed, cores)

    fit = replace(
        _tree_fit(search.model, best, others, seed),
        model_choice=requests.choice_table(),
        constraint=constraint and constraint.tree,
    )
    if (table := requests.partition_table(search)) is not None:
        fit = replace(fit, partitions=table, substitution=table["model"].to_dict())
    if replicates := ultrafast_bootstrap or bootstrap:
        tips = len(data.taxa)
        shares = [clades[bits] / replicates for bits in clade_bits(fit.tree.parents)[tips:]]
        fit = replace(
            fit,
            tree=replace(fit.tree, labels=(*(f"{100 * share:.0f}" for share in shares), "")),
            support=dict(zip(fit.tree.splits()[tips:], shares, strict=True)),
            support_method="ultrafast bootstrap" if ultrafast_bootstrap else "bootstrap",
        )
    return fit


def fit_unknown_tree(found: UnknownTree, random_seed: int, starts: Any = None) -> TreeFit:
    if isinstance(starts, Mapping | Sequence):
        raise InputError(
            "The tree search takes no starting values. Give starts a number, or use search_tree(start=tree)."
        )
    model = TreeModel(found.model, found.topology)
    model.refuse_unsearchable()
    search = Search(model, np.random.default_rng(random_seed))
    return _tree_fit(model, *search.run(*_effort(len(model.taxa), starts, None), None), random_seed)


def _check_options(ultrafast_bootstrap: int, bootstrap: int, parameters: Mapping[str, Parameter]) -> None:
    whole_number(bootstrap, "bootstrap", minimum=0)
    whole_number(ultrafast_bootstrap, "ultrafast_bootstrap", minimum=0)
    if bootstrap and ultrafast_bootstrap:
        raise InputError(
            "bootstrap and ultrafast_bootstrap both label the branches. Give one, or search once with each."
        )
    if "tree" in parameters:
        raise InputError(
            "search_tree has no tree=. Give a first tree as start=, or use phylogeny to keep one."
        )


def _effort(taxa: int, starts: int | None, patience: int | None) -> tuple[int, int]:
    """``starts`` and ``patience``, checked or by default."""
    starts = max(min(taxa, 30, 2500 // taxa), 5) if starts is None else whole_number(starts, "starts")
    usual = min(taxa**2 // 15, 100 + taxa // 4)
    return starts, usual if patience is None else whole_number(patience, "patience", minimum=0)


def _without(blank: set[str], given: Any) -> Tree:
    tree = as_tree(given)
    return tree.select(taxon for taxon in tree.taxa if taxon not in blank)


def _as_start(tree: Tree, constraint: Constraint | None) -> Start:
    tree = tree.unrooted()
    if len(tree.parents) != 2 * len(tree.taxa) - 3:
        raise InputError("start has a polytomy. Give a binary tree, or leave start out.")
    if constraint is not None:
        constraint.refuse_conflict(tree)
    parents, branches = canonical(tree.parents)
    lengths = np.nan_to_num(tree.lengths[branches], nan=_DEFAULT_START_LENGTH)
    return parents, lengths.clip(*_START_LENGTH_RANGE)


def _tree_fit(unknown: TreeModel, best: Candidate, others: list[Candidate], seed: int) -> TreeFit:
    assert unknown.lengths is not None  # `refuse_unsearchable` has seen to that
    low, high = prior_bounds(unknown.lengths) or (0.0, np.inf)
    if best.lengths.min() < low or best.lengths.max() > high:
        raise ModelError(
            f"The best tree has branches from {best.lengths.min():.3g} to {best.lengths.max():.3g} long, and the "
            f"search cannot hold them to their prior's range, {low:g} to {high:g}. Widen it, or give a tree."
        )
    tree = Tree.from_parents(dict(enumerate(unknown.taxa)), [*best.parents, -1], [*best.lengths, 0.0])
    tree = tree.select(unknown.taxa)
    model = model_on_tree(unknown.model, tree)
    values = unknown.named(best.values) | {unknown.lengths.name: tree.lengths}
    point = {name: np.array(value) for name, value in values.items()}
    work = workspace(model)
    everything = work.with_deterministics({name: value[None] for name, value in point.items()})
    return TreeFit(
        kind="ml",
        method="tree search",
        estimates=labelled(model, {name: value[0] for name, value in everything.items()}),
        point=point,
        log_likelihood=float(best.log_likelihood),
        n_parameters=unknown.n_parameters,
        n_units=unknown.n_units,
        unit="site",
        converged=best.converged,
        at_boundary=tuple(
            name if name in unknown.free else unknown.lengths.name for name in best.at_boundary
        ),
        provenance=provenance(model, seed),
        maxima=np.array([each.log_likelihood for each in (best, *others)]),
        model=model,
        snapshot=work.snapshot(),
        tree=tree,
        substitution=unknown.substitution,
    )
