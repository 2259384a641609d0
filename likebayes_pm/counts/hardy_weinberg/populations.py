"""Genotype counts of several populations whose allele frequencies have drifted from shared ones."""

from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.conjugate import Conjugate, combine, dirichlet_update, draw_dirichlet, fixed_prior
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.draws import labels_of
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import ClosedForms, Figures, NewData, Point, SampleSpace
from likebayes_pm.counts import plots as pictures
from likebayes_pm.counts.dirichlet_multinomial import RowCoefficients, RowTerms, draw_row_probs, heterogeneity
from likebayes_pm.counts.hardy_weinberg.genotypes import GenotypeProbs, draw_by_sex
from likebayes_pm.counts.hardy_weinberg.locus import Cells, allele_names, reread
from likebayes_pm.counts.totals import free_simplex, totals_are_fixed


class SubpopulationsRV(SimulatedRV):
    likelihood = "likebayes_pm.counts.hardy_weinberg.populations:SubpopulationsLikelihood"
    name = "subpopulations"
    signature = "(k),(),(g,x),(c),(r,s)->(r,c)"
    dtype = "int64"
    _print_name = ("Subpopulations", "\\operatorname{Subpopulations}")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        freq, fst, pairs, sex, totals = parameters
        local = draw_row_probs(rng, np.tile(freq, (len(totals), 1)), np.full(len(totals), dispersion(fst)))
        probs = [GenotypeProbs().run(row, 0.0, pairs, sex)[0] for row in local]
        return np.concatenate([draw_by_sex(rng, p, sex, n, 1) for p, n in zip(probs, totals, strict=True)])

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        freq, fst, pairs, sex, totals = parameters
        alleles, constant = allele_table(value, freq.shape[0], pairs, sex, totals)
        return RowTerms()(alleles, constant, pt.zeros_like(totals[:, 0]), freq[None], dispersion(fst)[None])


def dispersion(fst: Any) -> Any:
    return fst / (1 - fst + 1e-100)


def allele_table(
    value: Variable, alleles: Variable, pairs: Variable, sex: Variable, totals: Variable
) -> tuple[Variable, Variable]:
    """Each population's allele counts, and the log number of lists of alleles behind its genotypes."""
    copies = pt.eq(pairs[:, :2, None], pt.arange(alleles)).sum(axis=1)
    heterozygous = pt.neq(pairs[:, 0], pairs[:, 1]) & (pairs[:, 1] >= 0)
    orderings = RowCoefficients()(value * (1 - sex), totals[:, 0]) + RowCoefficients()(
        value * sex, totals[:, 1]
    )
    return (value[:, :, None] * copies).sum(axis=1), orderings + np.log(2) * (value * heterozygous).sum(
        axis=1
    )


class Subpopulations(pm.Discrete):
    """Population by genotype: Hardy-Weinberg counts, with each population's allele frequencies summed out.

    Those are Dirichlet around ``allele_freq`` with concentration (1 - fst) / fst (Balding and Nichols).
    ``n`` has a row for each population: its numbers of diploids and of hemizygous males.
    """

    rv_op = SubpopulationsRV()

    @classmethod
    def dist(cls, allele_freq: Any, fst: Any, cells: Cells, n: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(x) for x in (allele_freq, fst, *cells, n)], **kwargs)


class SubpopulationsLikelihood(ClosedForms, Figures):
    unit = "population"

    @cached_property
    def cells(self) -> Cells:
        return Cells(*current_values(self.inputs[2:4]))

    def sample_space(self) -> SampleSpace:
        given = "each individual's sex" if self.cells.x_linked else ""
        order = np.argsort(labels_of(self.model, self.rv.name)[1] or np.arange(self.value.shape[1]))
        return SampleSpace(self.value[:, order], discrete=True, ordered=False, given=given)

    def new_data(self, data: Any, **more: Any) -> NewData:
        locus = reread(data, self.model, self.rv, self.cells, **more)
        populations = {self.pointwise_dims(1)[0]: locus.populations or ["new"]}
        return NewData({self.data_name(self.observed): locus.counts}, populations)

    def _fixed_totals(self) -> bool:
        return totals_are_fixed(self, self.inputs[4], self.value @ (self.cells.sex[:, None] == [0, 1]))

    def conjugate(self) -> Conjugate | None:
        if not self._fixed_totals():
            return None
        prior = fixed_prior(self.model, self.inputs[0], pm.Dirichlet)
        if prior is None or self.constant(self.inputs[1]) != 0:
            return None
        alleles, constant = current_values(allele_table(self.observed, self.cells.alleles, *self.inputs[2:]))
        return combine([dirichlet_update(prior[0], prior[1][0], alleles.sum(axis=0))], constant.sum())

    def closed_form_ml(self, data: NDArray) -> Point | None:
        free = free_simplex(self, self.inputs[0])
        if not self._fixed_totals() or free is None or self.constant(self.inputs[1]) != 0:
            return None
        alleles = data.sum(axis=-2) @ self.cells.copies()
        return {free.name: alleles / alleles.sum(axis=-1, keepdims=True)}

    def local_frequencies(self, result: Any, rng: np.random.Generator, least: int) -> xr.DataArray:
        freq, fst = self.at(result, self.inputs[:2])
        count = max(len(freq), len(fst), least)
        prior = freq / np.maximum(dispersion(fst), 1e-30)[:, None]
        posterior = prior[np.arange(count) % len(prior), None] + self.value @ self.cells.copies()
        coords = {
            "draw": np.arange(count),
            "population": list(labels_of(self.model, self.rv.name)[0] or range(len(self.value))),
            "allele": allele_names(self.model, self.rv, self.cells),
        }
        return xr.DataArray(
            draw_dirichlet(rng, np.maximum(posterior, 1e-300), 1)[0], coords, tuple(coords), "population_freq"
        )

    def statistics(self, data: NDArray) -> dict[str, float]:
        return {
            "heterozygotes": float(data.sum(axis=0) @ self.cells.heterozygous()),
            "chi-square between populations": heterogeneity(data @ self.cells.copies()),
        }

    def figures(self, result: Any) -> dict[str, Any]:
        draws = self.local_frequencies(result, np.random.default_rng(0), 1000)
        figure = pictures.population_frequencies(draws, self.value @ self.cells.copies())
        return {"Allele frequencies by population": figure}


@route
def population_frequencies(model: pm.Model, result: Any = None, *, random_seed: Any = None) -> xr.DataArray:
    """Posterior draws of each population's own allele frequencies, which `hardy_weinberg` sums out.

    There is one draw for each of a posterior's, or 4,000 given a fit. The dimensions are ``draw``,
    ``population`` and ``allele``.
    """
    found = [s for s in likelihoods(model) if isinstance(s, SubpopulationsLikelihood)]
    if len(found) != 1:
        raise ModelError(
            f"The model has {len(found)} loci with populations. Give hardy_weinberg(..., population=)."
        )
    least = 1 if isinstance(result, xr.DataTree) else 4000
    return found[0].local_frequencies(result, np.random.default_rng(random_seed), least)
