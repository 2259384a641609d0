"""The multinomial model of counts over categories."""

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
    fixed_prior,
    log_multinomial_coefficient,
)
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.factory.building import building, data, dimension
from likebayes_pm.core.factory.parameters import FREE, Parameter, flat_dirichlet, parameter
from likebayes_pm.core.factory.supports import SIMPLEX
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import ClosedForms, Figures, NewData, Point, Resampling, SampleSpace
from likebayes_pm.counts import multinomial_kernels, plots
from likebayes_pm.counts.closed_forms import free_simplex, totals_are_fixed
from likebayes_pm.counts.dirichlet_multinomial import table_model
from likebayes_pm.counts.tables import category_counts, count_table, is_count_table, load_counts


class MultinomialDensity(KernelOp):
    """Of counts, their probabilities, the stratum of each cell, and the total of each stratum."""

    signature = "i8(c),f8(c),i8(c),i8(s)->f8()"
    differentiable = (1,)
    kernels = Kernels(
        multinomial_kernels.multinomial_log_density, pullback=multinomial_kernels.multinomial_pullback
    )


class CellCountsLikelihood(Resampling, Figures):
    """For a vector of counts over labelled cells, whose probabilities a subclass gives."""

    unit = "individual"

    def cell_probs(self) -> Variable:
        raise NotImplementedError

    def cell_labels(self) -> Sequence[Any]:
        [dim] = self.pointwise_dims(1)
        return self.model.coords.get(dim) or range(len(self.value))

    def pointwise(self) -> Variable:
        return pt.log(self.cell_probs())

    def multiplicities(self) -> NDArray:
        return self.value

    def with_multiplicities(self, counts: NDArray) -> NDArray:
        return counts

    def log_orderings(self) -> float:
        return log_multinomial_coefficient(self.value)

    def sample_space(self) -> SampleSpace:
        labels = list(self.cell_labels())
        # Whole-number labels are the observations themselves, so that a Poisson model can be a rival.
        numbered = all(isinstance(label, int | np.integer) for label in labels)
        return SampleSpace(
            np.array(labels) if numbered else np.arange(len(labels)),
            discrete=True,
            counts=self.value,
            labels=None if numbered else [str(label) for label in labels],
            ordered=False,
            log_orderings=self.log_orderings(),
        )

    def statistics(self, data: NDArray) -> dict[str, float]:
        """The counts of the commonest and the rarest cell in the real data, and the number of empty cells."""
        labels = self.cell_labels()
        cells = {
            f"count of {labels[int(i)]}": float(data[i]) for i in (self.value.argmax(), self.value.argmin())
        }
        return cells | {"empty cells": float((data == 0).sum())}

    def figures(self, result: Any) -> dict[str, Any]:
        [probs] = self.at(result, [self.cell_probs()], max_draws=500)
        figure = plots.observed_and_expected(self.cell_labels(), self.value, self.simulated(probs))
        return {"Observed counts and the model's predictions": figure}

    def simulated(self, probs: NDArray) -> NDArray:
        """Data sets for a predictive check, spread evenly over the rows of ``probs``."""
        probs = plots.repeat_draws(probs / probs.sum(axis=-1, keepdims=True))
        return np.random.default_rng(0).multinomial(self.value.sum(), probs)


class MultinomialLikelihood(CellCountsLikelihood, ClosedForms):
    def cell_probs(self) -> Variable:
        return self.parameters.probs

    def new_data(self, data: Any, **more: Any) -> NewData:
        counts, _ = category_counts(data, "counts", self.cell_labels())
        return NewData({self.data_name(self.observed): counts})

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray | None:
        free = self.free(self.parameters.probs)
        return None if free is None else rng.multinomial(self.value.sum(), point[free.name], size=count)

    def _fixed_totals(self) -> bool:
        return totals_are_fixed(self, self.parameters.n, self.value.sum())

    def conjugate(self) -> Conjugate | None:
        if not self._fixed_totals():
            return None
        posterior = dirichlet_posterior(self.model, self.parameters.probs, self.value)
        return combine([posterior], self.log_orderings())

    def closed_form_ml(self, data: NDArray) -> Point | None:
        if not self._fixed_totals() or (free := free_simplex(self, self.parameters.probs)) is None:
            return None
        return {free.name: data / data.sum(axis=-1, keepdims=True)}

    def figures(self, result: Any) -> dict[str, Any]:
        figures = super().figures(result)
        if len(self.value) == 3 and (prior := fixed_prior(self.model, self.parameters.probs, pm.Dirichlet)):
            figure = plots.simplex_panels(self.cell_labels(), self.value, prior[1][0])
            figures["Prior, likelihood and posterior on the simplex"] = figure
        return figures


class TallyRV(SimulatedRV):
    likelihood = MultinomialLikelihood
    name = "multinomial"
    signature = "(c),()->(c)"
    dtype = "int64"
    _print_name = ("Multinomial", "\\operatorname{Multinomial}")

    def simulate(self, rng: np.random.Generator, probs: NDArray, n: NDArray) -> NDArray:
        return rng.multinomial(n, probs / probs.sum())

    def log_density(self, value: Variable, probs: Variable, n: Variable) -> Variable:
        return MultinomialDensity()(value, probs, pt.zeros_like(value), n[None])


class Tally(pm.Discrete):
    """The multinomial counts of ``n`` individuals, each one unit to LOO, BIC and the bootstrap."""

    rv_op = TallyRV()

    @classmethod
    def dist(cls, probs: Any, n: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(probs), pt.as_tensor(n)], **kwargs)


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

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> fit = lb.fit_ml(lb.multinomial({"AA": 81, "Aa": 18, "aa": 1}))
    >>> fit.estimates["probs"].to_series().round(2).to_dict()
    {'AA': 0.81, 'Aa': 0.18, 'aa': 0.01}
    """
    counts = load_counts(counts)
    if groups is not None or is_count_table(counts):
        return table_model(count_table(counts, groups), probs, None, name)
    values, labels = category_counts(counts, "counts")
    with building(name) as model:
        category = dimension("category", labels)
        p = parameter(
            "probs", probs, default=lambda: flat_dirichlet(category), support=SIMPLEX, dims=[category]
        )
        observed = data("observed_counts", values, [category])
        Tally("counts", p, observed.sum(), observed=observed, dims=category)
    return model
