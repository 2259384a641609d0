"""`search_tree` and its result."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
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
from likebayes_pm.core.parallel import parallel_map
from likebayes_pm.core.seeds import RandomSeed, resolve_seed
from likebayes_pm.inference.display import Table
from likebayes_pm.inference.model.provenance import provenance
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.inference.optimise.fit import Fit
from likebayes_pm.io.sequences.alignment_files import as_alignment
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.branch_lengths import matched_tree, without_blank_taxa
from likebayes_pm.phylo.likelihood import AlignmentLikelihood
from likebayes_pm.phylo.model import phylogeny
from likebayes_pm.phylo.search.fixed_topology import Candidate
from likebayes_pm.phylo.search.strategy import Search, bootstrap_clades
from likebayes_pm.phylo.topology.distributions import UnknownTreeRV
from likebayes_pm.phylo.topology.encoding import canonical, clade_bits
from likebayes_pm.phylo.topology.packed_model import SIMPLEXES, Settings, read_settings

_BASES = {"dna": ("JC69", "K80", "F81", "HKY85", "TN93", "SYM", "GTR"), "protein": ("LG", "WAG", "JTT")}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TreeFit(Fit):
    """The `Fit` of `phylogeny` on the best tree found. Its errors and intervals take that tree as known."""

    tree: Tree
    """With its branch lengths and, after a bootstrap, percentages of support as inner labels."""
    substitution: str
    support: dict[frozenset[str], float] | None = None
    """For each inner split of ``tree``, the share of bootstrap replicates that have it."""
    model_choice: pd.DataFrame | None = None
    """The substitution models that were tried on a first tree, best first."""

    def __post_init__(self) -> None:
        if self.model is not None and self.snapshot is None:
            [found, *_] = likelihoods(self.model)
            if isinstance(found, AlignmentLikelihood) and isinstance(found.rv.owner.op, UnknownTreeRV):
                object.__setattr__(self, "model", _on_tree(_searchable(found), self.tree))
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
    """Search for the maximum-likelihood tree, by interchanges and regrafts from parsimony trees.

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
        How many trees to climb from, and how many disturbances of the best may fail in a row before the
        search ends. The defaults depend on the number of taxa.
    """
    given, seed = as_alignment(alignment), resolve_seed(random_seed)
    alignment = without_blank_taxa(given)
    whole_number(bootstrap, "bootstrap", minimum=0)
    if "tree" in parameters:
        raise InputError(
            "search_tree has no tree=. Give a first tree as start=, or use phylogeny to keep one."
        )
    names: Sequence[str | None]
    if isinstance(substitution, str) and substitution.strip().lower() == "auto":
        bases = _BASES.get(alignment.alphabet, ("Mk",))
        names = [base + suffix for suffix in ("+G4", "+I+G4", "+I", "") for base in bases[::-1]]
    else:
        names = substitution if isinstance(substitution, list | tuple) else [substitution]  # type: ignore[list-item]
    if not names:
        raise InputError("substitution is an empty list. Name at least one model, or give 'auto'.")
    rivals = []
    for name in names:
        with pm.Model(model=None) as model:
            phylogeny(alignment, None, name, **parameters)
        rivals.append(_searchable(likelihoods(model)[0]))
    first = None
    if start is not None:
        start, blank = as_tree(start), set(given.taxa) - set(alignment.taxa)
        first = _binary(matched_tree(start.select(t for t in start.taxa if t not in blank), alignment))
    settings, table = (rivals[0], None) if len(rivals) == 1 else _choose(rivals, first, criterion, seed)
    best, maxima = _search(settings, seed, starts, patience, first)
    fit = _fit(settings, best, maxima, seed)
    if bootstrap:
        fit = _supported(fit, settings, best, bootstrap, seed, cores)
    return replace(fit, model_choice=table)


def fit_unknown_tree(
    found: AlignmentLikelihood, random_seed: int, method: str = "auto", starts: Any = None
) -> TreeFit:
    if method != "auto":
        raise InputError(f"method={method!r} cannot move between topologies. Leave it out, or give a tree.")
    if isinstance(starts, Mapping | Sequence):
        raise InputError(
            "The tree search takes no starting values. Give starts a number, or use search_tree(start=tree)."
        )
    settings = _searchable(found)
    return _fit(settings, *_search(settings, random_seed, starts, None, None), random_seed)


def _searchable(found: Any) -> Settings:
    settings = read_settings(found)
    if settings is not None and settings.mixed:
        raise ModelError(
            "The tree search needs one substitution model, and 'mixed' averages over many. "
            "Use search_tree(alignment, 'auto') to choose one."
        )
    if settings is None:
        raise ModelError(
            "The tree search needs one alignment and one substitution model, whose parameters are fixed or free "
            "but not part of a hierarchy. Use search_tree(alignment, 'auto') for a tree and a model."
        )
    return settings


def _binary(tree: Tree) -> tuple[NDArray, NDArray]:
    tree = tree.unrooted()
    if len(tree.parents) != 2 * len(tree.taxa) - 3:
        raise InputError("start has a many-way fork. Give a binary tree, or leave start out.")
    parents, branches = canonical(tree.parents)
    return parents, np.nan_to_num(tree.lengths[branches], nan=0.05).clip(1e-4, 1.0)


def _count(settings: Settings) -> int:
    own = sum(where.stop - where.start - (name in SIMPLEXES) for name, where in settings.free.items())
    return own + settings.counted + 2 * len(settings.alignment.taxa) - 3


def _sites(settings: Settings) -> int:
    alignment = settings.alignment
    return int((~alignment.meanings.all(axis=1))[alignment.codes].any(axis=0).sum())


def _choose(rivals: list[Settings], first: Any, criterion: str, seed: int) -> tuple[Settings, pd.DataFrame]:
    rng = np.random.default_rng(seed)
    tree = Search(max(rivals, key=_count), rng).run(1, 0, first)[0]
    heights = np.array([Search(rival, rng).fitted(tree.parents, tree.lengths).height for rival in rivals])
    counts = np.array(list(map(_count, rivals)))
    columns = {
        "log_likelihood": heights,
        "n_parameters": counts,
        "aic": 2 * counts - 2 * heights,
        "bic": np.log(max(_sites(rivals[0]), 1)) * counts - 2 * heights,
    }
    table = pd.DataFrame(columns, [rival.substitution.name for rival in rivals])
    return rivals[int(columns[criterion].argmin())], table.sort_values(criterion, kind="stable")


def _search(
    settings: Settings, seed: int, starts: int | None, patience: int | None, first: Any
) -> tuple[Candidate, NDArray]:
    taxa = len(settings.alignment.taxa)
    starts = max(min(taxa, 30, 2500 // taxa), 5) if starts is None else whole_number(starts, "starts")
    usual = min(taxa**2 // 15, 100 + taxa // 4)
    patience = usual if patience is None else whole_number(patience, "patience", minimum=0)
    best, maxima = Search(settings, np.random.default_rng(seed)).run(starts, patience, first)
    low, high = prior_bounds(settings.variables["branch_length"]) or (0.0, np.inf)
    if best.lengths.min() < low or best.lengths.max() > high:
        raise ModelError(
            f"The best tree has branches from {best.lengths.min():.3g} to {best.lengths.max():.3g} long, and the "
            f"search cannot hold them to their prior's range, {low:g} to {high:g}. Widen it, or give a tree."
        )
    return best, maxima


def _on_tree(settings: Settings, tree: Tree) -> pm.Model:
    """The same model on a known tree."""
    given: dict[str, Any] = dict(settings.fixed)
    for name in settings.free:
        given[name] = "free"
        if name not in SIMPLEXES:  # its prior marks out its range
            given[name] = settings.variables[name].owner.clone().default_output()
            given[name].name = None
    prefix = settings.variables["topology"].name.rpartition("::")[0]
    with pm.Model(model=None) as model:
        phylogeny(settings.alignment, tree, settings.substitution.name, name=prefix, **given)
    return model


def _fit(settings: Settings, best: Candidate, maxima: NDArray, seed: int) -> TreeFit:
    taxa = settings.alignment.taxa
    tree = Tree.from_parents(dict(enumerate(taxa)), [*best.parents, -1], [*best.lengths, 0.0])
    tree = tree.select(taxa)
    model = _on_tree(settings, tree)
    values = settings.named(best.values) | {"branch_length": tree.lengths}
    point = {settings.variables[name].name: np.array(value) for name, value in values.items()}
    work = workspace(model)
    everything = work.with_deterministics({name: value[None] for name, value in point.items()})
    return TreeFit(
        kind="ml",
        method="tree search",
        estimates=labelled(model, {name: value[0] for name, value in everything.items()}),
        point=point,
        log_likelihood=float(best.height),
        n_parameters=_count(settings),
        n_units=_sites(settings),
        unit="site",
        converged=best.converged,
        at_boundary=tuple(settings.variables[name].name for name in best.at_boundary),
        provenance=provenance(model, seed),
        maxima=maxima,
        model=model,
        snapshot=work.snapshot(),
        tree=tree,
        substitution=settings.substitution.name,
    )


def _supported(
    fit: TreeFit, settings: Settings, best: Candidate, replicates: int, seed: int, cores: int | None
) -> TreeFit:
    seeds, taxa = np.random.SeedSequence(seed).spawn(replicates), len(fit.tree.taxa)
    task = partial(bootstrap_clades, replace(settings, variables={}), best.values)
    tally = sum(parallel_map(task, [seeds[i : i + 10] for i in range(0, replicates, 10)], cores), Counter())
    shares = [tally[bits] / replicates for bits in clade_bits(fit.tree.parents)[taxa:]]
    tree = replace(fit.tree, labels=(*(f"{100 * share:.0f}" for share in shares), ""))
    return replace(fit, tree=tree, support=dict(zip(tree.splits()[taxa:], shares, strict=True)))
