"""What the distributions of node ages share: their support, their coordinates and their calibrations."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.dist_math import check_parameters
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable

from likebayes_pm._backend.pymc_names import dispatch_default_transform
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.factory.supports import is_random
from likebayes_pm.core.graphs import current_values, shape_of
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.inference.model.roles import declare
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.clock import (
    AgesFromRatios,
    age_limits,
    branch_durations,
    internal_counts,
    require_root,
)
from likebayes_pm.phylo.clock_kernels import UNDER_PARENT, ages_from_logits, logits_from_ages, reverse_logits
from likebayes_pm.phylo.dating.calibrations import Calibration, as_floats, read_calibrations
from likebayes_pm.phylo.dating.timeline import refuse_contradictions

TREE_INPUTS = "(tip),(branch),(node),(node),(calibrated),(node),()"
"""Tip ages, parents, the nodes' lower bounds and caps, the calibrated nodes, typical ratios, and a constant."""

_SUPPORT = "f8(tip),i4(branch),f8(node),f8(node)"
_MAX_TYPICAL_RATIO = 0.75  # a ladder's ratios would otherwise all lie next to 1
_MIN_TYPICAL_STEP = 0.05  # of a calibrated age, from the calibrated node below it


class AgesFromLogits(KernelOp):
    signature = f"f8(free),{_SUPPORT}->f8(node),f8()"
    differentiable = (0, 1)
    kernels = Kernels(ages_from_logits, pullback=reverse_logits)


class LogitsFromAges(KernelOp):
    signature = f"f8(node),{_SUPPORT}->f8(free)"
    kernels = Kernels(logits_from_ages)


class Ratios(Transform):
    """The ratio transform of `clock_kernels`, under which any coordinates give a valid tree."""

    name = "ratios"
    ndim_supp = 1
    counts_in_mode = True
    """`fit_map` keeps this Jacobian. The mode of the ages themselves has many branches of no duration."""

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.vectorize(LogitsFromAges(), LogitsFromAges().gufunc_signature)(value, *inputs[2:6])

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return self._ages_and_jacobian(value, inputs)[0]

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return self._ages_and_jacobian(value, inputs)[1]

    def _ages_and_jacobian(self, value: Variable, inputs: Sequence[Variable]) -> Any:
        op = AgesFromLogits()
        return (op if value.ndim == 1 else pt.vectorize(op, op.gufunc_signature))(value, *inputs[2:6])

    def has_ceiling(self, *inputs: Variable) -> NDArray:
        """For optimisers: which coordinates are logits, and not logs."""
        lower, caps = current_values(inputs[4:6])
        return np.isfinite(caps[lower != caps])


def _typical_ratios(parents: NDArray, by_node: Mapping[int, Calibration], caps: NDArray) -> NDArray:
    """Ratios that put the calibrated nodes near their medians. An uncalibrated root gets 0."""
    tips, counts = int(parents.min()), internal_counts(parents)
    ratios, floors = np.minimum(counts / (counts + 1), _MAX_TYPICAL_RATIO), np.zeros(len(counts))
    ratios[-1] = 0.0
    for node in range(len(counts)):
        if node in by_node:
            median = by_node[node].quantiles[1]
            start = max(floors[node], by_node[node].support[0])
            ratios[node] = max(median - start, _MIN_TYPICAL_STEP * median) if caps[node] == np.inf else 0.5
            floors[node] = max(floors[node], median)
        if node < len(counts) - 1:
            floors[parents[tips + node] - tips] = max(floors[[node, parents[tips + node] - tips]])
    return ratios


class NodeAgesRV(SimulatedRV):
    """The ages of a tree's internal nodes. Its inputs are `TREE_INPUTS`, and then the process's parameters."""

    dtype = "float64"

    def process_density(
        self, ages: Variable, tip_ages: Variable, parents: Variable, calibrated: Variable, *parameters: Any
    ) -> Any:
        """The log density, and the conditions that the parameters must meet."""
        raise NotImplementedError

    def draw(
        self, rng: np.random.Generator, tip_ages: NDArray, parents: NDArray, *parameters: Any
    ) -> NDArray:
        raise NotImplementedError

    def time_scale(self, *parameters: Any) -> Variable:
        """A typical distance from the oldest tip to the root."""
        raise NotImplementedError

    def is_unnormalised(self, rv: Variable) -> bool:
        """Whether the density's mass has no closed form, which leaves `evidence` to find it."""
        tip_ages, _, _, _, calibrated, *_ = self.dist_params(rv.owner)
        return not all_at_present(tip_ages) or shape_of(calibrated) != (0,)

    def log_density(self, value: Variable, *inputs: Any) -> Variable:
        if value.ndim != 1:
            raise NotImplementedError("A distribution of node ages takes one tree. Make a variable for each.")
        tip_ages, parents, lower, caps, calibrated, _, constant, *parameters = inputs
        density, conditions = self.process_density(value, tip_ages, parents, calibrated, *parameters)
        ordered = pt.all(branch_durations(tip_ages, value, parents) >= 0)
        inside = ordered & pt.all((value >= lower) & ((value <= caps) | pt.eq(caps, UNDER_PARENT)))
        return check_parameters(
            pt.switch(inside, density + constant, -np.inf), *conditions, msg="positive rates and sizes"
        )

    def simulate(self, rng: np.random.Generator, *inputs: Any) -> NDArray:
        tip_ages, parents, _, _, calibrated, _, _, *parameters = inputs
        if len(calibrated):
            raise ModelError(
                "Calibrated ages have no direct simulator. Draw them with sample_time_prior(model)."
            )
        return self.draw(rng, tip_ages, parents, *parameters)

    def typical_value(self, rv: Variable, *inputs: Any) -> Variable:
        tip_ages, parents, lower, caps, _, ratios, _, *parameters = inputs
        ratios = pt.switch(ratios > 0, ratios, self.time_scale(*parameters))
        return AgesFromRatios()(ratios, tip_ages, parents, lower, caps)[0]


@dispatch_default_transform.register(NodeAgesRV)
def _transform(op: NodeAgesRV, rv: Variable) -> Ratios:
    return Ratios()


class NodeAges(pm.Continuous):
    """The base of the tree priors. It adds a Potential to the model for each calibration."""

    def __new__(cls, name: str, tree: Any, *args: Any, calibrations: Any = None, **kwargs: Any) -> Any:
        tree = as_tree(tree)
        nodes = tree.node_names()[len(tree.taxa) :]
        by_node = {nodes.index(node): found for node, found in read_calibrations(calibrations, tree).items()}
        return cls.calibrated(name, tree, *args, by_node=by_node, **kwargs)

    @classmethod
    def calibrated(cls, name: str, *args: Any, by_node: Mapping[int, Calibration], **kwargs: Any) -> Variable:
        """The variable, given calibrations that have been read already."""
        ages = super().__new__(cls, name, *args, by_node=by_node, **kwargs)
        ages.tag.keeps_width = True
        for number, (node, found) in enumerate(by_node.items(), start=1):
            if found.dist is not None:
                term = pm.Potential(
                    f"{name}_calibration_{number}", pm.logp(found.dist, ages[node], warn_rvs=False)
                )
                declare(pm.modelcontext(None), prior=term.name)
        return ages

    @classmethod
    def on_tree(
        cls,
        tree: Tree,
        tip_ages: Variable,
        constant: float,
        parameters: Sequence[Any],
        by_node: Mapping[int, Calibration] | None = None,
        **kwargs: Any,
    ) -> Variable:
        """For a subclass's ``dist``. ``constant`` is added to the log density."""
        if "calibrations" in kwargs:
            raise InputError("calibrations= needs a named variable inside a model; .dist() cannot take it.")
        require_root(tree)
        if len(tree.labels) != len(tree.taxa) - 1:
            raise InputError(
                "A tree prior needs a binary tree. Resolve the polytomies, as dated_phylogeny does."
            )
        tips, by_node = len(tree.taxa), by_node or {}
        if shape_of(tip_ages) != (tips,):
            raise InputError(
                f"tip_ages has shape {shape_of(tip_ages)}. Give an age for each of the {tips} tips."
            )
        if not is_random(tip_ages):
            [known] = current_values([tip_ages])
            if not (known >= 0).all():
                raise InputError(f"tip_ages holds {known.min():g}. Give ages of 0 or more.")
            refuse_contradictions(tree, known, by_node)
        lower, caps = age_limits(tree.parents, {node: found.support for node, found in by_node.items()})
        if is_random(tip_ages):  # a tip may then be younger than age 0, and so may its ancestors
            lower[caps == UNDER_PARENT] = -np.inf
        calibrated, typical = np.array(list(by_node), np.int64), _typical_ratios(tree.parents, by_node, caps)
        fixed = (tree.parents, lower, caps, calibrated, typical, np.float64(constant))
        return super().dist([tip_ages, *map(pt.constant, fixed), *map(as_floats, parameters)], **kwargs)


def all_at_present(tip_ages: Variable) -> bool:
    return not (is_random(tip_ages) or current_values([tip_ages])[0].any())


def log_rankings(parents: NDArray) -> float:
    """The log of the number of orders in time that a topology allows its internal nodes."""
    counts = internal_counts(parents)
    return float(np.log(np.arange(1, len(counts) + 1) / counts).sum())


def assign_in_random_order(rng: np.random.Generator, ages: NDArray, parents: NDArray) -> NDArray:
    """``ages`` shared out among the internal nodes, in one of the orders that the topology allows."""
    tips, counts = int(parents.min()), internal_counts(parents)
    ranks = rng.random(len(counts)) ** (1 / counts)  # as ratios, these make the ages jointly uniform
    uniform, _ = AgesFromRatios().run(ranks, np.zeros(tips), parents, *age_limits(parents, {}))
    return np.sort(ages)[uniform.argsort().argsort()]


def exprel(xp: Any, x: Any) -> Any:
    """(exp(x) - 1) / x, which is 1 at 0. ``xp`` is NumPy or PyTensor."""
    small = abs(x) < 1e-6
    return xp.where(small, 1 + x / 2, xp.expm1(x) / xp.where(small, 1.0, x))
