"""With many alleles, a p-value has no floor and the Bayes factor has a rival that the data can favour."""

import numpy as np
import pytest
from scipy.special import logsumexp

import likebayes_pm as lb
from likebayes_pm.counts.hardy_weinberg.exact_test import ExactTest, log_bayes_factors
from tests.counts.helpers import write_vcf

pytestmark = pytest.mark.filterwarnings("error")


def genotype_probs(freq, inbreeding):
    i, j = np.triu_indices(freq.shape[-1])
    return (1 + (i != j)) * freq[..., i] * freq[..., j] * (1 - inbreeding) + (i == j) * freq[
        ..., i
    ] * inbreeding


def tables(alleles, people, inbreeding, count=1, evenness=3):
    rng = np.random.default_rng(alleles)
    return rng.multinomial(
        people, genotype_probs(rng.dirichlet(np.full(alleles, evenness), count), inbreeding)
    )


@pytest.mark.parametrize(
    ("alleles", "people", "inbreeding", "males"),
    [
        (2, 1000, 0.3, None),
        (3, 300, 1, None),
        (3, 200, -0.4, None),
        (3, 60, 0.6, [[20, 3, 9]]),
        (4, 60, 0.6, None),
        (8, 12, 1, None),
    ],
)
def test_importance_sampling_agrees_with_enumeration(alleles, people, inbreeding, males):
    table, males = tables(alleles, people, inbreeding, evenness=100), males and np.array(males)
    exact, sampled = (
        ExactTest(way, 20_000, 1).assess(table, males, alleles) for way in ("enumeration", "monte_carlo")
    )
    assert exact.exact_p < 1e-5
    assert abs(sampled.exact_p - exact.exact_p) < 4 * sampled.exact_p_se < 1.2 * sampled.exact_p


def test_sites_without_heterozygotes_all_depart(tmp_path):
    rng = np.random.default_rng(1)
    records = [
        (",".join("C" * j for j in range(1, k)), [f"{a}/{a}" for a in rng.integers(k, size=1000)])
        for k in (2, 3, 4, 6, 10)
    ]
    scan = lb.hardy_weinberg_scan(write_vcf(tmp_path / "a.vcf", records), random_seed=1)
    assert lb.hardy_weinberg_departures(scan)["deficit"].item() == 5
    assert (scan["log10_exact_p"] < -290).all()


def test_at_equilibrium_five_in_a_hundred_are_rejected():
    # With so few replicates, every p-value below 0.1 comes from importance sampling.
    null = tables(8, 80, 0, count=400)
    found = ExactTest("auto", 100, 1).assess(null, None, 8)
    assert (found.exact_p <= 0.05).mean() == pytest.approx(0.05, abs=0.03)  # under three standard errors
    assert (np.fmin(*log_bayes_factors(null, None, found, unseen=False)) > 0).mean() > 0.85


@pytest.mark.parametrize(
    ("alleles", "people", "inbreeding"), [(3, 30, 1), (3, 100, -0.3), (4, 45, 0), (6, 400, 0.2)]
)
def test_the_factor_against_inbreeding_equals_its_integral(alleles, people, inbreeding):
    table = tables(alleles, people, inbreeding, evenness=30)
    found = ExactTest("auto", 1000, 1).assess(table, None, alleles)
    rng, shape = np.random.default_rng(0), found.copies[:, 0] / 2 + 1
    freq = rng.dirichlet(shape, 60_000)
    drawn = rng.uniform(1 - 1 / (1 - freq.min(axis=1)), 1)[:, None]
    equilibrium, inbred = (
        logsumexp(np.log(genotype_probs(freq, f)) @ table[0] - np.log(freq) @ (shape - 1)) for f in (0, drawn)
    )
    factor = log_bayes_factors(table, None, found, unseen=True)[1].item()
    assert factor == pytest.approx(equilibrium - inbred, abs=0.15)  # Laplace's error, and the simulation's


def test_an_inbred_microsatellite_is_not_called_in_equilibrium(shared):
    lines = (shared / "data/counts/nancycats.gen").read_text().splitlines()[10:]
    calls = [line.split()[-1] for line in lines if "," in line]
    found = lb.hardy_weinberg_test(
        [f"{call[:2]}/{call[2:]}" for call in calls], replicates=10_000, random_seed=1
    )
    assert found.log_bayes_factor == pytest.approx(-24.5, abs=0.1)  # by bridge sampling
    assert found.log_evidence - found.log_evidence_free > 100
    assert "against inbreeding" in repr(found)
    assert found.exact_p < 1e-7
