"""Starting values and figures for a phylo-HMM."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.protocols import Figures, Point
from likebayes_pm.phylo.hmm.distribution import HiddenTrees
from likebayes_pm.phylo.starts import parsimony_lengths

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CHANCES_OF_STAYING = (0.99, 0.9)


class HiddenTreesRoutes(HiddenTrees, Figures):
    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        states, symmetric = self.hidden_states(), bool(self.state_dims())
        values = {"branch_length": self._lengths(), "relative_rate": np.arange(1, states) / (states + 1)}
        points = []
        for stay in np.resize(_CHANCES_OF_STAYING, (count or 2) if symmetric else 1):
            point = self.start(values | {"transition": stay * np.eye(states) + (1 - stay) / states})
            if symmetric:  # equal states are a saddle point
                for name in sorted(point.keys() - {self.named("transition")}):
                    moved = point[name] * rng.uniform(0.7, 1, point[name].shape)
                    simplex = name.endswith(("frequencies", "exchange_rates"))
                    point[name] = moved / moved.sum(axis=-1, keepdims=True) if simplex else moved
            points.append(point)
        return points

    def _lengths(self) -> NDArray:
        """For each free branch length, the shortest that parsimony gives it in any of the trees."""
        trees = self.trees
        lengths = np.full(trees.branches.max() + 1, np.inf)
        if any(rv.name == self.named("branch_length") for rv in self.model.free_RVs):
            for state in np.unique(np.hstack([trees.parents, trees.branches]), axis=0, return_index=True)[1]:
                joins = trees.joins(state)
                joins[-1, 2] = -1
                found, own = parsimony_lengths(self.value, self.meanings, joins), joins[joins[:, 2] >= 0, 2]
                lengths[own] = np.minimum(lengths[own], found[own])
        return lengths

    def figures(self, result: Any) -> dict[str, "Figure"]:
        from likebayes_pm.phylo.hmm.plots import plot_state_track  # Matplotlib is slow to import

        return {"Hidden states along the reference": plot_state_track(self.model, result, name=self.rv.name)}
