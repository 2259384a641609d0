"""The distribution of a table whose rows are independent Dirichlet-multinomial counts."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.conjugate import (
    Conjugate,
    combine,
    dirichlet_update,
    draw_dirichlet,
    fixed_prior,
    log_multinomial_coefficient,
)
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.draws import labels_of
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.graphs import current_values, random_parents, shape_of
from likebayes_pm.core.ops import KernelOp, Kernels, LikelihoodOp
from likebayes_pm.core.protocols import (
    ClosedForms,
    Figures,
    NewData,
    Point,
    Resampling,
    SampleSpace,
    StartingValues,
)
from likebayes_pm.counts import multinomial_kernels as rows_kernels
from likebayes_pm.counts import plots as pictures
from likebayes_pm.counts.tables import count_table
from likebayes_pm.counts.totals import free_simplex, totals_are_fixed


class RowCoefficients(KernelOp):
    signature = "i8(r,k),i8(r)->f8(r)"
    kernels = Kernels(rows_kernels.row_coefficients)


class RowTerms(LikelihoodOp):
    signature = "i8(r,k),f8(r),i8(r),f8(g,k),f8(g)->f8(r)"
    differentiable = (3, 4)
    kernels = Kernels(
        rows_kernels.row_terms,
        pullback=rows_kernels.row_pullback,
        total=rows_kernels.row_total,
        gradient=rows_kernels.row_gradient,
    )


def draw_row_probs(rng: np.random.Generator, probs: NDArray, dispersion: NDArray) -> NDArray:
    """Each row's own probabilities, drawn around its row of ``probs``."""
    spread = np.clip(dispersion, 1e-30, 1e100)[:, None]
    return draw_dirichlet(rng, np.maximum(probs / spread, 1e-300), 1)[0]


def heterogeneity(table: NDArray) -> float:
    """Pearson's chi-square between the rows."""
    expected = np.outer(table.sum(axis=1), table.sum(axis=0) / table.sum())
    return float(((table - expected) ** 2 / np.where(expected > 0, expected, 1)).sum())


class CountRowsRV(SimulatedRV):
    likelihood = "likebayes_pm.counts.dirichlet_multinomial:CountRowsLikelihood"
    name = "count_rows"
    signature = "(g,k),(g),(r),(r)->(r,k)"
    dtype = "int64"
    _print_name = ("CountRows", "\\operatorname{CountRows}")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        probs, dispersion, group, totals = parameters
        return rng.multinomial(totals, draw_row_probs(rng, probs[group], dispersion[group]))

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        probs, dispersion, group, totals = parameters
        return RowTerms()(value, RowCoefficients()(value, totals), group, probs, dispersion)


class CountRows(pm.Discrete):
    """Rows of counts with totals ``n``, each Dirichlet-multinomial with the parameters of its ``group``.

    ``probs`` is group by category. ``dispersion`` is each group's 1 / concentration; 0 is the multinomial.
    """

    rv_op = CountRowsRV()

    @classmethod
    def dist(cls, probs: Any, dispersion: Any, group: Any, n: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(x) for x in (probs, dispersion, group, n)], **kwargs)


class CountRowsLikelihood(ClosedForms, StartingValues, Resampling, Figures):
    unit = "row"

    def sample_space(self) -> SampleSpace:
        [_, categories] = labels_of(self.model, self.rv.name)
        order = np.argsort([str(label) for label in categories]) if categories else slice(None)
        return SampleSpace(self.value[:, order], discrete=True, ordered=False)

    def group_labels(self) -> Variable | None:
        # Real counts often vary more in some categories than one concentration allows.
        labels = self.inputs[2]
        return labels if labels in self.model.data_vars and not self._is_multinomial() else None

    def new_data(self, data: Any, **more: Any) -> NewData:
        free = random_parents(self.model, self.inputs[:1]) or [self.inputs[0]]
        names = labels_of(self.model, free[0].name)[0] if free[0].ndim == 2 and free[0].name else None
        if (names is None) != (more.get("groups") is None):
            need = "has no groups; leave groups= out" if names is None else "has groups; pass groups= too"
            raise InputError(f"The model {need}.")
        [_, categories] = labels_of(self.model, self.rv.name)
        table = count_table(data, more.get("groups"), categories, names)
        values = {self.data_name(self.observed): table.counts, self.data_name(self.inputs[2]): table.group}
        return NewData(values, {self.pointwise_dims(1)[0]: table.rows})

    def _by_group(self, data: NDArray, rv: Variable) -> NDArray:
        """The column sums of each group, shaped like the probabilities ``rv`` after any leading axes."""
        if rv.ndim == 1:
            return data.sum(axis=-2)
        group, dispersion = current_values([self.inputs[2], self.inputs[1]])
        return (group == np.arange(len(dispersion))[:, None]).astype(float) @ data

    def _is_multinomial(self) -> bool:
        dispersion = self.constant(self.inputs[1])
        return dispersion is not None and not dispersion.any()

    def _fixed_totals(self) -> bool:
        return totals_are_fixed(self, self.inputs[3], self.value.sum(axis=1))

    def conjugate(self) -> Conjugate | None:
        if not self._fixed_totals():
            return None
        prior = fixed_prior(self.model, self.inputs[0], pm.Dirichlet)
        if prior is None or not self._is_multinomial():
            return None
        name, [concentration] = prior
        update = dirichlet_update(name, concentration, self._by_group(self.value, self.model[name]))
        return combine([update], log_multinomial_coefficient(self.value))

    def closed_form_ml(self, data: NDArray) -> Point | None:
        free = free_simplex(self, self.inputs[0])
        if not self._fixed_totals() or free is None or not self._is_multinomial():
            return None
        sums = self._by_group(data, free)
        return {free.name: sums / sums.sum(axis=-1, keepdims=True)}

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        free = self.free(self.inputs[0])
        if free is None:
            return []
        shares = self.value / np.maximum(self.value.sum(axis=1, keepdims=True), 1)
        sums = (shares.sum(axis=0) + 0.01) * np.ones((*shape_of(free)[:-1], 1))
        return [{free.name: sums / sums.sum(axis=-1, keepdims=True)}] * (count or 1)

    def statistics(self, data: NDArray) -> dict[str, float]:
        return {"chi-square between rows": heterogeneity(data), "share of zeros": float(np.mean(data == 0))}

    def figures(self, result: Any) -> dict[str, Any]:
        probs, dispersion = self.at(result, self.inputs[:2], max_draws=200)
        [group], rng = current_values([self.inputs[2]]), np.random.default_rng(0)
        draws = rng.integers(len(probs), size=2000)
        rows = rng.integers(len(group), size=2000)
        totals = self.value.sum(axis=1)[rows]
        own = draw_row_probs(rng, probs[draws, group[rows]], dispersion[draws, group[rows]])
        labels = labels_of(self.model, self.rv.name)[1] or range(self.value.shape[1])
        figure = pictures.row_shares(labels, self.value, rng.multinomial(totals, own))
        return {"Each row's shares and the range that the model predicts": figure}
