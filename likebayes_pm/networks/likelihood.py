"""What the likelihoods of discrete and Gaussian networks share: data that is row by node, with cells unseen."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.draws import dims_of
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.protocols import Figures, NewData, Resampling
from likebayes_pm.networks.columns import node_table, row_labels
from likebayes_pm.networks.graphs import Parents, known_nodes
from likebayes_pm.networks.plots import plot_network

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_DRAWN_NODES = 100


def dependence(values: NDArray) -> dict[str, float]:
    """How strongly the columns correlate, which a graph with too few edges cannot reproduce."""
    seen = ~np.isnan(values)
    centred = np.where(seen, values - np.nansum(values, axis=0) / np.maximum(seen.sum(axis=0), 1), 0)
    centred /= np.linalg.norm(centred, axis=0) + 1e-300
    return {"sum of squared correlations": float((np.triu(centred.T @ centred, 1) ** 2).sum())}


class RowLikelihood(Resampling, Figures):
    unit = "row"
    blank: float
    """The value of an unseen cell."""

    def seen(self) -> NDArray:
        """Which cells hold data."""
        raise NotImplementedError

    def read(self, frame: pd.DataFrame) -> NDArray:
        """A table as a value of this distribution."""
        raise NotImplementedError

    @property
    def parents(self) -> Parents:
        raise NotImplementedError

    def network(self, result: Any) -> Any:
        """The network at a fit, or at the mean of a posterior."""
        raise NotImplementedError

    def answers(
        self, result: Any, evidence: Any, do: dict[str, Any], max_draws: int
    ) -> tuple[list[tuple], NDArray, NDArray]:
        """A query at each draw: its (node, state) cells, their values, and the log evidences.

        ``do`` sets nodes by intervention.
        """
        raise NotImplementedError

    def predictive(self, values: NDArray, weights: NDArray) -> NDArray:
        """The answers of the mixture of the draws' ``values``, with these weights."""
        return weights @ values

    @property
    def dims(self) -> tuple[str, ...]:
        return dims_of(self.model, self.rv.name, 2)

    @property
    def rows(self) -> list[Any]:
        return list(self.model.coords.get(self.dims[0]) or range(len(self.value)))

    @cached_property
    def nodes(self) -> list[str]:
        return [str(node) for node in self.model.coords.get(self.dims[1]) or range(self.value.shape[1])]

    @cached_property
    def hidden(self) -> list[str]:
        """The nodes that no row shows."""
        return [node for node, seen in zip(self.nodes, self.seen().any(axis=0), strict=True) if not seen]

    def transform(self, rv: Variable) -> str | None:
        """The name of a free variable's transform, which sets the space that maximum likelihood searches."""
        return getattr(self.model.rvs_to_transforms[rv], "name", None)

    def multiplicities(self) -> NDArray:
        return self.seen().any(axis=1).astype(np.int64)

    def with_multiplicities(self, counts: NDArray) -> NDArray | None:
        resampled = np.full((len(counts), *self.value.shape), self.blank, dtype=self.value.dtype)
        for rows, own in zip(resampled, counts, strict=True):
            rows[: own.sum()] = self.value.repeat(own, axis=0)
        return resampled

    def new_data(self, data: Any, **more: Any) -> NewData:
        frame = node_table(data)
        known_nodes(frame.columns, self.nodes, "The new table")
        if lacking := [node for node in self.nodes if node not in frame and node not in self.hidden]:
            raise InputError(
                f"The new table lacks {listing(lacking)}. Add the column, empty if it is unknown."
            )
        values = {self.data_name(self.observed): self.read(frame), **more}
        return NewData(values, {self.dims[0]: row_labels(frame)})

    def figures(self, result: Any) -> dict[str, "Figure"]:
        if len(self.nodes) > _MAX_DRAWN_NODES:
            return {}
        caption = "The network's graph; hidden nodes are dashed" if self.hidden else "The network's graph"
        return {caption: plot_network(self.parents, hidden=self.hidden)}
