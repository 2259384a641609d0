"""The Balding-Nichols model: genotype counts of populations that have drifted from shared allele frequencies."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.conjugate import Conjugate, combine, dirichlet_posterior, draw_dirichlet
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.draws import labels_of
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.likelihoods import find_likelihood, likelihoods
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import ClosedForms, Figures, NewData, Point, SampleSpace
from likebayes_pm.core.seeds import generator
from likebayes_pm.counts.closed_forms import free_simplex, totals_are_fixed
from likebayes_pm.counts.dirichlet_multinomial import RowCoefficients, RowTerms, draw_row_probs, heterogeneity
from likebayes_pm.counts.hardy_weinberg import plots
from likebayes_pm.counts.hardy_weinberg.genotypes import GenotypeProbs, draw_by_sex
from likebayes_pm.counts.hardy_weinberg.loci.distribution import ManyLociLikelihood
from likebayes_pm.counts.hardy_weinberg.locus import Cells, LocusLikelihood


def _dispersion(fst: Any) -> Any:
    """1 / concentration, kept finite at F_ST = 1."""
    return fst / (1 - fst + 1e-100)


def _allele_counts(
    value: Variable, alleles: Variable, pairs: Variable, sex: Variable, totals: Variable
) -> tuple[Variable, Variable]:
    """Each population's allele counts, and the log number of lists of alleles behind its genotypes."""
    copies = pt.eq(pairs[:, :2, None], pt.arange(alleles)).sum(axis=1)
    heterozygous = pt.neq(pairs[:, 0], pairs[:, 1]) & (pairs[:, 1] >= 0)
    of_diploids = RowCoefficients()(value * (1 - sex), totals[:, 0])
    of_males = RowCoefficients()(value * sex, totals[:, 1])
    log_lists = of_diploids + of_males + np.log(2) * (value * heterozygous).sum(axis=1)
    return (value[:, :, None] * copies).sum(axis=1), log_lists


class SubpopulationsLikelihood(LocusLikelihood, ClosedForms, Figures):
    unit = "population"

    def sample_space(self) -> SampleSpace:
        order = np.argsort(labels_of(self.model, self.rv.name)[1] or np.arange(self.value.shape[1]))
        return SampleSpace(self.value[:, order], discrete=True, ordered=False, given=self.conditions_on)

    def new_data(self, data: Any, **more: Any) -> NewData:
        locus = self.read(data, **more)
        populations = {self.pointwise_dims(1)[0]: locus.populations or ["new"]}
        return NewData({self.data_name(self.observed): locus.counts}, populations)

    def _fixed_totals(self) -> bool:
        return totals_are_fixed(self, self.parameters.totals, self.cells.totals(self.value))

    def conjugate(self) -> Conjugate | None:
        given = self.parameters
        if not self._fixed_totals() or self.constant(given.fst) != 0:
            return None
        counts = _allele_counts(self.observed, self.cells.alleles, given.pairs, given.sex, given.totals)
        alleles, log_lists = current_values(counts)
        return combine(
            [dirichlet_posterior(self.model, given.allele_freq, alleles.sum(axis=0))], log_lists.sum()
        )

    def closed_form_ml(self, data: NDArray) -> Point | None:
        free = free_simplex(self, self.parameters.allele_freq)
        if not self._fixed_totals() or free is None or self.constant(self.parameters.fst) != 0:
            return None
        alleles = data.sum(axis=-2) @ self.cells.copies()
        return {free.name: alleles / alleles.sum(axis=-1, keepdims=True)}

    def local_frequencies(self, result: Any, rng: np.random.Generator, min_draws: int) -> xr.DataArray:
        allele_freq, fst = self.at(result, [self.parameters.allele_freq, self.parameters.fst])
        count = max(len(allele_freq), len(fst), min_draws)
        prior = allele_freq / np.maximum(_dispersion(fst), 1e-30)[:, None]
        posterior = prior[np.arange(count) % len(prior), None] + self.value @ self.cells.copies()
        coords = {
            "draw": np.arange(count),
            "population": list(labels_of(self.model, self.rv.name)[0] or range(len(self.value))),
            "allele": self.alleles,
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
        figure = plots.population_frequencies(draws, self.value @ self.cells.copies())
        return {"Allele frequencies by population": figure}


class SubpopulationsRV(SimulatedRV):
    likelihood = SubpopulationsLikelihood
    name = "subpopulations"
    signature = "(k),(),(g,x),(c),(r,s)->(r,c)"
    dtype = "int64"
    _print_name = ("Subpopulations", "\\operatorname{Subpopulations}")

    def simulate(
        self,
        rng: np.random.Generator,
        allele_freq: NDArray,
        fst: NDArray,
        pairs: NDArray,
        sex: NDArray,
        totals: NDArray,
    ) -> NDArray:
        local = draw_row_probs(
            rng, np.tile(allele_freq, (len(totals), 1)), np.full(len(totals), _dispersion(fst))
        )
        probs = [GenotypeProbs().run(row, 0.0, pairs, sex)[0] for row in local]
        return np.concatenate([draw_by_sex(rng, p, sex, n, 1) for p, n in zip(probs, totals, strict=True)])

    def log_density(
        self,
        value: Variable,
        allele_freq: Variable,
        fst: Variable,
        pairs: Variable,
        sex: Variable,
        totals: Variable,
    ) -> Variable:
        alleles, constant = _allele_counts(value, allele_freq.shape[0], pairs, sex, totals)
        return RowTerms()(
            alleles, constant, pt.zeros_like(totals[:, 0]), allele_freq[None], _dispersion(fst)[None]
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


@route
def population_frequencies(
    model: pm.Model, result: Any = None, *, name: str | None = None, random_seed: Any = None
) -> xr.DataArray:
    """Posterior draws of each population's own allele frequencies, which `hardy_weinberg` sums out.

    Parameters
    ----------
    model, result
        A model of one locus in several populations, and its posterior or fit.
    name
        Picks one locus, if the model has a call of the factory for each of several.
    random_seed
        For the draws.

    Returns
    -------
    DataArray
        By ``draw``, ``population`` and ``allele``. There is one draw for each of a posterior's, or 4,000 for a fit.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.hardy_weinberg({"north": [81, 18, 1], "hill": [25, 50, 25]}, allele_freq=0.7, fst=0.2)
    >>> draws = lb.population_frequencies(model, random_seed=1)
    >>> draws.sel(allele="A").mean("draw").values.round(2).tolist()
    [0.9, 0.5]
    """
    kinds = {type(found) for found in likelihoods(model, Figures)} if isinstance(model, pm.Model) else set()
    if kinds == {ManyLociLikelihood}:
        raise ModelError(
            "population_frequencies takes a model of one locus. For many loci, "
            "hardy_weinberg_scan(genotypes, by_allele=True) gives each population's frequencies, with intervals."
        )
    locus = find_likelihood(model, SubpopulationsLikelihood, name, "Hardy-Weinberg locus with populations")
    min_draws = 1 if isinstance(result, xr.DataTree) else 4000
    return locus.local_frequencies(result, generator(random_seed), min_draws)
