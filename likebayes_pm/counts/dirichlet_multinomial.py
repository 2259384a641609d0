"""The Dirichlet-multinomial model of a table of counts with a row for each sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.conjugate import (
    Conjugate,
    combine,
    dirichlet_posterior,
    draw_dirichlet,
    log_multinomial_coefficient,
)
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.draws import labels_of
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import building, data, dimension, length
from likebayes_pm.core.factory.parameters import FREE, Parameter, flat_dirichlet, parameter, varies_by_row
from likebayes_pm.core.factory.priors import UniformOdds
from likebayes_pm.core.factory.supports import POSITIVE, SIMPLEX
from likebayes_pm.core.graphs import current_values, random_parents, shape_of
from likebayes_pm.core.ops import KernelOp, Kernels, LikelihoodOp
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import (
    ClosedForms,
    Figures,
    NewData,
    Point,
    Resampling,
    SampleSpace,
    StartingValues,
)
from likebayes_pm.counts import multinomial_kernels, plots
from likebayes_pm.counts.closed_forms import free_simplex, totals_are_fixed
from likebayes_pm.counts.tables import CountTable, count_table


class RowCoefficients(KernelOp):
    signature = "i8(r,k),i8(r)->f8(r)"
    kernels = Kernels(multinomial_kernels.row_coefficients)


class RowTerms(LikelihoodOp):
    signature = "i8(r,k),f8(r),i8(r),f8(g,k),f8(g)->f8(r)"
    differentiable = (3, 4)
    kernels = Kernels(
        multinomial_kernels.row_terms,
        pullback=multinomial_kernels.row_pullback,
        total=multinomial_kernels.row_total,
        gradient=multinomial_kernels.row_gradient,
    )


def draw_row_probs(rng: np.random.Generator, probs: NDArray, dispersion: NDArray) -> NDArray:
    """Each row's own probabilities, drawn around its row of ``probs``."""
    spread = np.clip(dispersion, 1e-30, 1e100)[:, None]
    return draw_dirichlet(rng, np.maximum(probs / spread, 1e-300), 1)[0]


def heterogeneity(table: NDArray) -> float:
    """Pearson's chi-square between the rows."""
    expected = np.outer(table.sum(axis=1), table.sum(axis=0) / table.sum())
    return float(((table - expected) ** 2 / np.where(expected > 0, expected, 1)).sum())


class CountRowsLikelihood(ClosedForms, StartingValues, Resampling, Figures):
    unit = "row"

    def sample_space(self) -> SampleSpace:
        [_, categories] = labels_of(self.model, self.rv.name)
        order = np.argsort([str(label) for label in categories]) if categories else slice(None)
        return SampleSpace(self.value[:, order], discrete=True, ordered=False)

    def group_labels(self) -> Variable | None:
        # Real counts often vary more in some categories than one concentration allows.
        labels = self.parameters.group
        return labels if labels in self.model.data_vars and not self._is_multinomial() else None

    def new_data(self, data: Any, **more: Any) -> NewData:
        """``more`` has the ``groups``, and new values for any ``pm.Data`` of the model, such as covariates."""
        groups = more.pop("groups", None)
        names = self._group_names()
        if (names is None) != (groups is None):
            need = "has no groups; leave groups= out" if names is None else "has groups; pass groups= too"
            raise InputError(f"The model {need}.")
        [_, categories] = labels_of(self.model, self.rv.name)
        table = count_table(data, groups, categories, names)
        values = {
            self.data_name(self.observed): table.counts,
            self.data_name(self.parameters.group): table.group,
        }
        return NewData(values | more, {self.pointwise_dims(1)[0]: table.rows})

    def _group_names(self) -> Sequence[Any] | None:
        if self.named("row_group") in self.model.named_vars:  # built by the factory
            return self.labels("group") or None
        free = random_parents(self.model, [self.parameters.probs]) or [self.parameters.probs]
        return labels_of(self.model, free[0].name)[0] if free[0].ndim == 2 and free[0].name else None

    def _by_group(self, data: NDArray, rv: Variable) -> NDArray:
        """The column sums of each group, shaped like the probabilities ``rv`` after any leading axes."""
        if rv.ndim == 1:
            return data.sum(axis=-2)
        group, dispersion = current_values([self.parameters.group, self.parameters.dispersion])
        return (group == np.arange(len(dispersion))[:, None]).astype(float) @ data

    def _is_multinomial(self) -> bool:
        dispersion = self.constant(self.parameters.dispersion)
        return dispersion is not None and not dispersion.any()

    def _fixed_totals(self) -> bool:
        return totals_are_fixed(self, self.parameters.totals, self.value.sum(axis=1))

    def conjugate(self) -> Conjugate | None:
        free = free_simplex(self, self.parameters.probs)
        if not self._fixed_totals() or free is None or not self._is_multinomial():
            return None
        posterior = dirichlet_posterior(self.model, free, self._by_group(self.value, free))
        return combine([posterior], log_multinomial_coefficient(self.value))

    def closed_form_ml(self, data: NDArray) -> Point | None:
        free = free_simplex(self, self.parameters.probs)
        if not self._fixed_totals() or free is None or not self._is_multinomial():
            return None
        sums = self._by_group(data, free)
        return {free.name: sums / sums.sum(axis=-1, keepdims=True)}

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        free = self.free(self.parameters.probs)
        if free is None:
            return []
        shares = self.value / np.maximum(self.value.sum(axis=1, keepdims=True), 1)
        sums = (shares.sum(axis=0) + 0.01) * np.ones((*shape_of(free)[:-1], 1))
        return [{free.name: sums / sums.sum(axis=-1, keepdims=True)}] * (count or 1)

    def statistics(self, data: NDArray) -> dict[str, float]:
        return {"chi-square between rows": heterogeneity(data), "share of zeros": float(np.mean(data == 0))}

    def figures(self, result: Any) -> dict[str, Any]:
        probs, dispersion = self.at(
            result, [self.parameters.probs, self.parameters.dispersion], max_draws=200
        )
        [group], rng = current_values([self.parameters.group]), np.random.default_rng(0)
        draws = rng.integers(len(probs), size=2000)
        rows = rng.integers(len(group), size=2000)
        totals = self.value.sum(axis=1)[rows]
        own = draw_row_probs(rng, probs[draws, group[rows]], dispersion[draws, group[rows]])
        labels = labels_of(self.model, self.rv.name)[1] or range(self.value.shape[1])
        figure = plots.row_shares(labels, self.value, rng.multinomial(totals, own))
        return {"Each row's shares and the range that the model predicts": figure}


class CountRowsRV(SimulatedRV):
    likelihood = CountRowsLikelihood
    name = "count_rows"
    signature = "(g,k),(g),(r),(r)->(r,k)"
    dtype = "int64"
    _print_name = ("CountRows", "\\operatorname{CountRows}")

    def simulate(
        self, rng: np.random.Generator, probs: NDArray, dispersion: NDArray, group: NDArray, totals: NDArray
    ) -> NDArray:
        return rng.multinomial(totals, draw_row_probs(rng, probs[group], dispersion[group]))

    def log_density(
        self, value: Variable, probs: Variable, dispersion: Variable, group: Variable, totals: Variable
    ) -> Variable:
        return RowTerms()(value, RowCoefficients()(value, totals), group, probs, dispersion)


class CountRows(pm.Discrete):
    """Rows of counts with totals ``n``, each Dirichlet-multinomial with the parameters of its ``group``.

    ``probs`` is group by category. ``dispersion`` is each group's 1 / concentration; 0 is the multinomial.
    """

    rv_op = CountRowsRV()

    @classmethod
    def dist(cls, probs: Any, dispersion: Any, group: Any, n: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(x) for x in (probs, dispersion, group, n)], **kwargs)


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
        :math:`p`, the mean probabilities. Uniform by default. For a regression, give an expression with a row
        for each row of the table.
    concentration
        :math:`c`; the larger, the closer to a multinomial. By default ``overdispersion`` is uniform.
    name
        A prefix for the variables, to use the factory twice in one model.

    Returns
    -------
    pymc.Model

    Examples
    --------
    F_ST of a forensic marker in six populations:

    >>> import likebayes_pm as lb
    >>> model = lb.dirichlet_multinomial(lb.example_data("str_allele_counts.csv"))
    >>> print(lb.fit_ml(model).estimates["overdispersion"].values.round(3))
    0.006
    """
    concentration = FREE if concentration is None else concentration
    return table_model(count_table(table, groups), probs, concentration, name)


def table_model(table: CountTable, probs: Parameter, concentration: Parameter | None, name: str) -> pm.Model:
    """Dirichlet-multinomial rows, or multinomial ones if ``concentration`` is None."""
    with building(name) as model:
        row, category = dimension("row", table.rows), dimension("category", table.categories)
        by = [] if table.groups is None else [dimension("group", table.groups)]

        def first_dims(given: Parameter, own_axes: int) -> list[str]:
            """The rows if ``given`` has a value for each, and otherwise the groups, if there are any."""
            if not varies_by_row(given, own_axes):
                return by
            count = shape_of(given)[0] if isinstance(given, Variable) else len(given)
            return (
                by
                if table.groups is not None and (count != len(table.rows) or count == len(table.groups))
                else [row]
            )

        probs_dims, concentration_dims = first_dims(probs, 1), first_dims(concentration, 0)
        p = parameter(
            "probs",
            probs,
            default=lambda: flat_dirichlet(category),
            support=SIMPLEX,
            dims=[*probs_dims, category],
        )
        if concentration is None:
            dispersion = pt.zeros(length(by[0])) if by else np.zeros(1)
        else:
            c = parameter(
                "concentration",
                concentration,
                default=UniformOdds.dist,
                support=POSITIVE,
                dims=concentration_dims,
            )
            pm.Deterministic("overdispersion", 1 / (1 + c), dims=concentration_dims)
            dispersion = pt.atleast_1d(1 / c)
        observed = data("observed_counts", table.counts, [row, category])
        group = data("row_group", table.group, [row])
        p = pt.atleast_2d(p)
        if row in (*probs_dims, *concentration_dims):  # then each row is a group of its own
            p = p if row in probs_dims else p[group]
            dispersion = dispersion if row in concentration_dims else pt.as_tensor(dispersion)[group]
            group = pt.arange(group.shape[0])
        CountRows(
            "counts", p, dispersion, group, observed.sum(axis=1), observed=observed, dims=(row, category)
        )
    return model
