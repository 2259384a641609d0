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
    dirichlet_posterior,
    log_multinomial_coefficient,
)
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.draws import labels_of
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.core.protocols import ClosedForms, EMStep, NewData, Point, SampleSpace
from likebayes_pm.counts import plots
from likebayes_pm.counts.closed_forms import free_simplex, totals_are_fixed
from likebayes_pm.counts.hardy_weinberg import genotype_kernels
from likebayes_pm.counts.hardy_weinberg.locus import Cells, LocusLikelihood
from likebayes_pm.counts.hardy_weinberg.plots import de_finetti
from likebayes_pm.counts.multinomial import CellCountsLikelihood, MultinomialDensity


class GenotypeProbs(KernelOp):
    signature = "f8(k),f8(),i8(g,x),i8(c)->f8(c)"
    differentiable = (0, 1)
    kernels = Kernels(genotype_kernels.genotype_probs, pullback=genotype_kernels.genotype_pullback)


def draw_by_sex(
    rng: np.random.Generator, probs: NDArray, sex: NDArray, totals: NDArray, size: int
) -> NDArray:
    """``size`` samples with the given number of each sex. ``probs`` has one row, or one for each sample."""
    parts = [(probs[..., sex == s], total) for s, total in enumerate(totals) if (sex == s).any()]
    draws = [rng.multinomial(total, p / p.sum(axis=-1, keepdims=True), size=size) for p, total in parts]
    return draws[0] if len(draws) == 1 else np.concatenate(draws, axis=-1)


def min_inbreeding(freq: Any) -> Any:
    """The inbreeding coefficient at which the rarest allele has no homozygotes."""
    return 1 - 1 / (1 - freq.min(axis=-1))


def _spans_all_inbreeding(rv: Variable, freq: Variable) -> bool:
    """Whether ``rv`` has the default prior, whose range holds every value that ``freq`` allows."""
    if not isinstance(rv.owner.op, pm.Uniform):
        return False
    lower, upper = rv.owner.op.dist_params(rv.owner)
    return equal_computations([lower], [min_inbreeding(freq)]) and getattr(upper, "data", None) == 1


class HardyWeinbergLikelihood(LocusLikelihood, CellCountsLikelihood, ClosedForms, EMStep):
    @cached_property
    def totals(self) -> NDArray:
        return np.bincount(self.cells.sex, self.value).astype(np.int64)

    @cached_property
    def inbreeding(self) -> NDArray | None:
        """Its value, if it is fixed."""
        return self.constant(self.parameters.inbreeding)

    @cached_property
    def free_freq(self) -> str | None:
        """The name of the allele frequencies, if they are free to range over the whole simplex."""
        free = free_simplex(self, self.parameters.allele_freq)
        return None if free is None else free.name

    def cell_probs(self) -> Variable:
        given = self.parameters
        return GenotypeProbs()(given.allele_freq, given.inbreeding, given.pairs, given.sex)

    def log_orderings(self) -> float:
        return sum(log_multinomial_coefficient(self.value[self.cells.sex == s]) for s in (0, 1))

    def sample_space(self) -> SampleSpace:
        return replace(super().sample_space(), given=self.conditions_on)

    def new_data(self, data: Any, **more: Any) -> NewData:
        counts = self.read(data, **more).single("This model")
        return NewData({self.data_name(self.observed): counts})

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray:
        if self.free_freq is not None and self.inbreeding is not None:
            freq, inbreeding = point[self.free_freq], self.inbreeding
        else:
            [freq], [inbreeding] = self.at(point, [self.parameters.allele_freq, self.parameters.inbreeding])
        [probs] = GenotypeProbs().run(freq, inbreeding, *self.cells)
        return draw_by_sex(rng, probs, self.cells.sex, self.totals, count)

    def simulated(self, probs: NDArray) -> NDArray:
        probs = plots.repeat_draws(probs)
        return draw_by_sex(np.random.default_rng(0), probs, self.cells.sex, self.totals, len(probs))

    def _fixed_totals(self) -> bool:
        return totals_are_fixed(self, self.parameters.n, self.totals)

    def conjugate(self) -> Conjugate | None:
        if not self._fixed_totals() or self.inbreeding != 0 or not self.cells.is_codominant:
            return None
        constant = self.log_orderings() + np.log(2) * self.value @ self.cells.heterozygous()
        alleles = self.value @ self.cells.copies()
        return combine([dirichlet_posterior(self.model, self.parameters.allele_freq, alleles)], constant)

    def closed_form_ml(self, data: NDArray) -> Point | None:
        if not self._fixed_totals() or self.free_freq is None or not self.cells.is_codominant:
            return None
        copies = self.cells.copies().astype(float)
        data = data.astype(float)
        freq = (data @ copies) / (data @ copies.sum(axis=1))[:, None]
        if self.inbreeding is not None:
            return {self.free_freq: freq} if self.inbreeding == 0 else None
        free = self.free(self.parameters.inbreeding)
        if (
            free is None
            or data.shape[-1] != 3
            or not _spans_all_inbreeding(free, self.parameters.allele_freq)
        ):
            return None
        expected = 2 * freq[:, 0] * freq[:, 1] * data.sum(axis=-1)
        ratio = np.divide(data @ self.cells.heterozygous(), expected, np.ones(len(data)), where=expected > 0)
        return {self.free_freq: freq, free.name: np.maximum(1 - ratio, min_inbreeding(freq))}

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        if self.free_freq is None or self.inbreeding is None or self.inbreeding >= 0:
            return []
        size = self.cells.alleles  # equal frequencies allow the most negative inbreeding
        return [{self.free_freq: np.full(size, 1 / size)}] * (count or 1)

    def em_step(self) -> Callable[[Point], tuple[float, Point]] | None:
        """Gene counting: share each phenotype among its genotypes, then count their alleles."""
        name = self.free_freq
        if name is None or self.inbreeding != 0:
            return None
        cell, genotypes, constant = (
            self.cells.pairs[:, 2],
            self.cells.one_per_genotype(),
            self.log_orderings(),
        )
        copies = genotypes.copies()

        def step(point: Point) -> tuple[float, Point]:
            [hidden] = GenotypeProbs().run(point[name], 0.0, *genotypes)
            seen = np.bincount(cell, hidden)
            alleles = (self.value[cell] * hidden / np.where(seen > 0, seen, 1)[cell]) @ copies
            return constant + xlogy(self.value, seen).sum(), {name: alleles / alleles.sum()}

        return step

    def statistics(self, data: NDArray) -> dict[str, float]:
        if not self.cells.is_codominant:
            return super().statistics(data)
        return {"heterozygotes": float(data @ self.cells.heterozygous())} | super().statistics(data)

    def figures(self, result: Any) -> dict[str, Any]:
        figures = super().figures(result)
        if self.cells.is_codominant and len(self.value) == 3:
            [probs] = self.at(result, [self.cell_probs()], max_draws=2000)
            [labels] = labels_of(self.model, self.rv.name)
            figures["De Finetti diagram"] = de_finetti(labels or ("AA", "Aa", "aa"), self.value, probs)
        return figures


class HardyWeinbergRV(SimulatedRV):
    likelihood = HardyWeinbergLikelihood
    name = "hardy_weinberg"
    signature = "(k),(),(g,x),(c),(s)->(c)"
    dtype = "int64"
    _print_name = ("HardyWeinberg", "\\operatorname{HardyWeinberg}")

    def simulate(
        self,
        rng: np.random.Generator,
        allele_freq: NDArray,
        inbreeding: NDArray,
        pairs: NDArray,
        sex: NDArray,
        n: NDArray,
    ) -> NDArray:
        [probs] = GenotypeProbs().run(allele_freq, inbreeding, pairs, sex)
        return draw_by_sex(rng, probs, sex, n, 1)[0]

    def log_density(
        self,
        value: Variable,
        allele_freq: Variable,
        inbreeding: Variable,
        pairs: Variable,
        sex: Variable,
        n: Variable,
    ) -> Variable:
        return MultinomialDensity()(value, GenotypeProbs()(allele_freq, inbreeding, pairs, sex), sex, n)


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
