"""What the argument ``substitution`` of `search_tree` asks for: a model, or a choice, for each partition."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.phylo.alphabet_blocks import partition_data
from likebayes_pm.phylo.search.fixed_topology import Candidate
from likebayes_pm.phylo.search.model_choice import AUTO, ModelChoice, auto_matrices
from likebayes_pm.phylo.substitution.names import parse_substitution
from likebayes_pm.phylo.topology.tree_model import TreeModel

_WHOLE = ""  # the name of an alignment without partitions


class ModelRequests:
    """``substitution`` holds the argument for `phylogeny`: until `choose`, with the richest of any rivals."""

    def __init__(self, data: Any, substitution: Any, partitions: Any, parameters: Mapping[str, Any]) -> None:
        self.parameters, self.partitioned = (
            parameters,
            partitions is not None or not isinstance(data, Alignment),
        )
        self.pieces = partition_data(data, partitions) if self.partitioned else {_WHOLE: (data, None)}
        self.substitution = substitution
        self.rivals: dict[str, str | Sequence[str]] = {}
        self.choices: dict[str, ModelChoice] = {}
        by_partition = self.partitioned and isinstance(substitution, Mapping)
        for name, (alignment, in_file) in self.pieces.items():
            wanted = (
                substitution.get(name, substitution.get(alignment.alphabet)) if by_partition else substitution
            )
            if isinstance(wanted, list | tuple) or (_is_auto(wanted) and (by_partition or not in_file)):
                self.rivals[name] = AUTO if _is_auto(wanted) else wanted
        if self.partitioned and (by_partition or _is_auto(substitution) or self.rivals):
            given = substitution if by_partition else {}
            # An unknown key stays, for `phylogeny` to refuse.
            alphabets = {alignment.alphabet for alignment, _ in self.pieces.values()}
            alphabets = {name for name in alphabets if _is_choice(given.get(name))}
            self.substitution = {key: value for key, value in given.items() if key not in alphabets}
        if self.partitioned and self.rivals and (given := parameters.keys() - {"name", "branch_length"}):
            raise InputError(
                f"{listing(f'{key}=' for key in sorted(given))} cannot go with a choice of model by partition. "
                "Choose first, and then pass the models as substitution=dict(fit.partitions['model'])."
            )
        for name, rivals in self.rivals.items():
            self._take(name, _richest(rivals, self.pieces[name][0]))

    def _take(self, name: str, model: str) -> None:
        self.substitution = self.substitution | {name: model} if self.partitioned else model

    def choose(self, tree: Candidate, criterion: str) -> None:
        """Fit the rivals on ``tree``, and take the best for each partition."""
        parameters = {} if self.partitioned else self.parameters
        for name, rivals in self.rivals.items():
            choice = ModelChoice(self.pieces[name][0], tree, criterion, parameters, self.partitioned)
            choice.try_models(rivals)
            self.choices[name] = choice
            self._take(name, choice.best.substitution.name)

    def starting_values(self, model: TreeModel, first: TreeModel, tree: Candidate) -> NDArray:
        """Values for the chosen ``model``: the choice's estimates, and the partitions' rates on the first tree."""
        values = model.values.copy()
        for variable, estimates in model.named(values).items():  # these are views
            parameter, dims = variable.rpartition("::")[2], model.model.named_vars_to_dims.get(variable, [""])
            if parameter == "partition_share":
                estimates[...] = first.named(tree.values)[variable]
            elif not self.partitioned:
                estimates[...] = self.choices[_WHOLE].best.estimates[parameter].reshape(estimates.shape)
            elif dims[0].endswith("partition"):
                for row, name in enumerate(model.model.coords[dims[0]]):
                    if name in self.choices:
                        estimates[row] = (
                            self.choices[name].best.estimates[parameter].reshape(estimates.shape[1:])
                        )
        return values

    def choice_table(self) -> pd.DataFrame | None:
        tables = {name: choice.table() for name, choice in self.choices.items()}
        if self.partitioned and tables:
            return pd.concat(tables, names=["partition", "model"])
        return tables.get(_WHOLE)


def partition_table(model: TreeModel, values: NDArray, names: Mapping[str, str]) -> pd.DataFrame:
    """The model, number of sites and relative rate of each partition."""
    table = pd.DataFrame({"model": names, "sites": 0, "rate": np.nan}).rename_axis("partition")
    for part, process in zip(model.parts, model.processes(values), strict=True):
        table.loc[part.name, "sites"] += len(part.sites)
        table.loc[part.name, "rate"] = process.rates @ process.weights
    return table


def _is_auto(wanted: Any) -> bool:
    return isinstance(wanted, str) and wanted.strip().lower() == AUTO


def _is_choice(wanted: Any) -> bool:
    return isinstance(wanted, list | tuple) or _is_auto(wanted)


def _richest(rivals: str | Sequence[str], alignment: Alignment) -> str:
    if rivals == AUTO:
        return auto_matrices(alignment)[0] + "+G4"
    if not rivals:
        raise InputError("substitution is an empty list. Name at least one model, or give 'auto'.")
    models = [parse_substitution(name, alignment) for name in rivals]
    if len({model.variable_only for model in models}) > 1:
        raise InputError(
            f"Only some of {listing(rivals)} have +ASC, so their likelihoods are of different data and cannot "
            "be ranked. Give +ASC to all if constant sites were left out, and otherwise to none."
        )
    return max(models, key=lambda model: (model.categories > 1, len(model.parameters))).name
