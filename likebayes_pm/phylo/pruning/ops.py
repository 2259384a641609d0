"""PyTensor Ops for pruning."""

from typing import Any, ClassVar

import numpy as np
import pytensor
from numpy.typing import NDArray
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import graph_inputs

from likebayes_pm.core.factory.supports import is_random
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.ops import KernelOp, Kernels, LikelihoodOp
from likebayes_pm.phylo.pruning.entry_points import entry_points
from likebayes_pm.phylo.pruning.mixture import mixture_kernels
from likebayes_pm.phylo.pruning.schedule import SITES, current_schedule

_PARAMETERS = "i4(schedule),f8(a,k,k),f8(b,k),f8(c,branch),f8(d,r),f8(e,r)"
_MIXTURE = "i4(schedule),f8(m,g,k,k),f8(b,k),f8(c,branch),f8(d,r),f8(e,r),f8(m)"
_BLOCK_ENTRIES = 2**18  # rows times states in one block: with four categories, 8 MB of partial likelihoods


class CurrentSchedule(KernelOp):
    """A site-repeat schedule that was made beforehand, or a new one if the data has changed since."""

    signature = "u1(s,n),i4(s),u1(x,y),i4(x),i4(z),u1(code,k),i4(join,column),i8(),b1()->i4(schedule)"
    view_map: ClassVar = {0: [4]}
    kernels = Kernels(current_schedule)


class _Pruning(KernelOp):
    __props__ = ("four_states",)
    differentiable: tuple[int, ...] = (1, 2, 3, 4, 5)

    def __init__(self, four_states: bool) -> None:
        self.four_states = four_states


class SiteTerms(_Pruning, LikelihoodOp):
    """The log-likelihood of each site, from a schedule and a `Process`."""

    signature = f"{_PARAMETERS}->f8(site)"

    def infer_shape(self, node: Any, shapes: Any) -> list[tuple]:
        return [(node.inputs[0][SITES].astype("int64"),)]

    @property
    def kernels(self) -> Kernels:
        found = entry_points(self.four_states)
        return Kernels(found.sites, found.reverse_sites, found.total, found.total_and_gradient)


class PatternTerms(_Pruning):
    """The log-likelihood of each distinct column."""

    signature = f"{_PARAMETERS}->f8(pattern)"

    @property
    def kernels(self) -> Kernels:
        found = entry_points(self.four_states)
        return Kernels(found.patterns, found.reverse_patterns)


class MixtureTerms(SiteTerms):
    """The log-likelihood of each site under a mixture of classes; see `likebayes_pm.phylo.pruning.mixture`."""

    signature = f"{_MIXTURE}->f8(site)"
    differentiable = (1, 2, 3, 4, 5, 6)

    @property
    def kernels(self) -> Kernels:
        found = mixture_kernels(self.four_states)
        return Kernels(found.sites, found.reverse_sites, found.total, found.total_and_gradient)


class ClassTerms(_Pruning):
    """The log-likelihood of each distinct column in each class of a mixture. It has no gradient."""

    signature = f"{_MIXTURE}->f8(m,pattern)"
    differentiable = ()

    @property
    def kernels(self) -> Kernels:
        return Kernels(mixture_kernels(self.four_states).classes)


def schedule_for(
    alignment: NDArray, parts: NDArray, meanings: NDArray, joins: NDArray, share: bool = True
) -> NDArray:
    """The schedule for a site by taxon array of codes. The arguments are those of `make_schedule`."""
    nothing = np.empty(0, np.int32)
    rows = _BLOCK_ENTRIES // meanings.shape[1]
    return CurrentSchedule().run(alignment, parts, alignment, parts, nothing, meanings, joins, rows, share)[0]


def symbolic_schedule(alignment: Variable, parts: Variable, meanings: NDArray, joins: NDArray) -> Variable:
    """The schedule for symbolic data. It is made now, and again at each evaluation that finds other data.

    Everything enters as a shared variable, so that other data and trees need no new compilation.
    """
    seen, seen_parts, schedule = np.empty((0, 0), np.uint8), np.empty(0, np.int32), np.empty(0, np.int32)
    known = all(isinstance(v, SharedVariable | Constant) for v in graph_inputs([alignment, parts]))
    if known and not (is_random(alignment) or is_random(parts)):
        values = current_values([alignment, parts])
        if len(values[0]) == len(values[1]):
            seen, seen_parts = np.array(values[0], np.uint8, order="C"), np.array(values[1], np.int32)
            schedule = schedule_for(seen, seen_parts, meanings, joins)
    rows = np.array(_BLOCK_ENTRIES // meanings.shape[1])
    kept = (seen, seen_parts, schedule, meanings.astype(np.uint8), joins, rows)
    shared = [pytensor.shared(array, borrow=True) for array in kept]
    return CurrentSchedule()(alignment, parts, *shared, np.array(True))
