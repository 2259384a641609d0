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


def test_an_intervention_is_a_query_of_the_network_without_the_node_s_parents():
    # pyAgrum after eraseArc() on each arc into kinase, and with its table filled with 0, 0, 1.
    found = PATHWAY.query({"growth": "slow"}, do={"kinase": "high"})
    assert math.exp(found.log_evidence) == pytest.approx(0.32750001, abs=1e-7)
    wanted = {("receptor", "on"): 0.47500001, ("stress", "yes"): 0.50198473, ("cyclin", "on"): 0.73854961}
    assert found.table[list(wanted)].tolist() == pytest.approx(list(wanted.values()), abs=1e-7)
    rows = PATHWAY.simulate(20_000, do={"kinase": "high"}, random_seed=1)
    assert set(rows["kinase"]) == {"high"}
    assert (rows["growth"] == "slow").mean() == pytest.approx(0.3275, abs=0.014)  # four standard errors
    with pytest.raises(lb.InputError, match="both"):
        PATHWAY.query({"kinase": "low"}, do={"kinase": "high"})


def test_every_question_takes_an_intervention():
    seen, do = {"growth": "slow"}, {"kinase": "high"}
    stress = PATHWAY.query(seen, do=do).marginals["stress"]
    assert PATHWAY.joint("stress", seen, do=do).sel(stress="yes") == pytest.approx(stress["yes"])
    assert PATHWAY.most_probable(seen, "stress", do=do).probability == pytest.approx(max(stress.values()))
    sampled = PATHWAY.gibbs(seen, do=do, random_seed=1).table.loc["stress", "yes"]
    assert sampled["probability"] == pytest.approx(stress["yes"], abs=4 * sampled["mcse"] + 1e-9)


def test_an_intervention_in_a_model_is_that_in_its_network():
    rows, do = PATHWAY.simulate(20, random_seed=1), {"kinase": "high"}
    model = lb.bayesian_network(rows, PATHWAY, tables=PATHWAY.tables)
    found = lb.query_posterior(model, None, {"growth": "slow"}, do=do)
    assert found["mean"]["stress", "yes"] == pytest.approx(0.50198473, abs=1e-7)
    assert math.exp(found.attrs["log_evidence"]) == pytest.approx(0.32750001, abs=1e-7)

    values = {"weight": {("C", "X"): 1.0, ("C", "Y"): 3.0, ("X", "Y"): 2.0}, "intercept": 0.0, "sd": 1.0}
    linear = lb.gaussian_network("C -> X -> Y, C -> Y", **values)
    model = lb.bayesian_network(linear.simulate(20, random_seed=1), linear, **values)
    found = lb.query_posterior(model, None, do={"X": 1.5})
    assert found["mean"]["Y"].tolist() == pytest.approx([3.0, math.sqrt(10)])
    assert found.attrs["log_evidence"] == pytest.approx(0, abs=1e-12)
    assert linear.covariance(do={"X": 1.5}).loc["C", "Y"] == pytest.approx(3.0)


def test_an_intervention_in_a_gaussian_network_removes_the_confounding():
    weights = {("C", "X"): 1.0, ("C", "Y"): 3.0, ("X", "Y"): 2.0}
    network = lb.gaussian_network("C -> X -> Y, C -> Y", weight=weights)
    found = network.query(do={"X": 1.5})
    assert found.marginals["Y"] == pytest.approx({"mean": 3.0, "sd": math.sqrt(10)})
    assert found.log_evidence == pytest.approx(0, abs=1e-12)
    assert network.query({"Y": 4.0}, do={"X": 1.5}).marginals["C"]["mean"] == pytest.approx(0.3)
    rows = network.simulate(10_000, do={"X": 1.5}, random_seed=1)
    assert set(rows["X"]) == {1.5}
    assert rows["Y"].mean() == pytest.approx(3.0, abs=0.13)  # four standard errors


@pytest.mark.parametrize(
    ("score", "wanted"), [("bic", -1506.195881), ("k2", -1496.154024), ("bdeu", -1511.774116)]
)
def test_scores_are_those_of_the_learner(score, wanted):
    found = lb.score_network(lb.example_data("pathway.csv"), PATHWAY, score=score)
    # pyAgrum has log-gamma tabulated at multiples of 0.01, which BDeu's pseudocounts, such as 1/8, are not.
    assert found == pytest.approx(wanted, abs=1e-3 if score == "bdeu" else 1e-4)
