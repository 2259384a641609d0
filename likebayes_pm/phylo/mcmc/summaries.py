"""What a sample of trees says about the tree.

The sample is a posterior, a file of trees, a list of trees, or a list of such files or lists, one for each chain.
``burnin`` is the share of each chain to leave out, and ``name`` picks one of a posterior's several unknown trees.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from likebayes_pm.core.checks import interval_probability
from likebayes_pm.core.errors import InputError, ReliabilityWarning, listing, warn
from likebayes_pm.core.options import route
from likebayes_pm.core.result import Result
from likebayes_pm.inference.display import Displayed
from likebayes_pm.inference.sampling.diagnostics import effective_sample_size
from likebayes_pm.io.text import FilePath, format_suffix, text_output
from likebayes_pm.io.trees.newick import nexus_trees, write_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.mcmc.tree_sample import TreeSample, as_sampled, clade_parents, posterior_with
from likebayes_pm.phylo.outgroups import Outgroup, rooted_on
from likebayes_pm.phylo.substitution.rate_groupings import NAMES
from likebayes_pm.phylo.topology.distribution import log_topologies

_CLEAR_LEAD = 2  # Monte Carlo standard errors
_FAMILIAR = {"111111": "F81", "121121": "HKY85", "121131": "TN93", "123321": "K81", "123456": "GTR"}


def _by_split(trees: TreeSample, splits: Any) -> pd.Index:
    return pd.Index([trees.members(split) for split in splits], dtype=object, name="split")


@route
def split_probabilities(posterior: Any, *, burnin: float | None = None, name: str | None = None) -> pd.Series:
    """The probability of each internal split: the share of the sampled trees that have that branch.

    Parameters
    ----------
    posterior, burnin, name
        As in `consensus_tree`.

    Returns
    -------
    pandas.Series
        Highest first. A split is the frozenset of taxa on its smaller side; on a tie, the side without the
        first taxon by alphabet.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> trees = ["((a,b),c,(d,e));", "((a,b),c,(d,e));", "((a,c),b,(d,e));", "((a,b),d,(c,e));"]
    >>> float(lb.split_probabilities(trees)[frozenset(["a", "b"])])
    0.75
    """
    trees = TreeSample.of(posterior, name, burnin)
    internal = range(len(trees.taxa), len(trees.bits))
    found = pd.Series(trees.probabilities[internal], _by_split(trees, internal), name="probability")
    return found.sort_values(ascending=False, kind="stable")


@route
def split_summary(
    posterior: Any,
    prob: float = 0.95,
    *,
    least: float = 0.01,
    burnin: float | None = None,
    name: str | None = None,
) -> pd.DataFrame:
    """The probability of each split, and the length of its branch in the trees that have it.

    Parameters
    ----------
    posterior, burnin, name
        As in `consensus_tree`.
    prob
        The probability of the lengths' equal-tailed intervals.
    least
        The lowest probability of an internal split that gets a row.

    Returns
    -------
    pandas.DataFrame
        A row for each tip and internal split: its ``probability``, the standard deviation of that between
        chains (``split_sd``), and its ``length_mean`` with the ends of the interval.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> table = lb.split_summary(["((a:1,b:1):2,c:1,d:1);", "((a:1,b:1):4,c:1,d:1);"])
    >>> float(table["length_mean"][frozenset(["c", "d"])])
    3.0
    """
    trees, tail = TreeSample.of(posterior, name, burnin), (1 - interval_probability(prob)) / 2
    frequencies = pd.DataFrame(trees.frequencies)
    table = pd.DataFrame({"probability": trees.probabilities, "split_sd": frequencies.std()})
    table = table[table["probability"] >= least]
    draws = [trees.length_draws[split] for split in table.index]
    table["length_mean"] = [own.mean() for own in draws]
    bounds = np.reshape([np.quantile(own, [tail, 1 - tail]) for own in draws], (-1, 2))
    table[[f"eti{100 * prob:g}_lb", f"eti{100 * prob:g}_ub"]] = bounds
    table.index = _by_split(trees, table.index)
    return table.sort_values("probability", ascending=False, kind="stable")


@route
def split_diagnostics(posterior: Any, *, burnin: float | None = None, name: str | None = None) -> pd.Series:
    """Whether the chains agree on the tree, by the standard deviations of their split frequencies.

    As in MrBayes, the internal splits that reach 0.1 in some chain count. `sample` reports disagreement at an
    average above 0.03 or a largest above 0.1.

    Parameters
    ----------
    posterior, burnin, name
        As in `consensus_tree`.

    Returns
    -------
    pandas.Series
        The average (ASDSF) as ``mean_split_sd``, and the largest as ``max_split_sd``. Both are NaN for one chain.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> trees = ["((a,b),c,(d,e));", "((a,b),c,(d,e));", "((a,c),b,(d,e));", "((a,b),d,(c,e));"]
    >>> lb.split_diagnostics([trees[:2], trees[2:]]).round(2).to_dict()
    {'mean_split_sd': 0.35, 'max_split_sd': 0.35}
    """
    return pd.Series(TreeSample.of(posterior, name, burnin).split_sd)


@route
def topology_probabilities(
    posterior: Any, *, burnin: float | None = None, name: str | None = None
) -> pd.DataFrame:
    """The probability of each topology that was sampled.

    Parameters
    ----------
    posterior, burnin, name
        As in `consensus_tree`.

    Returns
    -------
    pandas.DataFrame
        Likeliest first: the ``newick`` text, its ``probability``, and the ``cumulative`` probability.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> trees = ["((a,b),c,(d,e));", "((a,b),c,(d,e));", "((a,c),b,(d,e));", "((a,b),d,(c,e));"]
    >>> lb.topology_probabilities(trees)["probability"].tolist()
    [0.5, 0.25, 0.25]
    """
    trees = TreeSample.of(posterior, name, burnin)
    counts = np.bincount(trees.which)
    order = np.argsort(-counts, kind="stable")
    return pd.DataFrame(
        {
            "newick": [trees.tree(trees.topologies[number]).newick() for number in order],
            "probability": counts[order] / counts.sum(),
            "cumulative": counts[order].cumsum() / counts.sum(),
        }
    )


@route
def credible_topologies(
    posterior: Any, prob: float = 0.95, *, burnin: float | None = None, name: str | None = None
) -> pd.DataFrame:
    """The credible set: the fewest topologies that hold ``prob`` of the posterior.

    If most of them were drawn only once, the true set is larger.

    Parameters
    ----------
    posterior, burnin, name
        As in `consensus_tree`.

    Returns
    -------
    pandas.DataFrame
        The first rows of `topology_probabilities`.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> trees = ["((a,b),c,(d,e));", "((a,b),c,(d,e));", "((a,c),b,(d,e));", "((a,b),d,(c,e));"]
    >>> len(lb.credible_topologies(trees, 0.7))
    2
    """
    table = topology_probabilities(posterior, burnin=burnin, name=name)
    return table[: 1 + int((table["cumulative"] < interval_probability(prob)).sum())]


@route
def map_tree(posterior: Any, *, burnin: float | None = None, name: str | None = None) -> Tree:
    """The topology that was sampled most often.

    Among ties, as when no topology repeats, the one with the largest product of split probabilities wins. A
    `ReliabilityWarning` is raised if the winner's lead over the next is within Monte Carlo error.

    Parameters
    ----------
    posterior, burnin, name
        As in `consensus_tree`.

    Returns
    -------
    Tree
        Unrooted, with each split's mean length, and its probability as a label.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.map_tree(["((a,b),c,d);"] * 3).newick()
    '(a,b,(c,d)1.00);'
    """
    trees = TreeSample.of(posterior, name, burnin)
    winner = int(np.lexsort((trees.log_credibilities(), np.bincount(trees.which)))[-1])
    if doubt := _doubt_of_winner(trees, winner):
        message = f"The draws do not single out one tree: {doubt}. Use consensus_tree, or run more draws."
        warn(message, ReliabilityWarning)
    return trees.supported_tree(trees.topologies[winner], trees.topology_splits[winner])


@route
def mcc_tree(posterior: Any, *, burnin: float | None = None, name: str | None = None) -> Tree:
    """The maximum clade credibility tree: the sampled topology with the largest product of split probabilities.

    Unlike a consensus it is fully resolved, so some of its splits may be improbable. Among trees with
    polytomies, only the most resolved compete, since every further split lowers the product.

    Parameters
    ----------
    posterior, burnin, name
        As in `consensus_tree`.

    Returns
    -------
    Tree
        Unrooted, with each split's mean length, and its probability as a label.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.mcc_tree(["((a,b),c,(d,e));", "((a,c),b,(d,e));", "((a,b),d,(c,e));"]).newick()
    '(a,b,(c,(d,e)0.67)0.67);'
    """
    trees = TreeSample.of(posterior, name, burnin)
    best = np.lexsort((trees.log_credibilities(), np.array([len(splits) for splits in trees.topologies])))[-1]
    return trees.supported_tree(trees.topologies[best], trees.topology_splits[best])


def _doubt_of_winner(trees: TreeSample, winner: int) -> str:
    """A phrase if the commonest topology does not clearly lead the next, or else empty."""
    counts = np.bincount(trees.which)
    if len(counts) == 1:
        return ""
    if counts[winner] == 1:
        return f"each of the {len(counts):,} has another topology"
    rival = np.where(np.arange(len(counts)) == winner, 0, counts).argmax()
    lead = ((trees.which == winner).astype(float) - (trees.which == rival)).reshape(trees.shape)
    size = min(float(np.nan_to_num(effective_sample_size(lead), nan=lead.size)), lead.size)
    if lead.mean() > _CLEAR_LEAD * lead.std() / np.sqrt(size):
        return trees.disagreement
    return f"the two commonest topologies were drawn {counts[winner]:,} and {counts[rival]:,} times"


def _consensus(trees: TreeSample, least: float) -> tuple[Tree, list[int]]:
    if not 0 <= least < 1:
        raise InputError(f"least is {least}. Give a probability below 1, such as 0.5 for the majority rule.")
    taxa, support, bits = len(trees.taxa), trees.probabilities, trees.bits
    kept: list[int] = []
    for split in taxa + np.argsort(-support[taxa:], kind="stable"):
        if support[split] <= least or len(kept) == taxa - 3:
            break
        if all(bits[split] & bits[other] in (0, bits[split], bits[other]) for other in kept):
            kept.append(int(split))
    splits = [*range(taxa), *sorted(kept, key=lambda split: bits[split].bit_count())]
    parents = clade_parents([bits[split] for split in splits], taxa)
    return trees.supported_tree(parents, np.array(splits)), splits


@route
def consensus_tree(
    posterior: Any, least: float = 0.5, *, burnin: float | None = None, name: str | None = None
) -> Tree:
    """The majority-rule consensus: the tree of the splits that most of the sampled trees have.

    Parameters
    ----------
    posterior
        A posterior, a file of trees, a list of trees, or a list of such files or lists, one for each chain.
    least
        The probability that a split must exceed. Below 0.5, splits are added in order of probability if they
        fit those before.
    burnin
        The share of each chain to leave out, such as 0.25 for MrBayes's files.
    name
        Picks one of a posterior's several unknown trees.

    Returns
    -------
    Tree
        Unrooted, with each split's mean length, and its probability as a label.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> trees = ["((a,b),c,(d,e));", "((a,b),c,(d,e));", "((a,c),b,(d,e));", "((a,b),d,(c,e));"]
    >>> lb.consensus_tree(trees).newick()
    '(a,b,(c,(d,e)0.75)0.75);'
    """
    return _consensus(TreeSample.of(posterior, name, burnin), least)[0]


@route
def write_consensus_tree(
    posterior: Any,
    path: FilePath,
    least: float = 0.5,
    *,
    prob: float = 0.95,
    outgroup: Outgroup = None,
    burnin: float | None = None,
    name: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write `consensus_tree` as NEXUS for FigTree, with each split's probability and length interval.

    Parameters
    ----------
    posterior, least, burnin, name
        As in `consensus_tree`.
    prob
        The probability of the lengths' equal-tailed intervals.
    outgroup
        A taxon or several, on which the tree is rooted. Both halves of that branch have the figures of the whole.
    """
    trees, tail = TreeSample.of(posterior, name, burnin), (1 - interval_probability(prob)) / 2
    tree, splits = _consensus(trees, least)
    number, tree = dict(zip(tree.splits(), splits, strict=True)), rooted_on(tree, outgroup)
    splits = [number[split] for split in tree.splits()]
    bounds = np.array([np.quantile(trees.length_draws[split], [0.5, tail, 1 - tail]) for split in splits])
    annotations = {
        "posterior": trees.probabilities[splits],
        "length_median": bounds[:, 0],
        f"length_{100 * prob:g}%_interval": bounds[:, 1:],
    }
    write_tree(tree, path, annotations=annotations, overwrite=overwrite)


@route
def sampled_trees(posterior: Any, *, burnin: float | None = None, name: str | None = None) -> list[Tree]:
    """The tree of each draw, chain after chain."""
    trees = TreeSample.of(posterior, name, burnin)
    draws = zip(trees.which, trees.lengths, strict=True)
    return [trees.tree(trees.topologies[number], lengths) for number, lengths in draws]


@route
def write_sampled_trees(
    posterior: Any, path: FilePath, *, name: str | None = None, overwrite: bool = False
) -> None:
    """Write `sampled_trees` as Newick, one a line, or as NEXUS to a .nex, .nexus, .t or .trees file.

    A further suffix such as .gz compresses the file.
    """
    draws = sampled_trees(posterior, name=name)
    if format_suffix(path) in (".nex", ".nexus", ".t", ".trees"):
        text = nexus_trees({f"STATE_{number}": tree for number, tree in enumerate(draws, 1)})
    else:
        text = "".join(f"{tree.newick()}\n" for tree in draws)
    with text_output(path, overwrite) as file:
        file.write(text)


@route
def substitution_probabilities(posterior: Any, *, name: str | None = None) -> pd.DataFrame:
    """The probability of each substitution model that a ``"mixed"`` chain visited, highest first.

    The index gives the group of each of AC, AG, AT, CG, CT and GT, and +G4 for gamma rates: ``"121121+G4"``.
    ``known_as`` has the usual name of that grouping, if it has one.
    """
    made_by = "phylogeny(alignment, substitution='mixed')"
    dataset, prefix = posterior_with(posterior, "rate_grouping", name, made_by)
    groupings, gammas = (dataset[prefix + key].values.ravel() for key in ("rate_grouping", "gamma_rates"))
    models = pd.Series(np.take(NAMES, groupings)) + np.where(gammas, "+G4", "")
    table = models.value_counts(normalize=True).rename_axis("model").to_frame("probability")
    table["known_as"] = [
        _FAMILIAR[model[:6]] + model[6:] if model[:6] in _FAMILIAR else "" for model in table.index
    ]
    return table


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CladeBayesFactor(Displayed, Result):
    """The evidence of the trees in which a branch sets ``taxa`` apart, against that of all other trees."""

    taxa: frozenset[str]
    log: float
    se: float
    """NaN for a bound."""
    bound: str
    """``"lower"`` if every draw has the clade and ``"upper"`` if none has, so that ``log`` is a bound."""
    prior: float
    posterior: float

    def _display(self) -> tuple[list[str], None]:
        size = {"lower": "at least ", "upper": "at most ", "": ""}[self.bound] + f"{self.log:.2f}"
        error = "" if self.bound else f" ± {self.se:.2g}"
        return [
            f"Log Bayes factor for the clade {listing(sorted(self.taxa))}: {size}{error}",
            f"Its probability goes from {self.prior:.3g} to {self.posterior:.3g}",
        ], None


@route
def clade_bayes_factor(posterior: Any, taxa: Iterable[str], *, name: str | None = None) -> CladeBayesFactor:
    """The Bayes factor for a clade: its posterior odds over its odds under the uniform prior on topologies.

    In a large tree the prior odds of any clade are tiny, so also read its posterior probability.

    Parameters
    ----------
    posterior
        The result of `sample` for a model with an unknown tree.
    taxa
        Those on one side of the split.
    name
        Picks one of several unknown trees.

    Returns
    -------
    CladeBayesFactor
        With ``log``, its error ``se``, and the clade's ``prior`` and ``posterior`` probabilities. If all draws
        agree, ``log`` is a bound: the other outcome is given three of the effective draws of the tree length.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> rows = {"a": "AAAACCGT", "b": "AAAACCGT", "c": "GGAACCGT", "d": "GGAACCGT"}
    >>> posterior = lb.sample(lb.phylogeny(rows, None, "JC69"), random_seed=1)
    >>> found = lb.clade_bayes_factor(posterior, ["a", "b"])
    >>> round(found.prior, 2), found.log > 2
    (0.33, True)
    """
    trees = TreeSample.of(as_sampled(posterior), name)  # the prior of trees from elsewhere is not known
    clade = frozenset([taxa] if isinstance(taxa, str) else taxa)
    if unknown := clade - set(trees.taxa):
        raise InputError(
            f"The trees have no taxa {listing(sorted(unknown))}. They have {listing(trees.taxa)}."
        )
    inside, outside = len(clade), len(trees.taxa) - len(clade)
    if min(inside, outside) < 2:
        raise InputError(
            f"Every tree sets {listing(sorted(clade))} apart. Leave two taxa or more on each side."
        )
    flipped = trees.taxa[0] in clade
    bits = sum(1 << tip for tip, taxon in enumerate(trees.taxa) if (taxon in clade) != flipped)
    split = trees.bits.index(bits) if bits in trees.bits else -1
    present = (trees.splits == split).any(axis=1).reshape(trees.shape).astype(float)
    log_prior = log_topologies(inside + 1) + log_topologies(outside + 1) - log_topologies(len(trees.taxa))
    p = float(present.mean())
    bound = {0.0: "upper", 1.0: "lower"}.get(p, "")
    series = trees.lengths.sum(axis=1).reshape(trees.shape) if bound else present
    size = min(float(np.nan_to_num(effective_sample_size(series), nan=1.0)), present.size)
    share = abs(p - min(3 / size, 0.5)) if bound else p  # the rule of three
    return CladeBayesFactor(
        taxa=clade,
        log=math.log(share / (1 - share)) - log_prior + math.log1p(-math.exp(log_prior)),
        se=math.nan if bound else 1 / math.sqrt(size * p * (1 - p)),
        bound=bound,
        prior=math.exp(log_prior),
        posterior=p,
    )
