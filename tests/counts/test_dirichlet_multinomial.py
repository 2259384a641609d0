"""The Dirichlet-multinomial: other programs' fits, and the test of whether groups differ."""

import numpy as np
import pytest

import likebayes_pm as lb


@pytest.mark.parametrize("name", ["dm_str_allele_counts", "dm_twins_gut_genera"])
def test_dirichlet_multinomial_references(shared, reference, name):
    case = reference("counts", name)
    model, expect = lb.dirichlet_multinomial(shared / case["data"][0]), case["expect"]
    k = expect["shape"][1]
    assert lb.log_likelihood(model, probs=np.full(k, 1 / k), concentration=k) == pytest.approx(
        expect["loglik_at_alpha_all_ones"], abs=1e-4
    )
    fit = lb.fit_ml(model)
    assert fit.log_likelihood == pytest.approx(expect["loglik"], abs=1e-4)
    np.testing.assert_allclose(
        fit.estimates["probs"] * fit.estimates["concentration"], expect["alpha"], rtol=1e-3
    )
    assert fit.estimates["overdispersion"].item() == pytest.approx(expect["theta"], rel=1e-3)


def rough_counts(rng, rows):
    """Some categories vary far more between rows than others, as genera do between people."""
    shares = np.exp(rng.normal(size=(rows, 6)) * [0.2, 0.2, 0.5, 1, 2, 3])
    return rng.multinomial(300, shares / shares.sum(axis=1, keepdims=True))


def group_test(table, groups, **settings):
    pooled, grouped = lb.dirichlet_multinomial(table), lb.dirichlet_multinomial(table, groups=groups)
    return lb.likelihood_ratio_test(pooled, grouped, random_seed=0, cores=1, **settings)


def test_groups_of_rows_are_tested_by_permutation_or_if_few_by_bootstrap():
    table = rough_counts(np.random.default_rng(0), 20)
    table[10:, 0] += 3000
    test = group_test(table, ["a"] * 10 + ["b"] * 10, replicates=19)
    assert "permutations" in test.null_distribution
    assert test.p_value == pytest.approx(1 / 20)
    assert "bootstrap" in group_test(table[7:13], list("aaabbb"), replicates=5).null_distribution


@pytest.mark.slow
def test_random_groups_of_rough_counts_are_rejected_at_the_stated_level():
    rng = np.random.default_rng(1)
    tests = [group_test(rough_counts(rng, 40), list("ab" * 20), replicates=19) for _ in range(200)]
    assert sum(test.p_value <= 0.05 for test in tests) <= 19  # three standard errors above 10
