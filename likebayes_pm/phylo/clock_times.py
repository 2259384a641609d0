"""The times of a fitted tree's nodes, under ``clock=True`` or from `dated_phylogeny`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.phylo.distribution import KnownTree


@dataclass(frozen=True)
class NodeTimes:
    ages: NDArray
    """As draw by node, with the tips first."""
    parents: NDArray
    latest_date: float | None
    """The date of age 0, if the tips have dates."""
    in_substitutions: bool
    """Whether the ages are in substitutions per site, and not in a unit of time."""

    @property
    def durations(self) -> NDArray:
        return self.ages[:, self.parents] - self.ages[:, :-1]

    def annotations(self, lengths: NDArray) -> dict[str, NDArray]:
        """Draws of what FigTree can show of each node. ``lengths`` are the branches' substitutions per site."""
        found = {"length": self.durations, "height": self.ages}
        if not self.in_substitutions:
            with np.errstate(all="ignore"):  # a fit may give a branch no duration, and so no rate
                found["rate"] = lengths / self.durations
        if self.latest_date is not None:
            found["date"] = self.latest_date - self.ages
        return found


def factory_variable(found: KnownTree, name: str) -> Any:
    """The variable of this name that the factory added; None if there is none."""
    return found.model.named_vars.get(found.named(name))


def stored(found: KnownTree, name: str) -> Any:
    """The value of the factory's ``pm.Data`` of this name; None if there is none."""
    variable = factory_variable(found, name)
    return found.constant(variable) if variable in found.model.data_vars else None


def symbolic_tip_ages(found: KnownTree) -> Variable:
    """The ages of a dated tree's tips."""
    ages, dates = factory_variable(found, "least_tip_age"), factory_variable(found, "tip_date")
    if dates is None:
        return ages
    uncertain = np.isin(found.labels("taxon"), found.labels("uncertain_taxon")).nonzero()
    return ages[uncertain].set(factory_variable(found, "latest_date") - dates)


def node_times(found: KnownTree, result: Any) -> NodeTimes | None:
    """None if the model has no clock."""
    if factory_variable(found, "least_tip_age") is not None:
        tips, nodes = found.at(result, [symbolic_tip_ages(found), factory_variable(found, "node_age")])
        count, latest = max(len(tips), len(nodes)), stored(found, "latest_date")
        ages = np.hstack([np.broadcast_to(part, (count, part.shape[1])) for part in (tips, nodes)])
        return NodeTimes(ages, found.parents, None if latest is None else float(latest), False)
    if factory_variable(found, "root_age") is None:
        return None
    lengths = found.at(result, [found.parameters.lengths])[0][:, 0]
    ages = np.zeros((len(lengths), len(found.parents) + 1))
    for node, parent in enumerate(found.parents):
        ages[:, parent] = ages[:, node] + lengths[:, node]
    return NodeTimes(ages, found.parents, None, True)
