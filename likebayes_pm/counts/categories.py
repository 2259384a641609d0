"""Factories for counts over unordered categories."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from likebayes_pm.core.factory.building import building, data, dimension, length
from likebayes_pm.core.factory.parameters import FREE, Parameter, flat_dirichlet, parameter
from likebayes_pm.core.factory.priors import UniformOdds
from likebayes_pm.core.factory.supports import POSITIVE, SIMPLEX
from likebayes_pm.core.options import route
from likebayes_pm.counts.dirichlet_multinomial import CountRows
from likebayes_pm.counts.multinomial import Tally
from likebayes_pm.counts.tables import CountTable, category_counts, count_table, is_count_table, load_counts


@route
def multinomial(counts: Any, *, groups: Any = None, probs: Parameter = FREE, name: str = "") -> pm.Model:
    r"""Individuals that fall independently into categories.

    .. math:: P(n) = \frac{N!}{\prod_k n_k!} \prod_k p_k^{n_k}

    Parameters
    ----------
    counts
        A count for each category (a sequence, mapping, Series or two-column table), a list of the labels
        seen, or a table with a row for each sample, as for `dirichlet_multinomial`.
    groups
        For a table: a label for each row, or the name of the column that holds them. Each group gets its
        own ``probs``.
    probs
        :math:`p`. Uniform by default; any Dirichlet prior has an exact posterior and evidence.
    name
        A prefix for the variables, to use the factory twice in one model.
    """
    counts = load_counts(counts)
    if groups is not None or is_count_table(counts):
        return _rows(count_table(counts, groups), probs, None, name)
    values, labels = category_counts(counts, "counts")
    with building(name) as model:
        category = dimension("category", labels)
        p = parameter(
            "probs", probs, default=lambda: flat_dirichlet(category), support=SIMPLEX, dims=[category]
        )
        observed = data("observed_counts", values, [category])
        Tally("counts", p, observed.sum(), observed=observed, dims=category)
    return model


@route
def dirichlet_multinomial(
    table: Any,
    *,
    groups: Any = None,
    probs: Parameter = FREE,
    concentration: Parameter = FREE,
    name: str = "",
) -> pm.Model:
    r"""Rows of counts whose category probabilities vary from row to row.

    Each row is multinomial with its own probabilities, drawn from Dirichlet(:math:`c\,p`) and summed out.
    The model also reports ``overdispersion``, :math:`1 / (1 + c)`: for allele counts by population, F_ST.

    Parameters
    ----------
    table
        Samples by categories: a file, DataFrame, DataArray or array. A first column of text names the rows.
    groups
        A label for each row, or the name of the column that holds them. Each group gets its own ``probs``
        and ``concentration``; compare with the model without groups to ask whether they differ.
    probs
        :math:`p`, the mean probabilities. Uniform by default.
    concentration
        :math:`c`; the larger, the closer to a multinomial. By default ``overdispersion`` is uniform.
    name
        A prefix for the variables, to use the factory twice in one model.
    """
    return _rows(count_table(table, groups), probs, FREE if concentration is None else concentration, name)


def _rows(table: CountTable, probs: Parameter, concentration: Parameter | None, name: str) -> pm.Model:
    with building(name) as model:
        row, category = dimension("row", table.rows), dimension("category", table.categories)
        by = [] if table.groups is None else [dimension("group", table.groups)]
        p = parameter(
            "probs", probs, default=lambda: flat_dirichlet(category), support=SIMPLEX, dims=[*by, category]
        )
        if concentration is None:
            dispersion = pt.zeros(length(by[0])) if by else np.zeros(1)
        else:
            c = parameter("concentration", concentration, default=UniformOdds.dist, support=POSITIVE, dims=by)
            pm.Deterministic("overdispersion", 1 / (1 + c), dims=by)
            dispersion = pt.atleast_1d(1 / c)
        observed = data("observed_counts", table.counts, [row, category])
        group = data("row_group", table.group, [row])
        CountRows(
            "counts",
            pt.atleast_2d(p),
            dispersion,
            group,
            observed.sum(axis=1),
            observed=observed,
            dims=(row, category),
        )
    return model
