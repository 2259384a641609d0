"""Choosing the substitution model of an alignment, or of one partition, by AIC or BIC on a first tree."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import NDArray

from likebayes_pm.core.protocols import Point
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.phylo.model import phylogeny
from likebayes_pm.phylo.search.fixed_topology import Candidate, fit_on_topology, try_both_modes
from likebayes_pm.phylo.search.plain_model import PlainData, PlainModel
from likebayes_pm.phylo.substitution.names import DNA_MODELS, Substitution, parse_substitution
from likebayes_pm.phylo.substitution.proteins import PROTEIN_MODELS
from likebayes_pm.phylo.topology.model import unknown_tree
from likebayes_pm.phylo.topology.tree_model import TreeModel

_MAX_FREE_RATES = 10
_CLOSE_MATRIX, _CLOSE_VARIATION = 20.0, 10.0  # in AIC or BIC, to be tried with each other
_FIT_ERROR = 0.5  # by which a fit may fall short of its maximum log-likelihood


def auto_matrices(alignment: Alignment) -> list[str]:
    """The models that ``"auto"`` tries, without their rates across sites; none before one that contains it."""
    if alignment.alphabet == "dna":
        return list(reversed(DNA_MODELS))
    if alignment.alphabet == "protein":
        return [name + suffix for suffix in ("", "+F") for name in PROTEIN_MODELS]
    return ["Mkv" if alignment.variable_sites().all() else "Mk"]


def tree_model(
    alignment: Any, substitution: Any, parameters: Mapping[str, Any], *, keep_blank_taxa: bool = False
) -> TreeModel:
    """`phylogeny` without a tree, if it can be searched.

    ``keep_blank_taxa`` is for one partition of the data, whose tree also has the taxa that lack that partition.
    """
    with pm.Model(model=None) as model:
        phylogeny(alignment, unknown_tree(alignment) if keep_blank_taxa else None, substitution, **parameters)
    found = TreeModel(model)
    found.refuse_unsearchable()
    return found


class Trial(NamedTuple):
    """One model, fitted on the first tree."""

    substitution: Substitution
    log_likelihood: float
    n_parameters: int
    lengths: NDArray
    estimates: Point
    """By their names without a prefix."""


class ModelChoice:
    """The models tried so far on one alignment and tree.

    With ``proportional``, as for a partition, the branches keep their ratios and only the tree's length is fitted.
    ``parameters`` are the user's keywords for `phylogeny`.
    """

    def __init__(
        self,
        alignment: Alignment,
        tree: Candidate,
        criterion: str,
        parameters: Mapping[str, Any],
        proportional: bool,
    ) -> None:
        self.alignment, self.tree, self.parameters, self.proportional = (
            alignment,
            tree,
            parameters,
            proportional,
        )
        self.data = PlainData(alignment, tree.parents)
        sites = (~alignment.meanings.all(axis=1))[alignment.codes].any(axis=0).sum()
        self.penalties, self.criterion = {"aic": 2.0, "bic": np.log(max(sites, 1))}, criterion
        self.trials: dict[str, Trial] = {}

    def score(self, trial: Trial) -> float:
        return self.penalties[self.criterion] * trial.n_parameters - 2 * trial.log_likelihood

    @property
    def best(self) -> Trial:
        return min(self.trials.values(), key=self.score)

    def table(self) -> pd.DataFrame:
        rows = {name: (trial.log_likelihood, trial.n_parameters) for name, trial in self.trials.items()}
        table = pd.DataFrame(rows.values(), list(rows), ["log_likelihood", "n_parameters"])
        for name, penalty in self.penalties.items():
            table[name] = penalty * table["n_parameters"] - 2 * table["log_likelihood"]
        return table.sort_values(self.criterion, kind="stable")

    def try_models(self, names: Sequence[str]) -> None:
        for name in names:
            self._fit(name)

    def try_usual_models(self, matrices: Sequence[str]) -> None:
        """Fit as many combinations of `auto_matrices` and rates across sites as have a chance."""
        scores = {matrix: self._fit(matrix + "+G4", unless_beaten=True) for matrix in matrices}
        leader, matrices = min(scores, key=scores.__getitem__), _close(scores, _CLOSE_MATRIX)
        scores = {}
        for invariant in ("",) if leader == "Mkv" else ("", "+I"):
            scores |= {invariant + gamma: self._fit(leader + invariant + gamma) for gamma in ("+G4", "")}
            last = scores[invariant]
            for count in range(2, _MAX_FREE_RATES + 1):
                score = scores[f"{invariant}+R{count}"] = self._fit(f"{leader}{invariant}+R{count}")
                # Another category must gain more than its two parameters cost, and gains less than the last.
                if score > last - 2 * self.penalties[self.criterion]:
                    break
                last = score
        for suffix in _close(scores, _CLOSE_VARIATION):
            for matrix in matrices:
                self._fit(matrix + suffix, unless_beaten=True)

    def _fit(self, name: str, unless_beaten: bool = False) -> float:
        """The model's score. With ``unless_beaten``, a bound on it if a richer model shows that it cannot win."""
        substitution = parse_substitution(name, self.alignment)
        if substitution.name in self.trials:
            return self.score(self.trials[substitution.name])
        plain = self.alignment.alphabet != "standard" and not (self.parameters or substitution.variable_only)
        model = (
            PlainModel(self.data, substitution)
            if plain
            else tree_model(self.alignment, name, self.parameters, keep_blank_taxa=self.proportional)
        )
        count = model.n_parameters - (len(self.tree.parents) - 1) * self.proportional
        for trial in self.trials.values() if unless_beaten else ():
            bound = self.score(trial._replace(n_parameters=count)) - 2 * _FIT_ERROR
            if bound > self.score(self.best) + _CLOSE_MATRIX and _contains(trial.substitution, substitution):
                return bound

        alike = [t for t in self.trials.values() if _same_variation(t.substitution, substitution)]
        start = self.tree._replace(values=model.values.copy())
        if nearest := min(alike or self.trials.values(), key=self.score, default=None):
            start = start._replace(log_likelihood=nearest.log_likelihood, lengths=nearest.lengths)
            for parameter, value in _carried_over(nearest, substitution, bool(alike)).items():
                for variable, where in model.free.items():
                    if variable.rpartition("::")[2] == parameter:
                        start.values[where] = value
        fit = fit_on_topology(model, start, proportional=self.proportional)
        if not alike:
            fit = try_both_modes(model, fit, proportional=self.proportional)
        estimates = {key.rpartition("::")[2]: value.ravel() for key, value in model.named(fit.values).items()}
        trial = self.trials[substitution.name] = Trial(
            substitution, fit.log_likelihood, count, fit.lengths, estimates
        )
        return self.score(trial)


def _close(scores: Mapping[str, float], margin: float) -> list[str]:
    return [name for name, score in scores.items() if score <= min(scores.values()) + margin]


def _same_variation(one: Substitution, other: Substitution) -> bool:
    """Whether two models have the same kind of rates across sites."""
    return all(
        getattr(one, name) == getattr(other, name) for name in ("categories", "free_rates", "invariant")
    )


def _contains(richer: Substitution, plainer: Substitution) -> bool:
    """Whether one of the usual DNA models is a special case of another."""
    if richer.base not in DNA_MODELS or not _same_variation(richer, plainer):
        return False
    ties = combinations(zip(DNA_MODELS[richer.base], DNA_MODELS[plainer.base], strict=True), 2)
    keeps_ties = all(a[1] == b[1] for a, b in ties if a[0] == b[0])
    return keeps_ties and ("frequencies" in richer.parameters or "frequencies" not in plainer.parameters)


def _carried_over(trial: Trial, substitution: Substitution, same_variation: bool) -> Point:
    """Starting values for ``substitution`` from the estimates of another model."""
    old = trial.substitution
    values = {
        name: value for name, value in trial.estimates.items() if same_variation or name == "frequencies"
    }
    values.pop(old.exchange or "", None)
    if old.exchange in trial.estimates and substitution.exchange:
        pairs, groups = np.append(trial.estimates[old.exchange], 1.0)[old.groups(4)], substitution.groups(4)
        means = np.array([pairs[groups == group].mean() for group in range(groups.max() + 1)])
        unit = pairs[groups < 0].mean() if substitution.exchange == "kappa" else means.sum()
        values[substitution.exchange] = means / unit
    return values
