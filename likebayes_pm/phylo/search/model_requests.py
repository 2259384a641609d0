"""What the argument ``substitution`` of `search_tree` asks for: a model, or a choice, for each partition."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.io.sequences.mixed_alignment import blocks_of
from likebayes_pm.phylo.alphabet_blocks import AlphabetBlocks
from likebayes_pm.phylo.partitions import Partitions
from likebayes_pm.phylo.search.fixed_topology import Candidate
from likebayes_pm.phylo.search.model_choice import ModelChoice, auto_matrices
from likebayes_pm.phylo.search.strategy import Search
from likebayes_pm.phylo.substitution.names import Substitution, parse_substitution
from likebayes_pm.phylo.topology.tree_model import TreeModel

_AUTO = "auto"
_WHOLE = ""  # the name of an alignment without partitions


class ModelRequests:
    """``substitution`` holds the argument for `phylogeny`: until `choose`, with the richest of any rivals."""

    def __init__(
        self, data: Any, substitution: Any, partitions: Partitions | None, parameters: Mapping[str, Any]
    ) -> None:
        self.data, self.partitions, self.parameters = data, partitions, parameters
        self.partitioned = partitions is not None or not isinstance(data, Alignment)
        self.substitution, self.alignments = substitution, {_WHOLE: data}
        self.choices: dict[str, ModelChoice] = {}
        wanted = self._by_partition(substitution) if self.partitioned else {_WHOLE: substitution}
        self.rivals = {
            name: _AUTO if _is_auto(asked) else asked for name, asked in wanted.items() if _is_choice(asked)
        }
        if self.partitioned and self.rivals and (given := parameters.keys() - {"name", "branch_length"}):
            raise InputError(
                f"{listing(f'{key}=' for key in sorted(given))} cannot go with a choice of model by partition. "
                "Choose first, and then pass the models as substitution=fit.substitution."
            )
        for name, rivals in self.rivals.items():
            if rivals == _AUTO:
                self._take(name, self._auto_matrices(name)[0] + "+G4")
            else:
                self._take(name, _richest(rivals, self.alignments[name]))

    def _auto_matrices(self, name: str) -> list[str]:
        """They depend on all the sites of the partition's alphabet, of which either all take Mkv or none."""
        data = self.data if self.partitions is None else self.partitions.alignment
        [block] = [block for block in blocks_of(data) if block.alphabet == self.alignments[name].alphabet]
        return auto_matrices(block)

    def _by_partition(self, substitution: Any) -> dict[str, Any]:
        """Divide the data, take the choices out of ``self.substitution``, and return what each partition wants."""
        self.alignments = {
            name: own.alignment.select(sites=own.sites == number)
            for own, _ in self._divided(None)
            for number, name in enumerate(own.names)
        }
        if _is_choice(substitution):
            kept = self.partitions.models if self.partitions and _is_auto(substitution) else {}
            substitution = {name: substitution for name in self.alignments if not kept.get(name)}
        if not isinstance(substitution, Mapping):
            return {}
        known = {*self.alignments, *getattr(self.data, "blocks", ())}  # `phylogeny` refuses any other key
        self.substitution = {
            key: asked for key, asked in substitution.items() if not (key in known and _is_choice(asked))
        }
        return {
            name: substitution.get(name, substitution.get(alignment.alphabet))
            for name, alignment in self.alignments.items()
        }

    def _divided(self, substitution: Any) -> list[tuple[Any, list[Substitution]]]:
        """The partitions of each alphabet, and their models. Without ``substitution`` the file's are not read."""
        partitions = self.partitions
        if partitions is not None and substitution is None:
            partitions = partitions._replace(models={})
        with warnings.catch_warnings(action="ignore"):  # `phylogeny` gives the same
            blocks = AlphabetBlocks(self.data, substitution, "branch_length", partitions, None)
        return [(sites.partitions, sites.models) for sites in blocks.sites.values()]

    def _take(self, name: str, model: str) -> None:
        self.substitution = self.substitution | {name: model} if self.partitioned else model

    def choose(self, tree: Candidate, criterion: str) -> None:
        """Fit the rivals on ``tree``, and take the best for each partition."""
        parameters = {} if self.partitioned else self.parameters
        for name, rivals in self.rivals.items():
            choice = ModelChoice(self.alignments[name], tree, criterion, parameters, self.partitioned)
            if rivals == _AUTO:
                choice.try_usual_models(self._auto_matrices(name))
            else:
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

    def partition_table(self, search: Search) -> pd.DataFrame | None:
        """The model, number of sites and relative rate of each partition."""
        if not self.partitioned:
            return None
        table = pd.DataFrame(
            {"model": search.model.substitution}, pd.Index(self.alignments, name="partition")
        )
        if "rate_matrix" not in self.parameters:
            for own, models in self._divided(self.substitution or {}):
                table.loc[own.names, "model"] = [model.name for model in models]
        table["sites"] = [alignment.n_sites for alignment in self.alignments.values()]
        parts = zip(search.model.parts, search.processes, strict=True)
        table["rate"] = {part.name: process.rates @ process.weights for part, process in parts}
        return table


def _is_auto(wanted: Any) -> bool:
    return isinstance(wanted, str) and wanted.strip().lower() == _AUTO


def _is_choice(wanted: Any) -> bool:
    return isinstance(wanted, list | tuple) or _is_auto(wanted)


def _richest(rivals: Sequence[str], alignment: Alignment) -> str:
    if not rivals:
        raise InputError("substitution is an empty list. Name at least one model, or give 'auto'.")
    models = [parse_substitution(name, alignment) for name in rivals]
    if len({model.variable_only for model in models}) > 1:
        raise InputError(
            f"Only some of {listing(rivals)} have +ASC, so their likelihoods are of different data and cannot "
            "be ranked. Give +ASC to all if constant sites were left out, and otherwise to none."
        )
    return max(models, key=lambda model: (model.categories > 1, len(model.parameters))).name
