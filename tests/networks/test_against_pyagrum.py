"""Figures recorded from pyAgrum 3.3.1, on the example files pathway.bif and pathway.csv.

The marginals are from ``LazyPropagation(loadBN("pathway.bif"))``. The scores are sums over the nodes of
``BNLearner("pathway.csv").score(node, parents)`` after ``useScoreBIC()`` and so on, turned from bits to nats.
"""

import math

import pytest

import likebayes_pm as lb

PATHWAY = lb.read_network(lb.example_data("pathway.bif"))
MARGINALS = {
    ("stress", "yes"): 0.42374118,
    ("receptor", "on"): 0.77381064,
    ("kinase", "low"): 0.28505242,
    ("kinase", "high"): 0.32824658,
    ("chaperone", "on"): 0.55146268,
    ("cyclin", "on"): 0.35391191,
}


def test_a_query_is_that_of_lazy_propagation():
    found = PATHWAY.query({"growth": "slow", "ligand": "present"})
    # pyAgrum reads a BIF file's numbers in single precision.
    assert math.exp(found.log_evidence) == pytest.approx(0.23858551, abs=1e-7)
    assert found.table[list(MARGINALS)].tolist() == pytest.approx(list(MARGINALS.values()), abs=1e-7)


@pytest.mark.parametrize(
    ("score", "wanted"), [("bic", -1506.195881), ("k2", -1496.154024), ("bdeu", -1511.774116)]
)
def test_scores_are_those_of_the_learner(score, wanted):
    found = lb.score_network(lb.example_data("pathway.csv"), PATHWAY, score=score)
    # pyAgrum has log-gamma tabulated at multiples of 0.01, which BDeu's pseudocounts, such as 1/8, are not.
    assert found == pytest.approx(wanted, abs=1e-3 if score == "bdeu" else 1e-4)
