"""The Bayes factor for a clade."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.options import route
from likebayes_pm.core.result import Result
from likebayes_pm.inference.display import Displayed
from likebayes_pm.inference.sampling.diagnostics import effective_sample_size
from likebayes_pm.phylo.mcmc.tree_sample import TreeSample
from likebayes_pm.phylo.topology.distribution import log_topologies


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
    """The posterior odds that ``taxa`` form one side of a split, over the odds under the uniform prior.

    If all draws agree, the result is a bound: the other outcome is given three of the effective draws of the
    tree length. In a large tree the prior odds of any clade are tiny, so also read its posterior probability.
    """
    trees, clade = TreeSample.of(posterior, name), frozenset([taxa] if isinstance(taxa, str) else taxa)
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
