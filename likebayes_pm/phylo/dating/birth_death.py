"""The birth-death and Yule priors on the ages of a tree of living species."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.phylo.dating.ages import (
    TREE_INPUTS,
    NodeAges,
    NodeAgesRV,
    assign_in_random_order,
    exprel,
    log_rankings,
)
from likebayes_pm.phylo.dating.calibrations import as_floats
from likebayes_pm.phylo.dating.kernels import order_by_age

_NEAR = 0.1  # of a calibrated age: the distance within which `_log_marginal` is smoothed


class OrderByAge(KernelOp):
    signature = "f8(node)->i8(node)"
    kernels = Kernels(order_by_age)


def _relations(parents: NDArray, calibrated: NDArray) -> tuple[NDArray, NDArray]:
    """For each uncalibrated node: of which calibrated nodes it is a descendant, and of which an ancestor."""
    tips = len(parents) // 2 + 1
    inside = np.eye(tips - 1, dtype=bool)[:, calibrated]
    above = inside.copy()
    for node in range(tips - 2):
        above[parents[tips + node] - tips] |= above[node]
    for node in range(tips - 3, -1, -1):
        inside[node] |= inside[parents[tips + node] - tips]
    return np.delete(inside, calibrated, axis=0), np.delete(above, calibrated, axis=0)


def _log_marginal(
    ages: Variable, parents: NDArray, calibrated: NDArray, log_share_older: Callable[[Variable], Variable]
) -> Variable:
    """The log of the product of share ** count / count! over the intervals between the calibrated ages.

    Exactly so, it is too rough for NUTS. It jumps as a node passes a calibrated one on another lineage, so here the
    counts change along a short ramp. It has a spike where two calibrated ages all but meet, so here an interval
    has a least width, except for the nodes that the topology confines to it.
    """
    inside, above = _relations(parents, calibrated)
    edges, others = ages[calibrated], ages[np.delete(np.arange(len(parents) // 2), calibrated)]
    rise = pt.clip(0.5 + (1 - others[:, None] / edges) / (2 * _NEAR), 0, 1)
    younger = inside.sum(axis=0) + (~(inside | above) * rise**2 * (3 - 2 * rise)).sum(axis=0)
    order = OrderByAge()(edges)
    edges, younger = edges[order], younger[order]
    confined = pt.as_tensor(above.T.astype(float) @ inside)[order[:-1], order[1:]]
    passing = pt.maximum(younger[1:] - younger[:-1] - confined, 0.0)
    log_older = log_share_older(edges)

    def log_share(log_older_than_start: Variable) -> Variable:
        return log_older_than_start + pt.log(1e-300 - pt.expm1(log_older[1:] - log_older_than_start))

    widened = pt.minimum(edges[:-1], (1 - _NEAR) * edges[1:])
    between = confined * log_share(log_older[:-1]) + passing * log_share(log_share_older(widened))
    first, last = younger[0], len(inside) + 1 - younger[-1]  # the last interval holds the origin too
    ends = first * pt.log(-pt.expm1(log_older[0])) + last * log_older[-1]
    return (
        (between - pt.gammaln(confined + passing + 1)).sum()
        + ends
        - pt.gammaln(first + 1)
        - pt.gammaln(last + 1)
    )


def _net_and_scale(birth: Any, death: Any, sampled: Any) -> tuple[Any, Any]:
    """r and c, for which the odds that a node is younger than t are c (exp(r t) - 1) / r."""
    net = abs(birth - death)
    return net, sampled * birth + (net - (birth - death)) / 2


class BirthDeathRV(NodeAgesRV):
    name = "birth_death"
    signature = f"{TREE_INPUTS},(),(),()->(node)"
    parameter_names = "- - - - - - - birth_rate death_rate sampling_fraction"
    _print_name = ("BirthDeath", "\\operatorname{BirthDeath}")

    def process_density(
        self, ages: Variable, tip_ages: Variable, parents: Variable, calibrated: Variable, *parameters: Any
    ) -> Any:
        # The nodes and the origin are n independent ages, sorted. Given the calibrated ones, so are those
        # between each two.
        birth, death, sampled = parameters
        net, scale = _net_and_scale(birth, death, sampled)

        def log_share_older(age: Variable) -> Variable:
            return -pt.log1p(scale * age * exprel(pt, net * age))

        log_older = log_share_older(ages)
        terms = pt.log(scale) + net * ages + 2 * log_older
        density = terms.sum() + log_older[-1]
        if calibrated.type.shape == (0,):
            density += pt.gammaln(tip_ages.shape[0] + 1.0)
        else:
            density -= terms[calibrated].sum()
            parent_of, calibrated_nodes = current_values([parents, calibrated])
            density -= _log_marginal(ages, parent_of, calibrated_nodes, log_share_older)
        return density, [birth > 0, death >= 0, sampled > 0, sampled <= 1]

    def draw(
        self, rng: np.random.Generator, tip_ages: NDArray, parents: NDArray, *parameters: Any
    ) -> NDArray:
        net, scale = _net_and_scale(*parameters)
        shares = np.sort(rng.random(len(tip_ages)))[:-1]
        ages = shares / (1 - shares) / scale
        return assign_in_random_order(rng, np.log1p(net * ages) / net if net else ages, parents)

    def time_scale(self, *parameters: Any) -> Variable:
        return 2 / parameters[0]


class BirthDeath(NodeAges):
    r"""The ages of a tree of :math:`n` living species under constant rates of speciation and extinction.

    .. math:: p(t) = \frac{n!}{R} (1 - G(t_\mathrm{root})) \prod_i G'(t_i), \qquad
              \frac{G(t)}{1 - G(t)} = \rho \lambda \frac{e^{(\lambda - \mu) t} - 1}{\lambda - \mu}

    This is the density of Gernhard (2008), with a flat prior on the time of origin, given a topology that
    allows :math:`R` orders of its nodes. It integrates to one. The value follows the internal nodes of
    ``tree.node_names()``.

    Parameters
    ----------
    tree : Tree
        Rooted and binary.
    birth_rate, death_rate : float
        :math:`\lambda` and :math:`\mu`. If :math:`\mu` is the greater, :math:`G` is divided by its limit.
    sampling_fraction : float
        :math:`\rho`, the share of the living species that are in the tree.
    calibrations
        As for `dated_phylogeny`. Their densities multiply that of the other ages given the calibrated ones,
        as in MCMCTree (Yang and Rannala 2006), but for a smoothing of that density where an age is within 10% of a
        calibrated one. `evidence` divides by the mass that the topology leaves.

    Examples
    --------
    >>> import pymc as pm, likebayes_pm as lb
    >>> pm.draw(lb.BirthDeath.dist("((a,b),c);", 1.0, 0.5), random_seed=1).shape
    (2,)
    """

    rv_op = BirthDeathRV()

    @classmethod
    def dist(
        cls, tree: Any, birth_rate: Any, death_rate: Any = 0.0, sampling_fraction: Any = 1.0, **kwargs: Any
    ) -> Variable:
        tree = as_tree(tree)
        tip_ages, rates = as_floats(np.zeros(len(tree.taxa))), [birth_rate, death_rate, sampling_fraction]
        return cls.on_tree(tree, tip_ages, -log_rankings(tree.parents), rates, **kwargs)


class Yule(NodeAges):
    """`BirthDeath` without extinction, and with every living species in the tree.

    Parameters
    ----------
    tree, birth_rate, calibrations
        As for `BirthDeath`.

    Examples
    --------
    >>> import pymc as pm, likebayes_pm as lb
    >>> round(float(pm.logp(lb.Yule.dist("(a,b);", 0.5), [1.0]).eval()), 4)  # an exponential of rate 2 * 0.5
    -1.0
    """

    rv_op = BirthDeath.rv_op

    @classmethod
    def dist(cls, tree: Any, birth_rate: Any, **kwargs: Any) -> Variable:
        return BirthDeath.dist(tree, birth_rate, 0.0, 1.0, **kwargs)
