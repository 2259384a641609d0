"""The distributions of answers under the latent class model: by subject, and as a frequency table."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.likelihood_ops import LikelihoodOp
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.counts import class_kernels
from likebayes_pm.counts.answers import Answers

_SPARE_ROWS = 5000


class DistinctRows(KernelOp):
    signature = "i2(t,m),f8(t)->i2(u,m),f8(u),i8(t)"
    kernels = Kernels(class_kernels.distinct_rows)


class ClassTerms(LikelihoodOp):
    signature = "i2(u,m),f8(u),i8(t),f8(t),f8(k),f8(k,m,l)->f8(t)"
    differentiable = (4, 5)
    kernels = Kernels(
        class_kernels.class_terms,
        pullback=class_kernels.class_pullback,
        total=class_kernels.class_total,
        gradient=class_kernels.class_gradient,
    )


def class_terms(answers: Variable, repeats: Variable, weights: Variable, probs: Variable) -> Variable:
    """The log probability of each row, times its ``repeats``."""
    return ClassTerms()(*DistinctRows()(answers, repeats), repeats, weights, probs)


class LatentClassRV(SimulatedRV):
    likelihood = "likebayes_pm.counts.class_shortcuts:LatentClassShortcuts"
    name = "latent_class"
    signature = "(k),(k,m,l),(t,m)->(t,m)"
    dtype = "int16"
    _print_name = ("LatentClass", "\\operatorname{LatentClass}")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        weights, probs, answered = parameters
        member = rng.choice(len(weights), len(answered), p=weights / weights.sum())
        running = np.cumsum(probs, axis=-1)
        running /= running[..., -1:]
        answers = np.empty(answered.shape, np.int16)
        for item in range(probs.shape[1]):
            answers[:, item] = (running[member, item] <= rng.random((len(member), 1))).sum(axis=1)
        return np.where(answered, answers, -1)

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        return class_terms(value, pt.ones(value.shape[0]), *parameters[:2])


class LatentClass(pm.Discrete):
    """Subject by item: the numbers of the levels answered, and -1 wherever ``answered`` is false.

    ``item_probs`` is class by item by level. Each subject's class is summed out.
    """

    rv_op = LatentClassRV()

    @classmethod
    def dist(cls, weights: Any, item_probs: Any, answered: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(x) for x in (weights, item_probs, answered)], **kwargs)


def with_room(found: Answers) -> tuple[NDArray, list[Any]]:
    """A value of `LatentClassTable` and its rows' labels, with room for the patterns that a simulation may give."""
    answers, frequencies, levels = found.codes, found.repeats, len(found.levels)
    masks, subjects, _ = DistinctRows().run(answers >= 0, frequencies)
    with np.errstate(over="ignore"):
        most = np.minimum(subjects, np.where(masks, levels, 1).prod(axis=1, dtype=float)).sum()
    spare = int(np.clip(most - len(answers), 0, 2 * len(answers) + _SPARE_ROWS))
    named = isinstance(found.subjects[0], str)
    first = 1 if named else max(found.subjects) + 1
    labels = [f"spare row {i}" if named else i for i in range(first, first + spare)]
    return _padded(answers, frequencies, len(answers) + spare), [*found.subjects, *labels]


def _padded(answers: NDArray, frequencies: NDArray, rows: int) -> NDArray:
    table = np.full((rows, answers.shape[1] + 1), -1)
    table[:, -1] = 0
    table[: len(answers)] = np.column_stack([answers, frequencies])
    return table


class LatentClassTableRV(SimulatedRV):
    likelihood = "likebayes_pm.counts.class_shortcuts:LatentClassTableShortcuts"
    name = "latent_class_table"
    signature = "(k),(k,m,l),(t,c)->(t,c)"
    dtype = "int64"
    _print_name = ("LatentClassTable", "\\operatorname{LatentClassTable}")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        """Split the subjects by class and then by each answer in turn, so that their number costs nothing."""
        weights, probs, like = parameters
        rows, subjects, _ = DistinctRows().run(np.minimum(like[:, :-1], 0), like[:, -1])
        members = rng.multinomial(subjects.astype(np.int64), weights / weights.sum())
        for item in range(probs.shape[1]):
            own = probs[:, item] / probs[:, item].sum(axis=-1, keepdims=True)
            asked = rows[:, item] >= 0
            split = rng.multinomial(members[asked], own)
            parent, level = np.nonzero(split.any(axis=1))
            children = rows[asked][parent]
            children[:, item] = level
            left = ~asked & members.any(axis=1)
            rows, members = (
                np.vstack([children, rows[left]]),
                np.vstack([split[parent, :, level], members[left]]),
            )
            if len(rows) > len(like):
                raise ModelError(
                    f"The simulated subjects give over {len(like):,} patterns of answers, more than this "
                    "frequency table has room for. Build the model from a row for each subject."
                )
        return _padded(rows, members.sum(axis=1), len(like))

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        return class_terms(value[:, :-1], value[:, -1], *parameters[:2])


class LatentClassTable(pm.Discrete):
    """Rows of `LatentClass`, with a last column that says how many subjects each stands for.

    The density is that of the subjects written out in any one order. A draw has the shape of the table
    ``like``, and its numbers of subjects with each set of missing answers. Spare rows have the frequency 0.
    """

    rv_op = LatentClassTableRV()

    @classmethod
    def dist(cls, weights: Any, item_probs: Any, like: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(x) for x in (weights, item_probs, like)], **kwargs)
