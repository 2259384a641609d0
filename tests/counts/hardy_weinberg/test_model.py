"""Fits and posteriors of one locus, against gene counting, quadrature and simulation."""

import numpy as np
import pymc as pm
import pytest
from matplotlib.figure import Figure
from scipy import stats

import likebayes_pm as lb

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("method", ["em", "gradient"])
def test_abo_by_gene_counting(method):
    """The estimates are the fixed point of gene counting, to four places."""
    fit = lb.fit_ml(
        lb.hardy_weinberg({"A": 186, "B": 38, "AB": 13, "O": 284}, phenotypes="ABO"), method=method
    )
    assert fit.estimates["allele_freq"].values == pytest.approx([0.2136, 0.0501, 0.7363], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("counts", [[83, 13, 4], [10, 80, 10], [30, 20, 0]])
def test_inbreeding_by_every_route(counts):
    model = lb.hardy_weinberg(counts, inbreeding="free")
    saturated = stats.multinomial.logpmf(counts, sum(counts), np.divide(counts, sum(counts)))
    for method in ("auto", "gradient"):
        assert lb.fit_ml(model, method=method).log_likelihood == pytest.approx(saturated, abs=1e-6)
    p, u = np.meshgrid(*[(np.arange(1500) + 0.5) / 1500] * 2)
    least = 1 - 1 / np.maximum(p, 1 - p)
    hets = 2 * p * (1 - p) * (1 - least) * (1 - u)
    grid = stats.multinomial.pmf(
        counts, sum(counts), np.stack([p - hets / 2, hets, 1 - p - hets / 2], axis=-1)
    )
    evidence = lb.evidence(model, random_seed=1)
    assert evidence.log == pytest.approx(np.log(grid.mean()), abs=4 * evidence.se + 1e-3)


@pytest.mark.slow
def test_fst_is_recovered():
    rng = np.random.default_rng(1)
    local = rng.beta(0.3 * 9, 0.7 * 9, 200)
    table = rng.multinomial(50, np.column_stack([local**2, 2 * local * (1 - local), (1 - local) ** 2]))
    model = lb.hardy_weinberg(table, population=range(200))
    posterior = lb.sample(model, random_seed=1, progressbar=False, cores=1)
    assert posterior.posterior["fst"].mean().item() == pytest.approx(
        0.1, abs=3 * posterior.posterior["fst"].std().item()
    )
    low, high = (
        lb.population_frequencies(model, posterior, random_seed=1)
        .sel(allele="A")
        .quantile([0.025, 0.975], "draw")
        .values
    )
    assert 0.9 < ((low < local) & (local < high)).mean() < 0.995


def test_a_de_finetti_diagram_goes_on_the_given_axes():
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert lb.plot_de_finetti([81, 18, 1], ax=right) is figure
    assert right.has_data()
    assert not left.has_data()


def test_population_frequencies_pick_their_locus_by_name():
    with pm.Model() as model:
        lb.hardy_weinberg({"a": [9, 1, 0], "b": [7, 3, 0]}, allele_freq=0.5, fst=0.2, name="first")
        lb.hardy_weinberg({"c": [0, 1, 9], "d": [0, 3, 7]}, allele_freq=0.5, fst=0.2, name="second")
    draws = lb.population_frequencies(model, name="second", random_seed=1)
    assert draws["population"].values.tolist() == ["c", "d"]
    with pytest.raises(lb.InputError, match="'first', 'second'"):
        lb.population_frequencies(model)
