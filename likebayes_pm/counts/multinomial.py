"""Independent individuals tallied into cells: the multinomial, and what other tallies share with it."""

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
    dirichlet_update,
    fixed_prior,
    log_multinomial_coefficient,
)
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.core.protocols import ClosedForms, Figures, NewData, Point, Resampling, SampleSpace
from likebayes_pm.counts import plots as pictures
from likebayes_pm.counts import simplex_plots as ternary
from likebayes_pm.counts.hardy_weinberg import genotype_kernels as tally_kernels
from likebayes_pm.counts.tables import category_counts
from likebayes_pm.counts.totals import free_simplex, totals_are_fixed


class MultinomialDensity(KernelOp):
    signature = "i8(c),f8(c),i8(c),i8(s)->f8()"
    differentiable = (1,)
    kernels = Kernels(tally_kernels.tally_log_density, pullback=tally_kernels.tally_pullback)


class TallyRV(SimulatedRV):
    likelihood = "likebayes_pm.counts.multinomial:TallyLikelihood"
    name = "tally"
    signature = "(c),()->(c)"
    dtype = "int64"
    _print_name = ("Tally", "\\operatorname{Tally}")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        probs, total = parameters
        return rng.multinomial(total, probs / probs.sum())

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        probs, total = parameters
        return MultinomialDensity()(value, probs, pt.zeros_like(value), total[None])


class Tally(pm.Discrete):
    """The multinomial counts of ``n`` individuals, each one unit to LOO, BIC and the bootstrap."""

    rv_op = TallyRV()

    @classmethod
    def dist(cls, probs: Any, n: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(probs), pt.as_tensor(n)], **kwargs)


class CellLikelihood(Resampling, Figures):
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
        figure = pictures.observed_and_expected(self.cell_labels(), self.value, self.simulated(probs))
        return {"Observed counts and the model's predictions": figure}

    def simulated(self, probs: NDArray) -> NDArray:
        """Data sets for a predictive check, spread evenly over the rows of ``probs``."""
        return pictures.predictive_counts(self.value.sum(), probs)


class TallyLikelihood(CellLikelihood, ClosedForms):
    def cell_probs(self) -> Variable:
        return self.inputs[0]

    def new_data(self, data: Any, **more: Any) -> NewData:
        counts, _ = category_counts(data, "counts", self.cell_labels())
        return NewData({self.data_name(self.observed): counts})

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray | None:
        free = self.free(self.inputs[0])
        return None if free is None else rng.multinomial(self.value.sum(), point[free.name], size=count)

    def _fixed_totals(self) -> bool:
        return totals_are_fixed(self, self.inputs[1], self.value.sum())

    def conjugate(self) -> Conjugate | None:
        if not self._fixed_totals():
            return None
        prior = fixed_prior(self.model, self.inputs[0], pm.Dirichlet)
        if prior is None:
            return None
        name, [concentration] = prior
        return combine([dirichlet_update(name, concentration, self.value)], self.log_orderings())

    def closed_form_ml(self, data: NDArray) -> Point | None:
        if not self._fixed_totals() or (free := free_simplex(self, self.inputs[0])) is None:
            return None
        return {free.name: data / data.sum(axis=-1, keepdims=True)}

    def figures(self, result: Any) -> dict[str, Any]:
        figures = super().figures(result)
        if len(self.value) == 3 and (prior := fixed_prior(self.model, self.inputs[0], pm.Dirichlet)):
            figure = ternary.simplex_panels(self.cell_labels(), self.value, prior[1][0])
            figures["Prior, likelihood and posterior on the simplex"] = figure
        return figures
