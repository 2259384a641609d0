"""A model with an unknown tree, read off its graph into the arrays that the search and the sampler take."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.factory.supports import prior_bounds
from likebayes_pm.core.graphs import current_values, random_parents
from likebayes_pm.core.protocols import Point
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.phylo.starts import parsimony_lengths, usual_values
from likebayes_pm.phylo.substitution.gamma import categories
from likebayes_pm.phylo.substitution.names import Substitution, parse_substitution
from likebayes_pm.phylo.substitution.proteins import PROTEIN_MODELS, protein_model
from likebayes_pm.phylo.substitution.rate_groupings import LEADERS
from likebayes_pm.phylo.substitution.reversible import reversible_matrices
from likebayes_pm.phylo.substitution.state_sets import Blocks, state_sets
from likebayes_pm.phylo.topology.distribution import UnknownTree
from likebayes_pm.phylo.topology.encoding import joins_and_validity
from likebayes_pm.phylo.topology.half_edges import (
    GAMMA_ON,
    GAMMA_SHAPE,
    N_STATES,
    P_INVARIANT,
    set_parameters,
)
from likebayes_pm.phylo.topology.parts import Part, Patterns, parts_of
from likebayes_pm.phylo.topology.workspace import TreeWorkspace

SIMPLEXES = ("exchange_rates", "group_rates", "frequencies")
JUMPS = ("rate_grouping", "gamma_rates")
MIXED_GROUPS = [0, 1, 2, 3, 4, 5, GAMMA_ON]
"""The entries of ``groups`` that a mixed model's chain changes."""


class _OnePart(TreeWorkspace):
    def __init__(self, parts: list[Part]) -> None:
        super().__init__(parts)
        self.tree, self.spare_matrices = self.parts[0], self.spare_matrices[0]  # type: ignore[assignment]

    def log_likelihood(self, parents: Any, lengths: Any, values: Any, groups: Any) -> float:  # type: ignore[override]
        self.set_tree(parents, lengths)
        set_parameters(self.tree, values, groups)
        return super().log_likelihood()

    def set_counts(self, counts: Any) -> None:
        super().set_counts(counts if isinstance(counts, list) else [counts])


@dataclass(frozen=True, kw_only=True)
class PackedModel:
    alignment: Alignment
    coded: Alignment
    """The alignment in the states of the kernels' one matrix; see `Blocks`."""
    patterns: Patterns
    substitution: Substitution
    values: NDArray
    """The exchange rates, frequencies, gamma shape and share of invariant sites: fixed or starting values."""
    groups: NDArray
    """The exchange rate that each pair of states takes; then `N_STATES`, `N_GAMMA_CATEGORIES` and `GAMMA_ON`."""
    free: dict[str, slice]
    """Where each free parameter is in ``values``."""
    variables: dict[str, Variable]
    """The model's free variables, by their names without a prefix."""
    fixed: dict[str, NDArray]
    bounds: dict[str, tuple[float, float]]
    counted: int
    """The number of parameters that were counted from the data."""

    @property
    def mixed(self) -> bool:
        return "rate_grouping" in self.variables

    @property
    def prefix(self) -> str:
        return self.variables["topology"].name.rpartition("::")[0]

    @property
    def n_parameters(self) -> int:
        entries = sum(where.stop - where.start for where in self.free.values())
        constraints = sum(name in SIMPLEXES for name in self.free)
        return entries - constraints + self.counted + 2 * len(self.alignment.taxa) - 3

    @property
    def n_units(self) -> int:
        """The number of sites that have any data."""
        return int((~self.alignment.meanings.all(axis=1))[self.alignment.codes].any(axis=0).sum())

    def workspace(self) -> TreeWorkspace:
        return _OnePart(parts_of(self.coded, self.substitution.categories + self.substitution.invariant))

    def parsimony_lengths(self, parents: NDArray) -> NDArray:
        return parsimony_lengths(
            self.alignment.codes.T, self.alignment.meanings, joins_and_validity(parents)[0]
        )

    def with_groups(self, mixed_groups: NDArray) -> "PackedModel":
        """A mixed model held at one substitution model."""
        groups = self.groups.copy()
        groups[MIXED_GROUPS] = mixed_groups
        return replace(self, groups=groups)

    def kernel_arguments(self, values: NDArray) -> tuple[tuple, tuple]:
        """The arguments of `reversible_matrices`, and those of `categories`."""
        ends = [GAMMA_SHAPE - self.groups[N_STATES], GAMMA_SHAPE, P_INVARIANT]
        exchange, frequencies, shape, invariant = np.split(values.copy(), ends)
        invariant = invariant if self.substitution.invariant else np.empty(0)
        matrix_arguments = exchange[None], self.groups[:N_STATES], frequencies[None]
        return matrix_arguments, (shape, invariant, self.substitution.categories)

    def process(self, values: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """The rate matrix, frequencies, rates and weights, each with a first axis of length 1."""
        (exchange, pairs, frequencies), variation = self.kernel_arguments(values)
        matrices = reversible_matrices(exchange, pairs, frequencies) * frequencies.sum()  # 1 for each block
        return matrices, frequencies, *categories(*variation)

    def named(self, values: NDArray) -> Point:
        """The free parameters in rows of ``values``, by their names without a prefix."""
        return {
            name: values[..., where] if self.variables[name].ndim else values[..., where.start]
            for name, where in self.free.items()
        }


def pack_model(found: UnknownTree) -> PackedModel | None:
    """None unless each parameter is fixed or a free variable of its own, and the model holds nothing else."""
    model, alignment, labels = found.model, found.alignment, found.labels("substitution")
    if model.potentials or len(model.observed_RVs) > 1 or not labels:
        return None
    substitution, states = parse_substitution(str(labels[0]), alignment), len(alignment.states)
    named: dict[str, Any] = {
        name: model.named_vars.get(found.named(name))
        for name in ("topology", "branch_length", "group_rates", *JUMPS, *substitution.parameters)
    }
    variables = {name: rv for name, rv in named.items() if rv is not None and rv in model.free_RVs}
    mixed = all(name in variables for name in ("group_rates", *JUMPS))
    if (
        len(variables) != len(model.free_RVs)
        or any(random_parents(model, rv.owner.inputs) for rv in variables.values())
        or found.topology is not variables.get("topology", False)
        or found.free(found.parameters.lengths) is not variables.get("branch_length", False)
        or (not mixed and named["group_rates"] is not None)
    ):
        return None

    # What each piece of the values is in a model without such a parameter.
    exchange = protein_model(substitution.base)[0] if substitution.base in PROTEIN_MODELS else np.ones(1)
    coded, pairs, frequencies = alignment, substitution.groups(states), np.full(states, 1 / states)
    if alignment.own_states:
        blocks = Blocks.of(alignment)
        exchange, pairs = np.unique(blocks.exchange_rates, return_inverse=True)
        coded, frequencies = blocks.alignment, blocks.frequencies
    pieces = {
        "group_rates" if mixed else substitution.exchange or "": exchange,
        "frequencies": frequencies,
        "gamma_shape": np.ones(1),
        "p_invariant": np.zeros(1),
    }
    usual = usual_values(alignment)
    usual["group_rates"] = usual["exchange_rates"]
    usual["kappa"] = np.full(2 if substitution.base == "TN93" else 1, usual["kappa"])
    free, fixed, bounds, start = {}, {}, {}, 0
    for name in pieces:
        if name in variables:
            low, high = bounds[name] = prior_bounds(variables[name]) or (0.0, np.inf)
            wanted, inside = np.ravel(usual[name]), low + (min(high, 2 * low + 1) - low) / 2
            pieces[name] = np.where((low < wanted) & (wanted < high), wanted, inside)
            free[name] = slice(start, start + len(wanted))
        elif name in substitution.parameters:
            if named[name] is None or (value := found.constant(named[name])) is None:
                return None
            fixed[name], pieces[name] = value, value.ravel()
        start += len(pieces[name])
    packed = PackedModel(
        alignment=alignment,
        coded=coded,
        patterns=parts_of(coded, 1)[0].patterns,
        substitution=substitution,
        values=np.concatenate(list(pieces.values())).astype(float),
        groups=np.array([*pairs, len(frequencies), substitution.categories, substitution.categories > 1]),
        free=free,
        variables=variables,
        fixed=fixed,
        bounds=bounds,
        counted=found.counted_parameters(),
    )
    return packed if _agrees(found, packed) else None


def _agrees(found: UnknownTree, packed: PackedModel) -> bool:
    """Whether the graph turns the variables into the process as the factory's does."""
    gtr_with_gamma = {"rate_grouping": np.array(len(LEADERS) - 1), "gamma_rates": np.array(1)}
    values, p = packed.named(packed.values) | gtr_with_gamma, found.parameters
    point = {rv.name: values[name] for name, rv in packed.variables.items() if name in values}
    theirs = found.at(point, [p.matrices, p.roots, p.rates, p.weights])
    ours, sets = list(packed.process(packed.values)), np.zeros(packed.alignment.n_sites)
    if packed.alignment.own_states:
        frequencies, sets = state_sets(packed.alignment)
        pairs = packed.substitution.groups(len(packed.alignment.states))
        ours[:2] = reversible_matrices(np.ones((1, 1)), pairs, frequencies), frequencies
    return np.array_equal(current_values([p.parts])[0], sets) and all(
        a.size == b.size and np.allclose(a.ravel(), b.ravel(), rtol=1e-9, atol=1e-12)
        for a, b in zip(ours, theirs, strict=True)
    )


def refuse_impossible_data(log_likelihood: float) -> None:
    if not np.isfinite(log_likelihood):
        raise ModelError(
            "The alignment has probability zero on every tree. A state that occurs has frequency 0, or the "
            "fixed rates forbid a change that occurs. Free those parameters."
        )
