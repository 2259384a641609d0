"""A named model of DNA or protein on one topology, without a PyMC graph.

The choice of a model fits dozens to each partition, and building a graph takes longer than such a fit. This
calls the kernels that the graph's Ops call.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.protocols import Point
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.phylo.pruning.entry_points import entry_points
from likebayes_pm.phylo.pruning.ops import schedule_for
from likebayes_pm.phylo.pruning.traversal import joins_of
from likebayes_pm.phylo.starts import usual_values
from likebayes_pm.phylo.substitution.free_rates import free_categories, reverse_free_categories
from likebayes_pm.phylo.substitution.gamma import categories, reverse_categories
from likebayes_pm.phylo.substitution.names import Substitution
from likebayes_pm.phylo.substitution.proteins import PROTEIN_MODELS, protein_model
from likebayes_pm.phylo.substitution.reversible import reverse_matrices, reversible_matrices
from likebayes_pm.phylo.topology.parts import parts_of
from likebayes_pm.phylo.topology.tree_model import Gradient

_SIMPLEXES = ("exchange_rates", "frequencies", "category_weights", "category_steps")


class PlainData:
    """What all the models of one alignment on one topology share."""

    def __init__(self, alignment: Alignment, parents: NDArray) -> None:
        self.alignment, self.parents = alignment, parents
        self.parts, self.usual = parts_of(alignment, 1), usual_values(alignment)

    @cached_property
    def schedule(self) -> NDArray:
        alignment, joins = self.alignment, joins_of(self.parents, reroot=True)[0]
        return schedule_for(
            alignment.codes.T, np.zeros(alignment.n_sites, np.int32), alignment.meanings, joins
        )


class PlainModel:
    """It has the members of a `TreeModel` that a fit on the data's topology needs."""

    def __init__(self, data: PlainData, substitution: Substitution) -> None:
        self.data, self.substitution, self.parts = data, substitution, data.parts
        states, protein = len(data.alignment.states), substitution.base in PROTEIN_MODELS
        self.groups, equal = substitution.groups(states), np.full(states, 1 / states)
        exchange, frequencies = protein_model(substitution.base) if protein else (np.ones(1), equal)
        self.n_parameters = len(data.parents)
        sizes = dict.fromkeys(substitution.parameters, 1)
        if substitution.frequencies == "counted":
            frequencies = data.alignment.frequencies()
            self.n_parameters += (states - 1) * bool(np.ptp(frequencies))
        elif substitution.frequencies == "equal":
            frequencies = equal
        if substitution.frequencies == "free" or not (protein or substitution.frequencies):
            sizes |= {"frequencies": states} if "frequencies" in sizes else {}
        else:
            del sizes["frequencies"]
        if substitution.exchange:
            sizes[substitution.exchange] = len(substitution.exchange_labels)
        if substitution.free_rates:
            sizes["category_weights"] = sizes["category_steps"] = substitution.categories
        self.fixed = {
            "": exchange,
            "frequencies": frequencies,
            "gamma_shape": np.ones(1),
            "p_invariant": np.empty(0),
        }

        ends = np.cumsum(list(sizes.values()), dtype=int).tolist()
        self.free = {
            name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)
        }
        self.simplexes = [where for name, where in self.free.items() if name in _SIMPLEXES]
        self.values, self.lower, self.upper = np.zeros((3, sum(sizes.values())))
        for name, where in self.free.items():
            usual = data.usual[name]
            self.values[where] = usual(sizes[name]) if callable(usual) else usual
            self.upper[where] = 1.0 if name == "p_invariant" else np.inf
        self.n_parameters += len(self.values) - len(self.simplexes)

    def named(self, values: NDArray) -> Point:
        return {name: values[where] for name, where in self.free.items()}

    def on_topology(self, parents: NDArray) -> Gradient:
        """``parents`` must be the data's."""
        prune = entry_points(len(self.data.alignment.states) <= 4).total_and_gradient
        exchange, free_rates = self.substitution.exchange or "", self.substitution.free_rates
        forward, reverse = (
            (free_categories, reverse_free_categories) if free_rates else (categories, reverse_categories)
        )
        variation = ("category_weights", "category_steps") if free_rates else ("gamma_shape",)

        def evaluate(lengths: NDArray, values: NDArray) -> tuple[float, NDArray, NDArray]:
            at = self.fixed | self.named(values)
            roots = at["frequencies"][None]
            for_matrix = (at[exchange][None], self.groups, roots)
            for_categories: tuple = (at["gamma_shape"], at["p_invariant"], self.substitution.categories)
            if free_rates:
                for_categories = (at["category_weights"][None], at["category_steps"][None], at["p_invariant"])
            process = (reversible_matrices(*for_matrix), roots, lengths[None], *forward(*for_categories))
            log_lik, d_matrix, d_roots, d_lengths, *d_categories = prune(self.data.schedule, *process)
            d_exchange, d_frequencies = reverse_matrices(*for_matrix, d_matrix)
            gradients = dict(
                zip((*variation, "p_invariant"), reverse(*for_categories, *d_categories), strict=True)
            )
            gradients |= {exchange: d_exchange, "frequencies": d_frequencies + d_roots}
            d_values = np.empty(len(values))
            for name, where in self.free.items():
                d_values[where] = gradients[name]
            return log_lik, d_lengths[0], d_values

        return evaluate
