"""The latent class model, or unsupervised naive Bayes."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import building, data, dimension, length
from likebayes_pm.core.factory.parameters import FREE, Parameter, flat_dirichlet, is_free, parameter
from likebayes_pm.core.factory.supports import SIMPLEX
from likebayes_pm.core.options import route
from likebayes_pm.counts.latent_class.answers import Answers, read_answers
from likebayes_pm.counts.latent_class.distributions import LatentClass, LatentClassTable, with_room

MAX_CLASSES = 100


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
            rows, labels = with_room(answers)
            axes = dimension("subject", labels), dimension("field", len(answers.items) + 1)
            observed = data("observed_answers", rows, axes)
            LatentClassTable("answers", shares, probs, observed, observed=observed, dims=axes)
    return model


def _item_probs(given: Parameter, answers: Answers, dims: tuple[str, str, str]) -> Variable:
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
