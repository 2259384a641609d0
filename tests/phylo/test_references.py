"""Values from phangorn, IQ-TREE, MrBayes and phastCons."""

import numpy as np
import pymc as pm
import pytest
from scipy.linalg import expm

import likebayes_pm as lb
from likebayes_pm.core.graphs import current_values
from likebayes_pm.markov.forward.hidden_chain import HiddenChain
from likebayes_pm.phylo.distribution import known_tree
from likebayes_pm.phylo.routes import KnownTreeRoutes
from tests.phylo.oracles import generator

LOGLIK = [f"primates.{m}" for m in ("JC69", "K80", "F81", "HKY85", "TN93", "GTR", "GTR+G4", "GTR+I+G4")]
LOGLIK += [f"DS1.{m}" for m in ("JC69", "HKY85", "GTR+G4", "GTR+I+G4")] + ["DS4.JC69", "DS4.GTR+G4"]
LOGLIK += [f"h3n2_na.{m}" for m in ("JC69", "GTR+G4", "GTR+I+G4")]
LOGLIK += [f"chloroplast.{m}" for m in ("LG", "LG+G4", "WAG")]
SLOW = pytest.mark.slow


def build(shared, case, **parameters):
    files = [shared / case["data"][key] for key in ("alignment", "tree")]
    return lb.phylogeny(*files, case["given"]["model"], **parameters)


def fixed(shared, case):
    given, base = case["given"], case["given"]["model"].split("+")[0]
    exchange = given.get("exchangeabilities", [None] * 6)
    return build(
        shared,
        case,
        branch_length="tree",
        kappa={"K80": exchange[1], "HKY85": exchange[1], "TN93": [exchange[1], exchange[4]]}.get(base),
        exchange_rates=exchange if base == "GTR" else None,
        frequencies=None if base in ("JC69", "K80") else given.get("frequencies"),
        gamma_shape=given["alpha"],
        p_invariant=given["p_invariant"] or None,
    )


@pytest.mark.parametrize("name", LOGLIK)
def test_log_likelihood(shared, reference, name):
    case = reference("phylo", f"loglik.{name}")
    model, expect, tolerance = fixed(shared, case), case["expect"], case["tolerance"]
    assert lb.log_likelihood(model) == pytest.approx(
        expect["log_likelihood"], abs=tolerance["log_likelihood_abs"]
    )
    if "site_log_likelihoods" in expect:
        np.testing.assert_allclose(lb.site_log_likelihoods(model), expect["site_log_likelihoods"], atol=1e-5)
    if "gamma_category_rates" in expect:
        rates = current_values([known_tree(model).parameters.rates])[0]
        np.testing.assert_allclose(rates[0, :4], expect["gamma_category_rates"], atol=1e-6)


@pytest.mark.parametrize("data", ["primates", "DS1"])
@pytest.mark.parametrize("name", ["JC69", *(pytest.param(m, marks=SLOW) for m in ("K80", "HKY85", "GTR+G4"))])
def test_maximum_likelihood(shared, reference, data, name):
    case = reference("phylo", f"ml.{data}.{name}")
    fit, expect = lb.fit_ml(build(shared, case)), case["expect"]
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(expect["log_likelihood"], abs=0.02)
    for theirs, ours, tolerance in [
        ("tree_length", "tree_length", {"rel": 0.03}),
        ("kappa", "kappa", {"rel": 0.03}),
        ("alpha", "gamma_shape", {"rel": 0.03}),
        ("frequencies", "frequencies", {"abs": 0.003}),
        ("exchangeabilities_summing_to_1", "exchange_rates", {"abs": 0.01}),
    ]:
        if theirs in expect:
            assert fit.estimates[ours].values.tolist() == pytest.approx(expect[theirs], **tolerance)


@pytest.mark.parametrize("name", ["HKY85", "GTR+G4"])
def test_ancestral_states(shared, reference, name):
    case = reference("phylo", f"ancestral.primates.{name}")
    found, tree = lb.ancestral_states(fixed(shared, case)), lb.read_tree(shared / case["data"]["tree"])
    for node in case["expect"]["nodes"]:
        sites, expected = zip(*node["probabilities_by_site"].items(), strict=True)
        ours = found.sel(node=tree.mrca(*node["taxa_below"]), site=list(map(int, sites)))
        np.testing.assert_allclose(ours, expected, atol=case["tolerance"]["probability_abs"])


@pytest.mark.parametrize("name", ["short", "long"])
def test_phastcons(shared, reference, name):
    case = reference("phylo", f"phastcons.hmrc.{name}")
    given, expect = case["given"], case["expect"]
    model = lb.phylo_hmm(
        shared / case["data"]["alignment"],
        relative_rate=given["rho"],
        transition=[[1 - given["mu"], given["mu"]], [given["nu"], 1 - given["nu"]]],
        **lb.read_tree_model(shared / case["data"]["neutral_model"]),
    )
    np.testing.assert_allclose(
        lb.state_probabilities(model)[:, 0], np.loadtxt(shared / expect["posterior_file"]), atol=1e-3
    )
    edges = np.flatnonzero(np.diff(lb.viterbi(model) == 0, prepend=False, append=False))
    assert edges.reshape(-1, 2).tolist() == expect["elements"]
    # The printed matrix is rounded, and its first row sums to 1e-6. phastCons uses it as it is, so that its
    # probabilities sum to more than 1, which adds 0.02 here. Direct pruning gives both figures.
    printed = np.array(given["rate_matrix"])
    assert two_rates(shared, case, printed) == pytest.approx(expect["log_likelihood"], abs=0.001)
    assert two_rates(shared, case, generator(printed)) == pytest.approx(lb.log_likelihood(model), abs=0.001)


def two_rates(shared, case, matrix):
    given, alignment = case["given"], lb.read_alignment(shared / case["data"]["alignment"])
    columns, rows = np.unique(alignment.codes, axis=1, return_inverse=True)
    tree, emissions = lb.as_tree(given["newick"]).select(alignment.taxa), []
    for rate in (given["rho"], 1):
        below = np.concatenate([alignment.meanings[columns], np.ones((3, columns.shape[1], 4))])
        for node, parent in enumerate(tree.parents):
            below[parent] *= below[node] @ expm(matrix * rate * tree.lengths[node]).T
        emissions.append(np.log(below[-1] @ given["frequencies"]))
    mu, nu = given["mu"], given["nu"]
    start, transition = np.array([nu, mu]) / (mu + nu), [[1 - mu, mu], [nu, 1 - nu]]
    return HiddenChain(start, transition, np.transpose(emissions), rows).log_likelihood()


@pytest.mark.parametrize(
    "name", ["DS1.JC69", *(pytest.param(f"primates.{m}", marks=SLOW) for m in ("JC69", "HKY85", "HKY85+G4"))]
)
def test_posterior_and_evidence(shared, reference, name):
    case = reference("phylo", f"posterior.{name}")
    model = build(shared, case, branch_length=pm.Exponential.dist(10))
    result = lb.sample(model, random_seed=1, progressbar=False, cores=1)
    posterior = result["posterior"]
    draws = {
        "log_likelihood": result["log_likelihood"]["alignment"].sum(axis=-1),
        "alpha": posterior.get("gamma_shape"),
    }
    if "frequencies" in posterior:
        draws |= {f"freq_{base}": posterior["frequencies"].sel(character=base) for base in "ACGT"}
    splits = lb.fitted_tree(model, result).splits()
    draws |= {",".join(sorted(side)): posterior["branch_length"][..., b] for b, side in enumerate(splits)}
    for key, expected in (case["expect"]["parameters"] | case["expect"]["branch_lengths"]).items():
        values = draws[key] if key in draws else posterior[key]
        assert values.mean().item() == pytest.approx(expected["mean"], abs=0.15 * expected["sd"]), key
        assert values.std().item() == pytest.approx(expected["sd"], rel=0.12), key
    evidence = lb.evidence(model, result, random_seed=1)
    assert evidence.reliable
    expected = reference("phylo", f"evidence.{name}")["expect"]["log_marginal_likelihood"]
    assert evidence.log == pytest.approx(expected, abs=0.5)


@SLOW
def test_the_default_prior_does_not_inflate_a_large_shallow_tree(shared, reference):
    model = build(shared, reference("phylo", "loglik.h3n2_na.GTR+G4"))
    result = lb.sample(model, 200, tune=200, chains=1, random_seed=1, progressbar=False, log_likelihood=False)
    assert result["posterior"]["tree_length"].mean().item() == pytest.approx(1.08, abs=0.04)


@SLOW
@pytest.mark.parametrize("shape", [0.6, 1e-3])
def test_a_fit_does_not_rest_on_the_plateau_of_tiny_gamma_shapes(shared, monkeypatch, shape):
    starts = KnownTreeRoutes.starts
    monkeypatch.setattr(
        KnownTreeRoutes, "starts", lambda *given: [starts(*given)[0] | {"gamma_shape": shape}]
    )
    fit = lb.fit_ml(
        lb.phylogeny(shared / "data/phylo/DS1.fasta", shared / "data/phylo/DS1.ml.nwk", "HKY85+G4")
    )
    assert fit.log_likelihood == pytest.approx(-6528.865, abs=1e-3)  # the plateau is at -6535.115
    assert fit.point["gamma_shape"] == pytest.approx(0.132, abs=1e-3)
