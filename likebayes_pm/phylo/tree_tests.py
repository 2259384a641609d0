"""Tests between given trees, and of the molecular clock."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy.optimize import minimize
from scipy.special import log_ndtr, ndtr, ndtri, softmax

from likebayes_pm import inference
from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import route
from likebayes_pm.core.seeds import RandomSeed, generator
from likebayes_pm.io.sequences.alignment_files import as_alignment
from likebayes_pm.io.text import FilePath
from likebayes_pm.io.trees.newick import as_tree, read_trees
from likebayes_pm.phylo.model import phylogeny
from likebayes_pm.phylo.partitions import read_if_path
from likebayes_pm.phylo.sites import site_log_likelihoods

_TIE = 1e-4  # log-likelihoods closer than this differ only by the optimiser's tolerance
_AU_SCALES = np.linspace(0.5, 1.4, 10)  # the lengths of the AU test's resamples, relative to the alignment's
_AU_MIN_COUNT = 5  # of wins and of losses, at two lengths at least, for a curve to be fitted to them
_MAX_COUNTS_AT_ONCE = 2**22


@route
def clock_test(alignment: Any, tree: Any, substitution: str | None = None, **parameters: Any) -> Any:
    """Felsenstein's (1981) likelihood-ratio test of a strict clock on a rooted tree, against free lengths.

    For a Bayes factor, `compare` the models made with and without ``clock=True``.

    Parameters
    ----------
    alignment, tree, substitution, **parameters
        As in `phylogeny`.

    Returns
    -------
    HypothesisTest
        A binary tree of n tips gives n - 2 degrees of freedom.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> rows = {"a": "AACCGGTTAC", "b": "AACCGGTTCC", "c": "AACCGATTAG"}
    >>> lb.clock_test(rows, "((a,b),c);", "JC69").df
    1
    """
    alignment, tree = as_alignment(alignment), as_tree(tree)
    if "clock" in parameters:
        raise InputError("clock_test fits the model both with and without a clock. Leave clock= out.")
    parameters["partitions"] = read_if_path(parameters.get("partitions"))
    models = [phylogeny(alignment, tree, substitution, clock=clock, **parameters) for clock in (True, False)]
    return inference.likelihood_ratio_test(*map(inference.fit_ml, models))


@route
def compare_topologies(
    alignment: Any,
    trees: Mapping[str, Any] | Iterable[Any] | FilePath,
    substitution: str | Mapping[str, str] | None = None,
    *,
    evidence: bool = True,
    replicates: int = 10_000,
    random_seed: RandomSeed = None,
    **parameters: Any,
) -> pd.DataFrame:
    """Test which of some trees the data reject, by the AU, SH and KH tests, and weigh them by their evidence.

    The tests resample the sites' log-likelihoods (RELL) at each tree's maximum. A tree with a p-value below 0.05
    is rejected.

    Parameters
    ----------
    alignment, substitution, **parameters
        As in `phylogeny`, under which each tree is fitted; ``partitions`` is among them.
    trees
        A mapping by name, a list, or a file of trees.
    evidence
        Also estimate each tree's evidence, which takes much longer than the tests.
    replicates
        The number of resamplings. The AU test makes as many at each of ten lengths.
    random_seed
        A whole number or a Generator, to repeat the result.

    Returns
    -------
    pandas.DataFrame
        A row for each tree, with these columns:

        - ``max_log_likelihood``, and its ``difference`` from the best;
        - ``bootstrap``, the share of resamplings in which the tree is best;
        - ``kh_p``, the one-sided Kishino-Hasegawa test against the best other tree;
        - ``sh_p``, the Shimodaira-Hasegawa test, which allows for that tree having been picked;
        - ``au_p``, the approximately unbiased test of Shimodaira (2002), which also allows for that, and is
          less conservative;
        - with ``evidence``: ``log_evidence``, ``log_evidence_se``, ``evidence_reliable``, and the
          ``probability`` of each tree if all are equally likely beforehand.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> taxa = ["Homo_sapiens", "Pan", "Pongo", "Hylobates"]
    >>> apes = lb.read_alignment(lb.example_data("primates.nex")).select(taxa)
    >>> trees = {
    ...     "chimpanzee": "((Homo_sapiens,Pan),Pongo,Hylobates);",
    ...     "orangutan": "((Homo_sapiens,Pongo),Pan,Hylobates);",
    ... }
    >>> tests = lb.compare_topologies(apes, trees, "JC69", evidence=False, random_seed=1)
    >>> (tests["au_p"] < 0.05).to_dict()
    {'chimpanzee': False, 'orangutan': True}
    """
    alignment, rng = as_alignment(alignment, mixed=True), generator(random_seed)
    whole_number(replicates, "replicates", maximum=10**6)
    if not isinstance(trees, Mapping):
        listed = read_trees(trees) if isinstance(trees, str) or not isinstance(trees, Iterable) else trees
        trees = {f"tree{number}": tree for number, tree in enumerate(listed, 1)}
    if len(trees) < 2:
        raise InputError(f"There is only {len(trees)} tree to compare. Give two or more.")
    parameters["partitions"] = read_if_path(parameters.get("partitions"))
    models = {name: phylogeny(alignment, tree, substitution, **parameters) for name, tree in trees.items()}
    terms = np.column_stack([_fitted_terms(model) for model in models.values()])
    table = pd.DataFrame(_rell_tests(terms, replicates, rng), pd.Index(list(models), name="tree"))
    if evidence:
        found = [inference.evidence(model, random_seed=int(rng.integers(2**31))) for model in models.values()]
        table["log_evidence"], table["log_evidence_se"] = [e.log for e in found], [e.se for e in found]
        table["evidence_reliable"] = [e.reliable for e in found]
        table["probability"] = softmax(table["log_evidence"].to_numpy())
    return table


def _fitted_terms(model: pm.Model) -> np.ndarray:
    """Each site's log-likelihood at the maximum. Mixed data has an observed variable for each alphabet."""
    fit = inference.fit_ml(model)
    return np.concatenate([site_log_likelihoods(model, fit, name=rv.name) for rv in model.observed_RVs])


def _rell_tests(terms: np.ndarray, replicates: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Resample estimated log-likelihoods (RELL), which are site by tree, without fitting again."""
    totals, (patterns, counts) = terms.sum(axis=0), np.unique(terms, axis=0, return_counts=True)
    batches = np.diff([*range(0, replicates, max(1, _MAX_COUNTS_AT_ONCE // len(counts))), replicates])

    def resample(sites: int) -> np.ndarray:
        return np.vstack([rng.multinomial(sites, counts / len(terms), size) @ patterns for size in batches])

    resampled = resample(len(terms))
    centred, gaps = resampled - totals, totals.max() - totals
    best, second = np.argsort(-totals)[:2]
    rivals = np.where(np.arange(len(totals)) == best, second, best)
    winners = _winners(resampled)
    sizes = np.maximum(np.round(_AU_SCALES * len(terms)), 1).astype(int)
    wins = np.array([_winners(resample(size)).mean(axis=0) for size in sizes])
    return {
        "max_log_likelihood": totals,
        "difference": totals - totals.max(),
        "bootstrap": (winners / winners.sum(axis=1, keepdims=True)).mean(axis=0),
        "kh_p": (centred[:, rivals] - centred >= totals[rivals] - totals - _TIE).mean(axis=0),
        "sh_p": (centred.max(axis=1, keepdims=True) - centred >= gaps - _TIE).mean(axis=0),
        "au_p": np.array([_au_p_value(shares, sizes / len(terms), replicates) for shares in wins.T]),
    }


def _winners(resampled: np.ndarray) -> np.ndarray:
    """Whether each tree is the best, or tied with it, in each replicate."""
    return resampled >= resampled.max(axis=1, keepdims=True) - _TIE


def _au_p_value(shares: np.ndarray, scales: np.ndarray, replicates: int) -> float:
    r"""The AU test of a tree that wins these ``shares`` of the resamples of each relative length r.

    The shares follow :math:`1 - \Phi(d \sqrt r + c / \sqrt r)`, where d is the data's distance from the region
    in which the tree is best and c is the curvature of its boundary. Both are fitted by maximum likelihood, and
    :math:`p = 1 - \Phi(d - c)`. A tree that nearly always loses, or wins, leaves them unknown, and gets
    its mean share.
    """
    informative = np.minimum(shares, 1 - shares) * replicates >= _AU_MIN_COUNT
    if len(np.unique(scales[informative])) < 2:
        return float(shares.mean())
    design = np.column_stack([np.sqrt(scales), 1 / np.sqrt(scales)])

    def loss(distance_and_curvature: np.ndarray) -> float:
        z = design @ distance_and_curvature
        return -replicates * (shares @ log_ndtr(-z) + (1 - shares) @ log_ndtr(z))

    start = np.linalg.lstsq(design[informative], -ndtri(shares[informative]))[0]
    distance, curvature = minimize(loss, start, method="Nelder-Mead").x
    return float(ndtr(curvature - distance))
