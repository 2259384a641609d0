"""A cross-section of every family, which CI runs on each backend.

The figures were recorded from the fast backend, so they show only that the two agree. Each family's own tests
show that they are right.
"""

import numpy as np
import pandas as pd
import pytest

import likebayes_pm as lb

TREE = "((a:0.1,b:0.2):0.1,(c:0.1,d:0.3):0.1,e:0.1);"
COUNTS = [0, 9, 2, 14, 1, 5, 3, 22, 17, 0, 1, 2, 19, 15, 4]


def same(recorded):
    return pytest.approx(recorded, rel=1e-8)


def test_counts_through_the_optimiser_and_nuts():
    model = lb.negative_binomial(COUNTS)
    assert lb.fit_ml(model).log_likelihood == same(-46.284079373947)
    draws = lb.sample(model, draws=500, tune=200, chains=2, random_seed=1, progressbar=False).posterior
    assert float(draws["alpha"].median()) == pytest.approx(0.81, abs=0.1)  # rounding can change the draws


def test_a_variant_scan():
    pytest.importorskip("cyvcf2")
    table = lb.hardy_weinberg_scan(lb.example_data("hapmap_chr22.vcf.gz"), random_seed=1)
    assert table["exact_p"].sum() == same(785.658162042316)


def test_a_markov_chain_whose_op_is_in_the_compiled_density():
    model = lb.markov_chain("ACGTTGCAACGGTACCATGATTACAGGCTA", 1, initial="stationary")
    assert lb.fit_ml(model, starts=1).log_likelihood == same(-36.914794438023485)


def test_a_hidden_markov_model():
    fit = lb.fit_ml(lb.hidden_markov(COUNTS, 2, emission="poisson"), starts=1)
    assert fit.log_likelihood == same(-43.02527300153309)


def test_a_phylogeny():
    rng = np.random.default_rng(0)
    alignment = {taxon: "".join(rng.choice(list("ACGT"), 30)) for taxon in "abcde"}
    model = lb.phylogeny(alignment, TREE, "JC69", branch_length=0.2)
    assert lb.fit_ml(model).log_likelihood == same(-242.1682631725969)


def test_a_pairwise_alignment():
    alignment = lb.align_pair("ACGTTGCAACGGTA", "ACGTGCATCGGTA", distance=0.2, gap_open=0.05, gap_extend=0.4)
    assert alignment.log_probability == same(-32.51233909254082)


def test_a_bayesian_network():
    table = pd.read_csv(lb.example_data("pathway.csv"))
    assert lb.learn_network(table, method="hill_climbing", random_seed=1).score == same(-1506.1958811630363)
