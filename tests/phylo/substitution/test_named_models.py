"""The TIM, TVM and TPM families, FreeRate and mtREV."""

import numpy as np
import pytest

import likebayes_pm as lb
from likebayes_pm.phylo.substitution.names import PAIRS, parse_substitution

PRIMATES = lb.read_alignment(lb.example_data("primates.nex"))
TREE = lb.read_tree(lb.example_data("primates.nwk"))


def log_likelihood(substitution, **values):
    return lb.log_likelihood(lb.phylogeny(PRIMATES, TREE, substitution, branch_length=0.1, **values))


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("K81u", "AC=GT AG=CT AT=CG"),
        ("TPM2u", "AC=AT AG=CT CG=GT"),
        ("TPM3u", "AC=CG AG=CT AT=GT"),
        ("TIM", "AC=GT AG AT=CG CT"),
        ("TIM2", "AC=AT AG CG=GT CT"),
        ("TIM3", "AC=CG AG AT=GT CT"),
        ("TVM", "AC AG=CT AT CG GT"),
    ],
)
def test_a_family_is_gtr_with_tied_rates(name, labels):
    rates, frequencies = (
        dict(zip(labels.split(), (1.0, 5.0, 0.6, 9.0, 2.0), strict=False)),
        [0.3, 0.3, 0.1, 0.3],
    )
    six = [next(rate for label, rate in rates.items() if pair in label) for pair in PAIRS]
    assert log_likelihood(name, exchange_rates=rates, frequencies=frequencies) == pytest.approx(
        log_likelihood("GTR", exchange_rates=six, frequencies=frequencies), rel=1e-12
    )


def test_free_rates_are_a_mixture_over_scaled_trees():
    weights, rates = np.array([0.5, 0.3, 0.2]), np.array([0.2, 1.0, 3.0])
    terms = [
        lb.site_log_likelihoods(lb.phylogeny(PRIMATES, TREE, "JC69", branch_length=0.1 * rate))
        for rate in rates
    ]
    found = log_likelihood("JC69+R3", category_weights=weights, category_steps=np.diff(rates, prepend=0))
    assert found == pytest.approx(np.log(weights @ np.exp(terms)).sum(), rel=1e-12)


@pytest.mark.slow
def test_a_fit_with_free_rates_agrees_with_iqtree():
    """IQ-TREE 2.0.7, ``-m TNe+R2 -te TREE -me 0.0001``."""
    fit = lb.fit_ml(lb.phylogeny(PRIMATES, TREE, "TNe+R2"))
    assert (fit.log_likelihood, fit.n_parameters) == (pytest.approx(-5900.6299, abs=1e-3), 25)
    np.testing.assert_allclose(fit.estimates["category_rates"], [0.1745, 2.055], atol=2e-3)
    np.testing.assert_allclose(fit.estimates["category_weights"], [0.5611, 0.4389], atol=2e-3)


@pytest.mark.slow
def test_mtrev_agrees_with_iqtree():
    """IQ-TREE 2.0.7, ``-m mtREV -te TREE -blfix``."""
    sequences = {"a": "ARNDCQEGHILKMFPSTWYV", "b": "SRDDCHEGYVLKLFPTTWYI", "c": "TKNECQDAHIMRMYSSAWFV"}
    model = lb.phylogeny(sequences, "(a:0.1,b:0.3,c:0.5);", "mtREV", branch_length="tree")
    assert lb.log_likelihood(model) == pytest.approx(-128.0222, abs=1e-3)


@pytest.mark.parametrize("name", ["GTR+G4+R3", "GTR+R1", "GTR+R33"])
def test_impossible_categories_are_refused(name):
    with pytest.raises(lb.InputError, match="2 to 32 categories"):
        parse_substitution(name, PRIMATES)
