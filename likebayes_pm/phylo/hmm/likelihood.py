"""What the inference routes need to know about a phylo-HMM."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.likelihoods import find_likelihood
from likebayes_pm.core.protocols import Figures, HiddenStates, NewData, Point
from likebayes_pm.markov.chain import Chain
from likebayes_pm.markov.forward.hidden_chain import HiddenChain, mean_chain
from likebayes_pm.markov.forward.ops import as_leave_one_out
from likebayes_pm.phylo.hmm.distribution import Forest, emissions
from likebayes_pm.phylo.likelihood import AlignmentLikelihood
from likebayes_pm.phylo.starts import parsimony_lengths

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DRAWS = 100


class HiddenTrees(AlignmentLikelihood, HiddenStates, Figures):
    independent = False

    @cached_property
    def forest(self) -> Forest:
        return Forest.of(self.inputs)

    @property
    def meanings(self) -> NDArray:
        return self.forest.meanings

    @property
    def states(self) -> list[Any]:
        return self.labels("state") or list(range(len(self.forest.parents)))

    def reference(self) -> tuple[str, NDArray]:
        """The name of the reference, and each site's position on it or -1."""
        stored = self.model.named_vars.get(self.named("position"))
        if stored is not None and len(positions := current_values([stored])[0]) == len(self.value):
            return self.model.coords[self.named("chrom")][0], positions
        return "alignment", np.arange(len(self.value))

    def hidden_states(self) -> int:
        return len(self.forest.parents)

    def state_dims(self) -> tuple[str, ...]:
        # States that differ in their rates or branches keep their labels, whatever the priors are.
        fixed = (
            self.named("relative_rate") in self.model.named_vars or np.ptp(self.forest.branches, axis=0).any()
        )
        return () if fixed else (self.named("state"), self.named("next_state"))

    def pointwise(self) -> Variable:
        return as_leave_one_out(self.rv.owner.op.log_density(self.observed, *self.inputs))

    def new_data(self, data: Any, **more: Any) -> NewData:
        other = self.read(data)
        new = super().new_data(other, **more)
        if self.named("position") not in self.model.named_vars:
            return new
        other = other.placed(self.alignment.taxa[0]) if other.positions is None else other
        values = {**new.values, self.named("position"): np.asarray(other.positions)}
        return NewData(values, {**new.coords, self.named("chrom"): [other.chrom]})

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        states, lengths = self.hidden_states(), np.full(self.forest.branches.max() + 1, np.inf)
        if any(rv.name == self.named("branch_length") for rv in self.model.free_RVs):
            trees = np.hstack([self.forest.parents, self.forest.branches])
            for state in np.unique(trees, axis=0, return_index=True)[1]:
                joins = self.forest.joins(state)
                joins[-1, 2] = -1
                found, own = parsimony_lengths(self.value, self.meanings, joins), joins[joins[:, 2] >= 0, 2]
                lengths[own] = np.minimum(lengths[own], found[own])
        points = []
        for stay in np.resize([0.99, 0.9], count or 2 if self.state_dims() else 1):
            transition = stay * np.eye(states) + (1 - stay) / states
            rates = np.arange(1, states) / (states + 1)
            point = self.start({"branch_length": lengths, "transition": transition, "relative_rate": rates})
            if self.state_dims():  # equal states are a saddle
                for name in point.keys() - {self.named("transition")}:
                    moved = point[name] * rng.uniform(0.7, 1, point[name].shape)
                    simplex = name.endswith(("frequencies", "exchange_rates"))
                    point[name] = moved / moved.sum(axis=-1, keepdims=True) if simplex else moved
            points.append(point)
        return points

    def chains(self, result: Any, draws: int) -> list[HiddenChain]:
        """The chain and its emissions at each of at most ``draws`` draws."""
        table, rows = emissions(self.observed, self.inputs[:5], self.forest)
        arrays = self.at(result, [*self.inputs[5:7], table], whole_number(draws, "draws"))
        [rows] = current_values([rows])
        moves = np.where(np.arange(len(rows)) == 0, -1, 0).astype(np.int32)
        count = max(map(len, arrays))
        each = ([array[draw % len(array)] for array in arrays] for draw in range(count))
        return [HiddenChain(initial, transition, logs, rows, moves) for initial, transition, logs in each]

    def state_probabilities(self, result: Any, draws: int = DRAWS) -> xr.DataArray:  # type: ignore[override]
        """P(state | the whole alignment) at each site, averaged over ``draws`` draws of a posterior."""
        chains = self.chains(result, draws)
        table = sum(chain.smoothed() for chain in chains) / len(chains)
        return xr.DataArray(
            table, {"site": self.site_labels(), "state": self.states}, name="state_probability"
        )

    def viterbi(self, result: Any, draws: int = DRAWS) -> xr.DataArray:  # type: ignore[override]
        """The most probable path; under a posterior, the one with the greatest expected log probability."""
        path, log_joint = mean_chain(self.chains(result, draws)).viterbi()
        labels, attrs = np.array(self.states)[path], {"log_joint": log_joint}
        return xr.DataArray(labels, {"site": self.site_labels()}, name="viterbi_path", attrs=attrs)

    def chain(self, result: Any) -> Chain:
        initial, transition = self.at(result, self.inputs[5:7])
        return Chain.from_draws(initial, transition, self.states, result)

    def figures(self, result: Any) -> dict[str, "Figure"]:
        from likebayes_pm.phylo.plots import plot_state_track

        return {"Hidden states along the reference": plot_state_track(self.model, result, name=self.rv.name)}


def hidden_trees(model: pm.Model, name: str | None = None) -> HiddenTrees:
    return find_likelihood(model, HiddenTrees, name, "alignment from phylo_hmm")
