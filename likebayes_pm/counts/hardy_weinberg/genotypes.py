"""The distribution of genotype or phenotype counts at one locus, and its closed forms."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable
from pytensor.graph.basic import equal_computations
from scipy.special import xlogy

from likebayes_pm.core.conjugate import (
    Conjugate,
    combine,
    dirichlet_update,
    fixed_prior,
    log_multinomial_coefficient,
)
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.draws import labels_of
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.core.protocols import ClosedForms, EMStep, NewData, Point, SampleSpace
from likebayes_pm.counts import plots as pictures
from likebayes_pm.counts import simplex_plots as ternary
from likebayes_pm.counts.hardy_weinberg import genotype_kernels as tally_kernels
from likebayes_pm.counts.hardy_weinberg.locus import Cells, reread
from likebayes_pm.counts.multinomial import CellLikelihood, MultinomialDensity
from likebayes_pm.counts.totals import free_simplex, totals_are_fixed


class GenotypeProbs(KernelOp):
    signature = "f8(k),f8(),i8(g,x),i8(c)->f8(c)"
    differentiable = (0, 1)
    kernels = Kernels(tally_kernels.genotype_probs, pullback=tally_kernels.genotype_pullback)


def draw_by_sex(
    rng: np.random.Generator, probs: NDArray, sex: NDArray, totals: NDArray, size: int
) -> NDArray:
    """``size`` tallies with the given number of each sex. ``probs`` has one row, or one for each tally."""
    parts = [(probs[..., sex == s], total) for s, total in enumerate(totals) if (sex == s).any()]
    draws = [rng.multinomial(total, p / p.sum(axis=-1, keepdims=True), size=size) for p, total in parts]
    return draws[0] if len(draws) == 1 else np.concatenate(draws, axis=-1)


class HardyWeinbergRV(SimulatedRV):
    likelihood = "likebayes_pm.counts.hardy_weinberg.genotypes:HardyWeinbergLikelihood"
    name = "hardy_weinberg"
    signature = "(k),(),(g,x),(c),(s)->(c)"
    dtype = "int64"
    _print_name = ("HardyWeinberg", "\\operatorname{HardyWeinberg}")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        [probs] = GenotypeProbs().run(*parameters[:4])
        return draw_by_sex(rng, probs, parameters[3], parameters[4], 1)[0]

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        return MultinomialDensity()(value, GenotypeProbs()(*parameters[:4]), *parameters[3:])


class HardyWeinberg(pm.Discrete):
    """Genotype counts of ``n`` individuals, in the order 11, 12, ..., 1k, 22, 23, ..., kk.

    `hardy_weinberg` passes ``cells`` for phenotypes and X-linked loci, with ``n`` as (females, males).
    """

    rv_op = HardyWeinbergRV()

    @classmethod
    def dist(
        cls, allele_freq: Any, n: Any, inbreeding: Any = 0.0, cells: Cells | None = None, **kwargs: Any
    ) -> Variable:
        freq = pt.as_tensor(allele_freq)
        if cells is None:
            cells = Cells.codominant(int(pt.get_vector_length(freq)))
        inputs = [freq, inbreeding, cells.pairs, cells.sex, pt.atleast_1d(pt.as_tensor(n))]
        return super().dist([pt.as_tensor(x) for x in inputs], **kwargs)


def min_inbreeding(freq: Any) -> Any:
    """The inbreeding coefficient at which the rarest allele has no homozygotes."""
    return 1 - 1 / (1 - freq.min(axis=-1))


def spans_all_inbreeding(rv: Variable, freq: Variable) -> bool:
    """Whether ``rv`` has the default prior, whose range holds every value that ``freq`` allows."""
    if not isinstance(rv.owner.op, pm.Uniform):
        return False
    lower, upper = rv.owner.op.dist_params(rv.owner)
    return equal_computations([lower], [min_inbreeding(freq)]) and getattr(upper, "data", None) == 1


class HardyWeinbergLikelihood(CellLikelihood, ClosedForms, EMStep):
    @cached_property
    def cells(self) -> Cells:
        return Cells(*current_values(self.inputs[2:4]))

    @cached_property
    def totals(self) -> NDArray:
        return np.bincount(self.cells.sex, self.value).astype(np.int64)

    @cached_property
    def inbreeding(self) -> NDArray | None:
        """Its value, if it is fixed."""
        return self.constant(self.inputs[1])

    @cached_property
    def freq_name(self) -> str | None:
        """The name of the allele frequencies, if they are free to range over the whole simplex."""
        free = free_simplex(self, self.inputs[0])
        return None if free is None else free.name

    def cell_probs(self) -> Variable:
        return GenotypeProbs()(*self.inputs[:4])

    def log_orderings(self) -> float:
        return sum(log_multinomial_coefficient(self.value[self.cells.sex == s]) for s in (0, 1))

    def sample_space(self) -> SampleSpace:
        return replace(super().sample_space(), given="each individual's sex" if self.cells.x_linked else "")

    def new_data(self, data: Any, **more: Any) -> NewData:
        counts = reread(data, self.model, self.rv, self.cells, **more).single("This model")
        return NewData({self.data_name(self.observed): counts})

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray:
        if self.freq_name is not None and self.inbreeding is not None:
            freq, inbreeding = point[self.freq_name], self.inbreeding
        else:
            [freq], [inbreeding] = self.at(point, self.inputs[:2])
        [probs] = GenotypeProbs().run(freq, inbreeding, *self.cells)
        return draw_by_sex(rng, probs, self.cells.sex, self.totals, count)

    def simulated(self, probs: NDArray) -> NDArray:
        probs = pictures.repeated(probs)
        return draw_by_sex(np.random.default_rng(0), probs, self.cells.sex, self.totals, len(probs))

    def _fixed_totals(self) -> bool:
        return totals_are_fixed(self, self.inputs[4], self.totals)

    def conjugate(self) -> Conjugate | None:
        if not self._fixed_totals():
            return None
        prior = fixed_prior(self.model, self.inputs[0], pm.Dirichlet)
        if prior is None or self.inbreeding != 0 or not self.cells.transparent:
            return None
        name, [concentration] = prior
        update = dirichlet_update(name, concentration, self.value @ self.cells.copies())
        return combine([update], self.log_orderings() + np.log(2) * self.value @ self.cells.heterozygous())

    def closed_form_ml(self, data: NDArray) -> Point | None:
        if not self._fixed_totals():
            return None
        if self.freq_name is None or not self.cells.transparent:
            return None
        copies = self.cells.copies().astype(float)
        data = data.astype(float)
        freq = (data @ copies) / (data @ copies.sum(axis=1))[:, None]
        if self.inbreeding is not None:
            return {self.freq_name: freq} if self.inbreeding == 0 else None
        free = self.free(self.inputs[1])
        if free is None or data.shape[-1] != 3 or not spans_all_inbreeding(free, self.inputs[0]):
            return None
        expected = 2 * freq[:, 0] * freq[:, 1] * data.sum(axis=-1)
        ratio = np.divide(data @ self.cells.heterozygous(), expected, np.ones(len(data)), where=expected > 0)
        return {self.freq_name: freq, free.name: np.maximum(1 - ratio, min_inbreeding(freq))}

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        if self.freq_name is None or self.inbreeding is None or self.inbreeding >= 0:
            return []
        size = self.cells.alleles  # equal frequencies allow the most negative inbreeding
        return [{self.freq_name: np.full(size, 1 / size)}] * (count or 1)

    def em_step(self) -> Callable[[Point], tuple[float, Point]] | None:
        """Gene counting: share each phenotype among its genotypes, then count their alleles."""
        name = self.freq_name
        if name is None or self.inbreeding != 0:
            return None
        cell, apart, constant = self.cells.pairs[:, 2], self.cells.apart(), self.log_orderings()
        copies = apart.copies()

        def step(point: Point) -> tuple[float, Point]:
            [hidden] = GenotypeProbs().run(point[name], 0.0, *apart)
            seen = np.bincount(cell, hidden)
            alleles = (self.value[cell] * hidden / np.where(seen > 0, seen, 1)[cell]) @ copies
            return constant + xlogy(self.value, seen).sum(), {name: alleles / alleles.sum()}

        return step

    def statistics(self, data: NDArray) -> dict[str, float]:
        mixed = {"heterozygotes": float(data @ self.cells.heterozygous())} if self.cells.transparent else {}
        return mixed | super().statistics(data)

    def figures(self, result: Any) -> dict[str, Any]:
        figures = super().figures(result)
        if self.cells.transparent and len(self.value) == 3:
            [probs] = self.at(result, [self.cell_probs()], max_draws=2000)
            [labels] = labels_of(self.model, self.rv.name)
            figures["De Finetti diagram"] = ternary.de_finetti(
                labels or ("AA", "Aa", "aa"), self.value, probs
            )
        return figures
