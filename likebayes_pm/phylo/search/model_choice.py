"""Choosing a substitution model by AIC or BIC on a first tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from likebayes_pm.core.errors import InputError
from likebayes_pm.phylo.search.strategy import Search, Start
from likebayes_pm.phylo.topology.packed_model import PackedModel

_BASES = {"dna": ("GTR", "SYM", "TN93", "HKY85", "F81", "K80", "JC69"), "protein": ("JTT", "WAG", "LG")}
_SUFFIXES = ("+G4", "+I+G4", "+I", "")


def candidate_names(substitution: Any, alphabet: str) -> Sequence[str | None]:
    """The models that the argument ``substitution`` of `search_tree` stands for."""
    if isinstance(substitution, str) and substitution.strip().lower() == "auto":
        return [base + suffix for suffix in _SUFFIXES for base in _BASES.get(alphabet, ("Mk",))]
    if not isinstance(substitution, list | tuple):
        return [substitution]
    if not substitution:
        raise InputError("substitution is an empty list. Name at least one model, or give 'auto'.")
    return substitution


def choose_model(
    rivals: list[PackedModel], first: Start | None, criterion: str, seed: int
) -> tuple[PackedModel, pd.DataFrame]:
    """The best model and a table of all, each fitted on a tree from a short search under the richest."""
    rng = np.random.default_rng(seed)
    richest = max(rivals, key=lambda rival: rival.n_parameters)
    tree, _ = Search(richest, rng).run(starts=1, patience=0, first=first)
    fits = [Search(rival, rng).fitted(tree.parents, tree.lengths) for rival in rivals]
    log_likelihoods = np.array([fit.log_likelihood for fit in fits])
    counts = np.array([rival.n_parameters for rival in rivals])
    columns = {
        "log_likelihood": log_likelihoods,
        "n_parameters": counts,
        "aic": 2 * counts - 2 * log_likelihoods,
        "bic": np.log(max(richest.n_units, 1)) * counts - 2 * log_likelihoods,
    }
    table = pd.DataFrame(columns, [rival.substitution.name for rival in rivals])
    return rivals[int(columns[criterion].argmin())], table.sort_values(criterion, kind="stable")
