"""The latent class model, or unsupervised naive Bayes."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.factory.building import building, data, dimension, length
from likebayes_pm.core.factory.parameters import FREE, Parameter, flat_dirichlet, is_free, parameter
from likebayes_pm.core.factory.supports import SIMPLEX
from likebayes_pm.core.options import route
from likebayes_pm.counts.latent_class.answers import Answers, read_answers
from likebayes_pm.counts.latent_class.likelihoods import (
    DistinctRows,
    LatentClassLikelihood,
    LatentClassTableLikelihood,
    class_terms,
    padded_table,
    with_spare_rows,
)

MAX_CLASSES = 100


class LatentClassRV(SimulatedRV):
    likelihood = LatentClassLikelihood
    name = "latent_class"
    signature = "(k),(k,m,l),(t,m)->(t,m)"
    dtype = "int16"
    _print_name = ("LatentClass", "\\operatorname{LatentClass}")

    def simulate(
        self, rng: np.random.Generator, weights: NDArray, item_probs: NDArray, answered: NDArray
    ) -> NDArray:
        member = rng.choice(len(weights), len(answered), p=weights / weights.sum())
        running = np.cumsum(item_probs, axis=-1)
        running /= running[..., -1:]
        answers = np.empty(answered.shape, np.int16)
        for item in range(item_probs.shape[1]):
            answers[:, item] = (running[member, item] <= rng.random((len(member), 1))).sum(axis=1)
        return np.where(answered, answers, -1)

    def log_density(
        self, value: Variable, weights: Variable, item_probs: Variable, answered: Variable
    ) -> Variable:
        return class_terms(value, pt.ones(value.shape[0]), weights, item_probs)


class LatentClass(pm.Discrete):
    """Subject by item: the numbers of the levels answered, and -1 wherever ``answered`` is false.

    ``item_probs`` is class by item by level. Each subject's class is summed out.
    """

    rv_op = LatentClassRV()

    @classmethod
    def dist(cls, weights: Any, item_probs: Any, answered: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(x) for x in (weights, item_probs, answered)], **kwargs)


class LatentClassTableRV(SimulatedRV):
    likelihood = LatentClassTableLikelihood
    name = "latent_class_table"
    signature = "(k),(k,m,l),(t,c)->(t,c)"
    dtype = "int64"
    _print_name = ("LatentClassTable", "\\operatorname{LatentClassTable}")

    def simulate(
        self, rng: np.random.Generator, weights: NDArray, item_probs: NDArray, like: NDArray
    ) -> NDArray:
        """Split the subjects by class and then by each answer in turn, so that their number costs nothing."""
        rows, subjects, _ = DistinctRows().run(np.minimum(like[:, :-1], 0), like[:, -1])
        members = rng.multinomial(subjects.astype(np.int64), weights / weights.sum())
        for item in range(item_probs.shape[1]):
            own = item_probs[:, item] / item_probs[:, item].sum(axis=-1, keepdims=True)
            asked = rows[:, item] >= 0
            split = rng.multinomial(members[asked], own)
            parent, level = np.nonzero(split.any(axis=1))
            children = rows[asked][parent]
            children[:, item] = level
            left = ~asked & members.any(axis=1)
            rows = np.vstack([children, rows[left]])
            members = np.vstack([split[parent, :, level], members[left]])
            if len(rows) > len(like):
                raise ModelError(
                    f"The simulated subjects give over {len(like):,} patterns of answers, more than this "
                    "frequency table has room for. Build the model from a row for each subject."
                )
        return padded_table(rows, members.sum(axis=1), len(like))

    def log_density(
        self, value: Variable, weights: Variable, item_probs: Variable, like: Variable
    ) -> Variable:
        return class_terms(value[:, :-1], value[:, -1], weights, item_probs)


class LatentClassTable(pm.Discrete):
    """Rows of `LatentClass`, with a last column that says how many subjects each stands for.

    The density is that of the subjects written out in any one order. A draw has the shape of the table
    ``like``, and its numbers of subjects with each set of missing answers. Spare rows have the frequency 0.
    """

    rv_op = LatentClassTableRV()

    @classmethod
    def dist(cls, weights: Any, item_probs: Any, like: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(x) for x in (weights, item_probs, like)], **kwargs)


@route
def latent_class(
    table: Any,
    *,
    classes: int = 2,
    weights: Parameter = FREE,
    item_probs: Parameter = FREE,
    frequencies: Any = None,
    name: str = "",
) -> pm.Model:
    r"""Subjects in hidden classes, within each of which the answers to the items are independent.

    .. math:: P(x_1, \ldots, x_L) = \sum_k w_k \prod_i \theta_{k i x_i}

    `state_probabilities` gives each subject's class memberships, and `compare` chooses the number of classes.

    Parameters
    ----------
    table
        A file, DataFrame or array with a row for each subject and a column for each item. Answers are any
        labels; a missing one is skipped. A first column of distinct values names the subjects.
    classes
        Their number; 1 is plain independence.
    weights
        :math:`w`, the shares of the classes. Uniform by default.
    item_probs
        :math:`\theta`, class by item by level, where the levels are all the answers in the table. By default
        uniform over the answers that each item received. If those differ between items, the free variables
        are ``item_probs_2`` for the items with two answers and so on, and ``item_probs`` gathers them.
    frequencies
        How many subjects each row stands for: the numbers, or a column's name. A column named ``freq``,
        ``frequency`` or ``count`` is taken for it. The cost does not depend on the frequencies.
    name
        A prefix for the variables, to use the factory twice in one model.

    Returns
    -------
    pymc.Model

    Examples
    --------
    Seven pathologists rated 118 slides. BIC, which is best when lowest, prefers three kinds of slide to two:

    >>> import likebayes_pm as lb
    >>> ratings = lb.example_data("carcinoma.csv")
    >>> [round(lb.fit_ml(lb.latent_class(ratings, classes=k)).bic) for k in (2, 3)]
    [706, 697]
    """
    k = whole_number(classes, "classes", maximum=MAX_CLASSES)
    answers = read_answers(table, frequencies)
    with building(name) as model:
        dims = dimension("class", k), dimension("item", answers.items), dimension("level", answers.levels)
        given = [1.0] if k == 1 and is_free(weights) else weights
        shares = parameter(
            "weights", given, default=lambda: flat_dirichlet(dims[0]), support=SIMPLEX, dims=dims[:1]
        )
        probs = _item_probs(item_probs, answers, dims)
        if answers.frequencies is None:
            axes = dimension("subject", answers.subjects), dims[1]
            observed = data("observed_answers", answers.codes, axes)
            LatentClass("answers", shares, probs, observed >= 0, observed=observed, dims=axes)
        else:
            rows, labels = with_spare_rows(answers)
            axes = dimension("subject", labels), dimension("field", len(answers.items) + 1)
            observed = data("observed_answers", rows, axes)
            LatentClassTable("answers", shares, probs, observed, observed=observed, dims=axes)
    return model


def _item_probs(given: Parameter, answers: Answers, dims: tuple[str, str, str]) -> Variable:
    """By default, uniform over the answers that each item received, and 0 for the other levels."""
    levels = len(answers.levels)
    used = np.array(
        [np.bincount(codes + 1, answers.frequencies, levels + 1)[1:] > 0 for codes in answers.codes.T]
    )
    if used.all() or not (given is None or is_free(given)):
        return parameter(
            "item_probs", given, default=lambda: flat_dirichlet(dims[2]), support=SIMPLEX, dims=dims
        )
    sizes = used.sum(axis=1)
    if sizes.max() < 2:
        raise InputError("Everybody gave the same answer to each item, so there is nothing to fit.")
    # Each class's row is a 0, a 1 for the items with a single answer, and then the free variables.
    parts = [pt.broadcast_to(np.array([0.0, 1.0]), (length(dims[0]), 2))]
    index = (used & (sizes == 1)[:, None]).astype(np.int64)
    for size in np.unique(sizes[sizes > 1]):
        items = dimension(
            f"item_of_{size}", [item for item, n in zip(answers.items, sizes, strict=True) if n == size]
        )
        level = dimension(f"level_of_{size}", int(size))
        prior = partial(flat_dirichlet, level)
        probs = parameter(
            f"item_probs_{size}", FREE, default=prior, support=SIMPLEX, dims=(dims[0], items, level)
        )
        places = used & (sizes == size)[:, None]
        index[places] = max(index.max(), 1) + 1 + np.arange(places.sum())
        parts.append(probs.reshape((length(dims[0]), places.sum())))
    return pm.Deterministic("item_probs", pt.concatenate(parts, axis=1)[:, index], dims=dims)
