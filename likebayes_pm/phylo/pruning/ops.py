"""PyTensor Ops for substitution models and pruning."""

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
from likebayes_pm.phylo.pruning.schedule import SITES, current_plan
from likebayes_pm.phylo.substitution.gamma import categories, reverse_categories
from likebayes_pm.phylo.substitution.reversible import reverse_matrices, reversible_matrices

_PARAMETERS = "i4(plan),f8(a,k,k),f8(b,k),f8(c,branch),f8(d,r),f8(e,r)"
_BLOCK_ENTRIES = 2**18  # rows times states in one block: with four categories, 8 MB of messages


class ReversibleMatrices(KernelOp):
    """Rate matrices from exchange rates, the rate that each pair of states takes, and frequencies."""

    signature = "f8(a,v),i8(pair),f8(b,k)->f8(part,k,k)"
    differentiable = (0, 2)
    kernels = Kernels(reversible_matrices, pullback=reverse_matrices)


class RateCategories(KernelOp):
    """Rates and weights from gamma shapes, proportions of invariant sites, and the number of categories."""

    signature = "f8(a),f8(b),i8()->f8(part,r),f8(part,r)"
    differentiable = (0, 1)
    kernels = Kernels(categories, pullback=reverse_categories)


class CurrentPlan(KernelOp):
    """A pruning plan that was made beforehand, or a new one if the data has changed since."""

    signature = "u1(s,n),i4(s),u1(x,y),i4(x),i4(z),u1(code,k),i4(join,three),i8(),b1()->i4(plan)"
    view_map: ClassVar = {0: [4]}
    kernels = Kernels(current_plan)


class _Pruning(KernelOp):
    __props__ = ("four_states",)
    differentiable = (1, 2, 3, 4, 5)

    def __init__(self, four_states: bool) -> None:
        self.four_states = four_states


class SiteTerms(_Pruning, LikelihoodOp):
    """The log-likelihood of each site, from a plan and the parameters of `likebayes_pm.phylo.pruning.felsenstein`."""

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


def plan_for(
    alignment: NDArray, parts: NDArray, meanings: NDArray, joins: NDArray, share: bool = True
) -> NDArray:
    """The plan for a site by taxon array of codes; see `likebayes_pm.phylo.pruning.schedule.make_plan`."""
    nothing = np.empty(0, np.int32)
    rows = _BLOCK_ENTRIES // meanings.shape[1]
    return CurrentPlan().run(alignment, parts, alignment, parts, nothing, meanings, joins, rows, share)[0]


def symbolic_plan(alignment: Variable, parts: Variable, meanings: NDArray, joins: NDArray) -> Variable:
    """The plan for symbolic data. It is made now, and made again at each evaluation that finds other data.

    Everything enters as a shared variable, so that other data and trees need no new compilation.
    """
    seen, seen_parts, plan = np.empty((0, 0), np.uint8), np.empty(0, np.int32), np.empty(0, np.int32)
    known = all(isinstance(v, SharedVariable | Constant) for v in graph_inputs([alignment, parts]))
    if known and not (is_random(alignment) or is_random(parts)):
        values = current_values([alignment, parts])
        if len(values[0]) == len(values[1]):
            seen, seen_parts = np.array(values[0], np.uint8, order="C"), np.array(values[1], np.int32)
            plan = plan_for(seen, seen_parts, meanings, joins)
    rows = np.array(_BLOCK_ENTRIES // meanings.shape[1])
    kept = (seen, seen_parts, plan, meanings.astype(np.uint8), joins, rows)
    return CurrentPlan()(
        alignment, parts, *(pytensor.shared(array, borrow=True) for array in kept), np.array(True)
    )
