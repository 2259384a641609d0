"""Root-to-tip regression: rooting a tree by its dates, its outliers, and a test of temporal signal."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import theilslopes

from likebayes_pm.core.checks import refuse_entries, whole_number
from likebayes_pm.core.errors import InputError, counted, listing
from likebayes_pm.core.options import checked
from likebayes_pm.core.result import Result
from likebayes_pm.core.seeds import RandomSeed, resolve_seed
from likebayes_pm.inference.display import Displayed, Table, number
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.clock import require_root
from likebayes_pm.phylo.dating.dates import sampling_span, tip_dates
from likebayes_pm.phylo.dating.starts import depths

_OUTLIER_RANGES = 3.0  # interquartile ranges of the residuals, as in TreeTime
_MAX_RANGE = 0.5  # of the sampling span; the middle of a wider range of dates would mislead the line
_MAX_PAIRED_TIPS = 1000
_ROUNDING = 1e-9
_BLOCK = 2**20  # nodes times permutations at a time


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RootToTip(Displayed, Result):
    """The regression of the tips' distances from the root on their dates."""

    tree: Tree
    """Rooted."""
    rate: float
    """The slope, in substitutions per site and unit of time."""
    root_date: float
    """Where the line meets distance 0; NaN unless it rises."""
    r_squared: float
    tips: pd.DataFrame
    """By taxon: ``date``, ``distance``, ``residual`` and ``outlier``."""
    p_value: float | None = None
    """Of the test of temporal signal, if it was made."""
    permutations: int = 0
    clusters: int = 0
    """The number of clades of one date, single tips included, whose dates were permuted."""

    @property
    def left_out(self) -> list[str]:
        """The taxa whose dates are too vague for the regression. They are still in ``tree``."""
        return [taxon for taxon in self.tree.taxa if taxon not in self.tips.index]

    @property
    def outliers(self) -> list[str]:
        """The taxa that lie over three interquartile ranges from a robust line."""
        return self.tips.index[self.tips["outlier"]].tolist()

    def _display(self) -> tuple[list[str], Table]:
        lines = [
            f"Root-to-tip regression of {counted(len(self.tips), 'tip')}: rate {number(self.rate)}, "
            f"root date {number(self.root_date)}, R² {self.r_squared:.3f}"
        ]
        if self.p_value is not None:
            lines.append(
                f"Temporal signal: p = {self.p_value:.3g}, from {counted(self.permutations, 'permutation')} of "
                f"the dates of {counted(self.clusters, 'cluster')}"
            )
        if self.left_out:
            lines.append(f"Left out for a vague date: {listing(self.left_out)}")
        lines.append(f"Outliers: {listing(self.outliers)}")
        return lines, Table(self.tips[self.tips["outlier"]].drop(columns="outlier"))


@checked
def root_to_tip(
    tree: Any, dates: Any, *, reroot: bool = True, permutations: int = 999, random_seed: RandomSeed = 0
) -> RootToTip:
    """Regress each tip's distance from the root on its date, and test whether the dates explain it.

    The root is put where the residual sum of squares is least, among the places that give a rising line. The
    test permutes the dates, roots the tree anew each time, and counts the correlations that reach the real one.
    A clade whose tips share one date moves as one (Murray et al. 2016), since sampling relatives together
    would otherwise pass for a signal.

    Parameters
    ----------
    tree
        With branch lengths in substitutions per site, as from `search_tree`.
    dates
        As for `dated_phylogeny`. A range stands for its middle. A tip whose range is over half as long
        as the whole period of sampling stays in the tree, but is left out of the regression.
    reroot
        False keeps the tree's own root.
    permutations, random_seed
        For the test; 0 permutations leave it out.

    Returns
    -------
    RootToTip
        Tips are not independent, so the line is a check and a starting point, and has no interval.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> dates = {"a": 2001.0, "b": 2002.0, "c": 2004.0, "d": 2003.0}
    >>> line = lb.root_to_tip("(a:0.01,b:0.02,(c:0.04,d:0.03):0.02);", dates)
    >>> round(line.rate, 6), round(line.root_date, 3), line.tree.is_rooted
    (0.01, 1999.0, True)
    """
    tree, permutations = as_tree(tree), whole_number(permutations, "permutations", minimum=0, maximum=10**6)
    rule = (
        "Root-to-tip regression needs a length of 0 or more on every branch; search_tree gives such a tree."
    )
    refuse_entries(~(tree.lengths >= 0), tree.lengths, "The length of branch", rule, [tree.node_names()[:-1]])
    ranges = tip_dates(dates, tree.taxa)
    precise = np.ptp(ranges, axis=1) <= (_MAX_RANGE + _ROUNDING) * np.ptp(sampling_span(ranges))
    times, used = ranges[precise].mean(axis=1), np.flatnonzero(precise)
    if len(times) < 3 or not np.ptp(times) or not tree.lengths.any():
        raise InputError(
            "Root-to-tip regression needs three or more tips whose sequences differ, and whose dates differ "
            "and are known to within half the period of sampling. Root the tree with tree.rooted(outgroup), "
            "and date it with calibrations."
        )
    if reroot:
        unrooted = tree.unrooted()
        branches, heights, _ = _best_roots(unrooted, used, times[:, None], reroot)
        tree = _rooted_at(unrooted, int(branches[0]), float(heights[0]))
    else:
        require_root(tree, "Root it, or leave reroot=True.")
    distances = depths(tree.lengths, tree.parents)[used]
    rate, height = np.polyfit(times - times.mean(), distances, 1)
    residuals = distances - height - rate * (times - times.mean())
    columns = {
        "date": times,
        "distance": distances,
        "residual": residuals,
        "outlier": _outlying(times, distances),
    }
    rng = np.random.default_rng(resolve_seed(random_seed))
    return RootToTip(
        tree=tree,
        rate=float(rate),
        root_date=float(times.mean() - height / rate) if rate > 0 else np.nan,
        r_squared=float(1 - residuals.var() / distances.var()) if distances.var() else 0.0,
        tips=pd.DataFrame(columns, pd.Index(tree.taxa, name="taxon")[used]),
        **(_permutation_test(tree, used, times, reroot, permutations, rng) if permutations else {}),
    )


def _outlying(times: NDArray, distances: NDArray) -> NDArray:
    """Judged by the Theil-Sen line, since a wrong date can pull the least-squares line to itself."""
    some = np.argsort(times)[np.unique(np.linspace(0, len(times) - 1, _MAX_PAIRED_TIPS).astype(int))]
    residuals = distances - theilslopes(distances[some], times[some]).slope * (times - times.mean())
    low, median, high = np.quantile(residuals, [0.25, 0.5, 0.75])
    return abs(residuals - median) > max(_OUTLIER_RANGES * (high - low), _ROUNDING * distances.max())


def _best_roots(tree: Tree, used: NDArray, times: NDArray, reroot: bool) -> tuple[NDArray, NDArray, NDArray]:
    """For each column of dates: the root's branch, its height on that branch, and the correlation there.

    ``times`` has a row for each of the tips ``used``; the others count for nothing.

    Moving the root up a branch by x adds x to the distance of each tip below and takes x from the others. So the
    residual sum of squares is a quadratic in x, whose coefficients two passes over the tree give.
    """
    tips, parents, lengths = len(times), tree.parents, tree.lengths
    times = (times - times.mean(axis=0)) / np.maximum(times.std(axis=0) * np.sqrt(tips), np.finfo(float).tiny)
    # Over the tips below each node: their number, and the sums of their distances from it and of their dates.
    count, below = np.zeros((2, len(parents) + 1))
    dated = np.zeros((len(count), times.shape[1]))
    count[used], dated[used] = 1, times
    for node, parent in enumerate(parents):
        count[parent] += count[node]
        below[parent] += below[node] + count[node] * lengths[node]
        dated[parent] += dated[node]
    # Over all tips, with the root at each node: the sums of distance, of its square, and of distance times date.
    distances = depths(lengths, parents)[used]
    total, squares = np.full(len(count), distances.sum()), np.full(len(count), distances @ distances)
    products = np.tile(distances @ times, (len(count), 1))
    excess = 2 * count - tips
    for node in range(len(parents) - 1, -1, -1):
        parent, length = parents[node], lengths[node]
        total[node] = total[parent] - length * excess[node]
        squares[node] = squares[parent] - 2 * length * (2 * below[node] - total[node]) - tips * length**2
        products[node] = products[parent] - 2 * length * dated[node]
    spread = (squares - total**2 / tips)[:, None]
    linear = (2 * below - total - total * excess / tips)[:, None]
    quadratic, limits = (tips - excess**2 / tips)[:, None], np.append(lengths, 0.0)[:, None]
    with np.errstate(all="ignore"):
        heights = np.nan_to_num((2 * dated * products - linear) / (quadratic - 4 * dated**2))
        heights = np.clip(heights, 0, limits)
        spread, products = (
            spread + heights * (2 * linear + heights * quadratic),
            products + 2 * heights * dated,
        )
        correlations = np.nan_to_num(products / np.sqrt(spread), posinf=0.0, neginf=0.0)
    costs = (spread - products**2 + np.where(products > 0, 0.0, 2 * spread.max()))[:-1]
    costs[np.isin(count[:-1], [0, tips])] = np.inf  # the dates say nothing of a root on these branches
    best = costs.argmin(axis=0) if reroot else np.full(times.shape[1], len(parents))
    columns = np.arange(len(best))
    return best, heights[best, columns], correlations[best, columns]


def _rooted_at(tree: Tree, branch: int, height: float) -> Tree:
    clade = tree.clades()[branch]
    rooted = tree.rooted(*clade)
    clades, lengths = rooted.clades(), rooted.lengths.copy()
    for node in np.flatnonzero(rooted.parents == len(lengths)):
        lengths[node] = height if clades[node] == clade else tree.lengths[branch] - height
    return rooted.with_lengths(lengths)


def _permutation_test(
    tree: Tree, used: NDArray, times: NDArray, reroot: bool, permutations: int, rng: np.random.Generator
) -> dict[str, Any]:
    nodes = len(tree.parents) + 1
    earliest, latest = np.full(nodes, np.inf), np.full(nodes, -np.inf)
    earliest[used] = latest[used] = times
    for node, parent in enumerate(tree.parents):
        earliest[parent], latest[parent] = min(earliest[[parent, node]]), max(latest[[parent, node]])
    top = np.arange(nodes)  # the largest clade of one date that each node is in
    for node in range(nodes - 2, -1, -1):
        if earliest[parent := tree.parents[node]] == latest[parent]:
            top[node] = top[parent]
    clusters, cluster_of_tip = np.unique(top[used], return_inverse=True)
    real = _best_roots(tree, used, times[:, None], reroot)[2][0]
    reached, step = 0, max(1, _BLOCK // nodes)
    for done in range(0, permutations, step):
        shuffled = rng.permuted(np.tile(earliest[clusters, None], min(step, permutations - done)), axis=0)
        correlations = _best_roots(tree, used, shuffled[cluster_of_tip], reroot)[2]
        reached += int((correlations >= real - _ROUNDING).sum())
    return {
        "p_value": (reached + 1) / (permutations + 1),
        "permutations": permutations,
        "clusters": len(clusters),
    }
