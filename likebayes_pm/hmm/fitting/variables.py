"""The link between a model's free variables and the arrays of Baum-Welch."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.draws import labels_of
from likebayes_pm.core.factory.ordering import SortedRV
from likebayes_pm.core.factory.supports import SIMPLEX, Support, prior_bounds
from likebayes_pm.core.graphs import shape_of, unwrap
from likebayes_pm.core.protocols import Point
from likebayes_pm.hmm.arrays import ModelArrays
from likebayes_pm.hmm.fitting.baum_welch import BaumWelch, Estimate, relabelled
from likebayes_pm.markov.allowed_moves import free_blocks
from likebayes_pm.markov.matrices.ops import Stationary


class FreeVariables:
    """Converts between a `Point` of the model's free variables and an `Estimate`.

    Attributes
    ----------
    free
        The parameters that simply are free variables, by the parameter's name.
    ordered
        The one among them that is kept in increasing order, if any.
    direct
        Whether the transition matrix is fixed or made of free rows, with no covariates or positions.
    blocks, mask
        The free rows of the matrix, and its allowed moves.
    stationary, tied
        Whether ``initial`` is a stationary distribution; and whether it is that of the transition matrix itself.
    """

    def __init__(self, arrays: ModelArrays) -> None:
        self.arrays, self.model, self.emission = arrays, arrays.model, arrays.emission
        self.free = {
            name: unwrap(v) for name, v in arrays.variables.items() if unwrap(v) in self.model.free_RVs
        }
        self.ordered = next((n for n, rv in self.free.items() if isinstance(rv.owner.op, SortedRV)), None)
        matrix = arrays.variables["transition"]
        self.direct = "transition" in arrays.fixed or free_blocks(self.model, matrix) is not None
        baseline = arrays.variable("transition")
        found = free_blocks(self.model, matrix if self.direct or baseline is None else baseline)
        self.blocks, mask = found or ([], None)
        start = unwrap(arrays.variables["initial"])
        self.stationary = isinstance(start.owner_op, Stationary) and "initial" not in arrays.fixed
        self.tied = self.stationary and unwrap(start.owner.inputs[0]) is unwrap(matrix)
        self.mask = np.ones((self.emission.states,) * 2, bool) if mask is None else mask > 0

    def shape(self, rv: Variable) -> tuple[int, ...]:
        labels = labels_of(self.model, rv.name)
        return shape_of(rv) if None in labels else tuple(len(axis or ()) for axis in labels)

    def point(self, estimate: Estimate) -> Point:
        point = {block.variable.name: estimate["transition"][0][block.index] for block in self.blocks}
        for name, rv in self.free.items():
            if name != "transition" and name in estimate:
                point[rv.name] = estimate[name][0] if name == "initial" and rv.ndim == 1 else estimate[name]
        return point

    def estimate(self, point: Point) -> Estimate:
        estimate = {name: np.asarray(point[rv.name], float) for name, rv in self.free.items()}
        estimate["transition"] = self.mask[None].astype(float)
        for block in self.blocks:
            estimate["transition"][0][block.index] = point[block.variable.name]
        estimate |= self.arrays.fixed
        return estimate | {"initial": np.atleast_2d(estimate.get("initial", np.nan))}

    def _support(self, variable: str) -> Support:
        name = next((name for name, rv in self.free.items() if rv.name == variable), "transition")
        return self.emission.supports.get(name, SIMPLEX)

    def is_interior(self, variable: str, values: NDArray) -> bool:
        """Whether these are values of a free variable, strictly inside its range."""
        support, values = self._support(variable), np.asarray(values, float)
        return (
            values.shape == self.shape(self.model[variable])
            and bool(((support.lower < values) & (values < support.upper)).all())
            and (support is not SIMPLEX or np.allclose(values.sum(axis=-1), 1, rtol=0, atol=1e-13))
        )

    def dimension(self, variable: str, values: NDArray) -> int:
        """How many parameters a free variable counts as."""
        return values.size - (values.size // values.shape[-1] if self._support(variable) is SIMPLEX else 0)

    @cached_property
    def exact(self) -> BaumWelch | None:
        """None unless each parameter is fixed, or is a variable of its own that may take any valid value."""
        arrays, fixed = self.arrays, self.arrays.fixed
        supports = self.emission.supports | ({} if self.tied else {"initial": SIMPLEX})
        whole = all(
            name in fixed
            or (name in self.free and bounds_of(self.free[name]) == (support.lower, support.upper))
            for name, support in supports.items()
        )
        plain = self.direct and self.emission.exact_update and not self.emission.by_sequence
        distinct = len(set(self.free.values())) == len(self.free)
        one_matrix = all(block.variable.ndim < 3 for block in self.blocks)
        if not (whole and plain and distinct and one_matrix):
            return None
        em = BaumWelch(self.emission, arrays.steps, fixed, self.mask, self.tied)
        return None if self.ordered and not em.symmetric else em

    def step(self, point: Point) -> tuple[float, Point]:
        """One iteration of `exact`."""
        assert self.exact is not None
        total, estimate = self.exact.step(self.estimate(point))
        if self.ordered:
            estimate = relabelled(estimate, np.argsort(estimate[self.ordered]))
        return total, self.point(estimate)


def bounds_of(rv: Variable) -> tuple[float, float] | None:
    return prior_bounds(rv.owner.inputs[0] if isinstance(rv.owner.op, SortedRV) else rv)
