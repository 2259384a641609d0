"""A model with an unknown tree, read off its graph into the arrays that the tree kernels take."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.factory.supports import prior_bounds
from likebayes_pm.core.graphs import current_values, random_parents
from likebayes_pm.core.protocols import Point
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.phylo.likelihood import AlignmentLikelihood
from likebayes_pm.phylo.substitution.gamma import categories
from likebayes_pm.phylo.substitution.names import Substitution, parse_substitution
from likebayes_pm.phylo.substitution.proteins import PROTEIN_MODELS, protein_model
from likebayes_pm.phylo.substitution.reversible import reversible_matrices
from likebayes_pm.phylo.substitution.state_sets import Blocks, state_sets
from likebayes_pm.phylo.topology.workspace import Bench, Patterns

SIMPLEXES = ("exchange_rates", "group_rates", "frequencies")
JUMPS = ("rate_grouping", "gamma_rates")


@dataclass(frozen=True)
class Settings:
    """``values`` and ``groups`` are those of ``set_process``; ``free`` names the stretches that vary."""

    alignment: Alignment
    coded: Alignment
    """The alignment in the states of the kernels' one matrix; see `likebayes_pm.phylo.substitution.state_sets.Blocks`."""
    patterns: Patterns
    substitution: Substitution
    values: NDArray
    groups: NDArray
    free: dict[str, slice]
    variables: dict[str, Variable]
    """The model's free variables, by their names without a prefix."""
    fixed: dict[str, NDArray]
    bounds: dict[str, tuple[float, float]]
    counted: int
    """The number of parameters that were counted from the data."""

    @property
    def mixed(self) -> bool:
        return "rate_grouping" in self.variables

    def bench(self) -> Bench:
        return Bench(self.patterns, self.substitution.categories + self.substitution.invariant)

    def parts(self, values: NDArray) -> tuple[tuple, tuple]:
        """The arguments of `reversible_matrices` and of `categories`."""
        cut, invariant = -2 - self.groups[-3], int(self.substitution.invariant)
        exchange = values[None, :cut].copy(), self.groups[:-3], values[None, cut:-2].copy()
        return exchange, (values[-2:-1].copy(), values[-1:][:invariant].copy(), self.substitution.categories)

    def process(self, values: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """The rate matrix, frequencies, rates and weights, each with a first axis of length 1."""
        exchange, variation = self.parts(values)
        return reversible_matrices(*exchange) * exchange[2].sum(), exchange[2], *categories(*variation)

    def named(self, values: NDArray) -> Point:
        """The free parameters in rows of ``values``, by their names without a prefix."""
        return {
            name: values[..., where] if self.variables[name].ndim else values[..., where.start]
            for name, where in self.free.items()
        }


def read_settings(found: AlignmentLikelihood) -> Settings | None:
    """None unless each parameter is fixed or a free variable of its own, and the model holds nothing else."""
    model, alignment, label = found.model, found.alignment, found.named("substitution")
    if model.potentials or len(model.observed_RVs) > 1 or label not in model.coords:
        return None
    substitution, states = parse_substitution(str(model.coords[label][0]), alignment), len(alignment.states)
    named: dict[str, Any] = {
        name: model.named_vars.get(found.named(name))
        for name in ("topology", "branch_length", "group_rates", *JUMPS, *substitution.parameters)
    }
    variables = {name: rv for name, rv in named.items() if rv is not None and rv in model.free_RVs}
    mixed = all(name in variables for name in ("group_rates", *JUMPS))
    if (
        len(variables) != len(model.free_RVs)
        or any(random_parents(model, rv.owner.inputs) for rv in variables.values())
        or found.free(found.inputs[5]) is not variables.get("topology", False)
        or found.free(found.inputs[2]) is not variables.get("branch_length", False)
        or (not mixed and named["group_rates"] is not None)
    ):
        return None
    usual = {
        "kappa": np.full(1 + (substitution.base == "TN93"), 3.0),
        "exchange_rates": np.array([1, 3, 1, 1, 3, 1]) / 10,
        "group_rates": np.array([1, 3, 1, 1, 3, 1]) / 10,
        "frequencies": 0.98 * alignment.frequencies() + 0.02 / states,
        "gamma_shape": np.array([0.6]),
        "p_invariant": np.array([0.2]),
    }
    published = protein_model(substitution.base)[0] if substitution.base in PROTEIN_MODELS else np.ones(1)
    coded, pairs, equal = alignment, substitution.groups(states), np.full(states, 1 / states)
    if alignment.own_states:
        blocks = Blocks.of(alignment)
        published, pairs = np.unique(blocks.exchange_rates, return_inverse=True)
        coded, equal = blocks.alignment, blocks.frequencies
    absent = (published, equal, np.ones(1), np.zeros(1))
    order = (
        "group_rates" if mixed else substitution.exchange or "",
        "frequencies",
        "gamma_shape",
        "p_invariant",
    )
    pieces: list[NDArray] = []
    free, fixed, bounds = {}, {}, {}
    for name, piece in zip(order, absent, strict=True):
        if name in variables:
            low, high = bounds[name] = prior_bounds(variables[name]) or (0.0, np.inf)
            inside = low + (min(high, 2 * low + 1) - low) / 2
            piece = np.where((low < usual[name]) & (usual[name] < high), usual[name], inside)
            free[name] = slice(start := sum(map(len, pieces)), start + len(piece))
        elif name in substitution.parameters:
            if named[name] is None or random_parents(model, [named[name]]):
                return None
            [fixed[name]] = current_values([named[name]])
            piece = fixed[name].ravel()
        pieces.append(piece)
    groups = np.array([*pairs, len(equal), substitution.categories, substitution.categories > 1])
    values, patterns = np.concatenate(pieces).astype(float), Patterns.of(coded)
    counted = found.counted_parameters()
    settings = Settings(
        alignment, coded, patterns, substitution, values, groups, free, variables, fixed, bounds, counted
    )
    return settings if _agrees(found, settings) else None


def _agrees(found: AlignmentLikelihood, settings: Settings) -> bool:
    """Whether the graph turns the variables into the process as the factory's does."""
    values = settings.named(settings.values) | {"rate_grouping": np.array(202), "gamma_rates": np.array(1)}
    point = {rv.name: values[name] for name, rv in settings.variables.items() if name in values}
    inputs = [found.inputs[i] for i in (0, 1, 3, 4)]
    theirs, ours = found.at(point, inputs), list(settings.process(settings.values))
    sets = np.zeros(settings.alignment.n_sites)
    if settings.alignment.own_states:
        frequencies, sets = state_sets(settings.alignment)
        pairs = settings.substitution.groups(len(settings.alignment.states))
        ours[:2] = reversible_matrices(np.ones((1, 1)), pairs, frequencies), frequencies
    return np.array_equal(current_values([found.inputs[6]])[0], sets) and all(
        a.size == b.size and np.allclose(a.ravel(), b.ravel(), rtol=1e-9, atol=1e-12)
        for a, b in zip(ours, theirs, strict=True)
    )
