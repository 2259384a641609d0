"""Likelihoods, decodings, ML estimates and posteriors against hmmlearn, dynamax and posteriordb."""

import json

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import likebayes_pm as lb

slow = pytest.mark.slow


def model_of(case, shared, **more):
    given, path = case["given"], shared / case["data"][0]
    chain = {key: given[key] for key in ("initial", "transition") if isinstance(given.get(key), list)}
    states = len(chain["initial"]) if chain else given["states"]
    if "alphabet" in given:
        [bases] = lb.read_fasta(path).values()
        return lb.hidden_markov(
            bases[: given.get("length")],
            states,
            emission="categorical",
            symbol_probs=given.get("emission"),
            **chain,
        )
    values = pd.read_csv(path)[given["column"]].astype(float)
    values[given.get("missing_positions", [])] = np.nan
    if given["emission"] == "poisson":
        return lb.hidden_markov(values, states, emission="poisson", rate=given.get("mean"), **chain, **more)
    return lb.hidden_markov(
        values, states, emission="normal", mean=given.get("mean"), sd=given.get("sd"), **chain, **more
    )


def close(expected, tolerance, key):
    return pytest.approx(expected, abs=tolerance.get(f"{key}_abs", 0), rel=tolerance.get(f"{key}_rel", 0))


@pytest.mark.parametrize(
    "name",
    [
        *("quakes_poisson2", "quakes_poisson3", "quakes_poisson3_missing", "faithful_gaussian2"),
        *("lambda_categorical2", "chr22_categorical2", "chr22_cpg8", "chr21_first200kb_cpg8"),
        pytest.param("chr21_cpg8", marks=slow),
    ],
)
def test_fixed_parameters(reference, shared, name):
    case = reference(
        "hmm", name.replace("_missing", "_fixed_missing") if "missing" in name else f"{name}_fixed"
    )
    model, expect, tolerance = model_of(case, shared), case["expect"], case["tolerance"]
    pooled = 4 if "cpg8" in name else 1
    path, table = lb.viterbi(model), lb.state_probabilities(model).values
    classes, table = path.values // pooled, table.reshape(len(table), -1, pooled).sum(axis=2)
    assert lb.log_likelihood(model) == close(expect["log_likelihood"], tolerance, "log_likelihood")
    assert path.attrs["log_joint"] == close(expect["viterbi_log_joint"], tolerance, "viterbi_log_joint")
    assert np.bincount(classes).tolist() == expect["viterbi_state_counts"]
    assert np.count_nonzero(np.diff(classes)) == expect["viterbi_switches"]
    assert "".join(map(str, classes[:300])).startswith(expect.get("viterbi_path", ""))
    assert table.sum(axis=0) == close(expect["posterior_state_totals"], tolerance, "posterior_state_totals")
    for step, probabilities in expect["posterior_at"].items():
        assert table[int(step)] == close(probabilities, tolerance, "posterior_at")


def ml_cases():
    for data in ("quakes_poisson2", "quakes_poisson3", "faithful_gaussian2"):
        yield f"{data}_ml_free", "em"
        yield pytest.param(f"{data}_ml_free", "auto", marks=slow)
        yield pytest.param(f"{data}_ml_stationary", "auto", marks=slow)


@pytest.mark.parametrize(("name", "method"), list(ml_cases()))
def test_maximum_likelihood(reference, shared, name, method):
    case = reference("hmm", name)
    model = model_of(case, shared, initial=name.rpartition("_")[2])
    fit, expect, tolerance = lb.fit_ml(model, method=method, random_seed=1), case["expect"], case["tolerance"]
    found = {"mean" if key == "rate" else key: value.values for key, value in fit.estimates.items()}
    found.setdefault("initial", lb.fitted_chain(model, fit).stationary().values)
    assert fit.converged
    assert fit.log_likelihood == close(expect["log_likelihood"], tolerance, "log_likelihood")
    for key in expect.keys() - {"log_likelihood"}:
        assert found[key] == close(np.array(expect[key]), tolerance, key)


@pytest.mark.parametrize("method", ["em", pytest.param("auto", marks=slow)])
def test_maximum_likelihood_of_the_lambda_genome(reference, shared, method):
    case = reference("hmm", "lambda_categorical2_ml")
    fit, expect = lb.fit_ml(model_of(case, shared), method=method, random_seed=1), case["expect"]
    probs, transition = fit.estimates["symbol_probs"].values, fit.estimates["transition"].values
    order = np.argsort(probs[:, 1:3].sum(axis=1))
    assert fit.log_likelihood == pytest.approx(expect["log_likelihood"], abs=0.01)
    assert probs[order] == pytest.approx(np.array(expect["emission"]), abs=0.001)
    assert transition[order][:, order] == pytest.approx(np.array(expect["transition"]), rel=0.05)


@slow
@pytest.mark.parametrize("name", ["hmm_example", "bball_drive_event_1"])
def test_posteriordb(reference, shared, name):
    case = reference("hmm", f"posteriordb_{name}")
    data = json.loads((shared / case["data"][0]).read_text())
    if name == "hmm_example":
        values, own = data["y"], {"mean": pm.Normal.dist([3, 10], 1), "sd": 1}
        where = {"mu": ("mean", np.s_[:])}
    else:
        values = np.column_stack([data["u"], data["v"]])
        own = {
            "mean": pm.Normal.dist([[0], [3]], 1),
            "sd": 0.1,
            "transition": pm.Dirichlet.dist([[4, 2], [2, 4]]),
        }
        where = {"phi": ("mean", np.s_[:, 0]), "lambda": ("mean", np.s_[:, 1])}
    model = lb.hidden_markov(values, 2, emission="normal", initial=[0.5, 0.5], **own)
    posterior = lb.sample(model, random_seed=1, progressbar=False)["posterior"]
    where |= {"theta1": ("transition", np.s_[0]), "theta2": ("transition", np.s_[1])}
    for label, mean in case["expect"]["mean"].items():
        variable, index = where[label[:-3]]
        draws = np.moveaxis(posterior[variable].values, (0, 1), (-2, -1))[index][int(label[-2]) - 1]
        sd = case["expect"]["sd"][label]
        assert draws.mean() == pytest.approx(mean, abs=4 * sd * np.sqrt(1 / az.ess(draws) + 1e-4))
        assert draws.std() == pytest.approx(sd, rel=0.1)


# The tests below need no shared folder. Their figures are from hmmlearn 0.3.3: a PoissonHMM, GaussianHMM or
# CategoricalHMM with these startprob_, transmat_ and emission parameters, on the example data in file order.
CHAIN = {"initial": [0.6, 0.4], "transition": [[0.9, 0.1], [0.3, 0.7]]}
EXAMPLES = {
    "poisson": ("earthquakes.csv", {"column": "count", "rate": [15, 26]}),
    "normal": ("faithful.csv", {"column": "waiting", "mean": [55, 80], "sd": [6, 5]}),
    "categorical": ("alofi_rain.csv", {"symbol_probs": [[0.7, 0.2, 0.1], [0.2, 0.3, 0.5]]}),
}


@pytest.mark.parametrize(
    ("emission", "score", "log_joint", "steps_in_state_1", "expected_steps"),
    [  # score(y), decode(y)[0], decode(y)[1].sum() and predict_proba(y)[:, 1].sum()
        ("poisson", -345.3240421378, -352.5947845758, 43, 40.0318012990),
        ("normal", -1207.8013840055, -1214.9221935028, 175, 174.3648591483),
        ("categorical", -1079.8331231566, -1213.5236004436, 349, 374.1415691974),
    ],
)
def test_the_example_data_agree_with_hmmlearn(emission, score, log_joint, steps_in_state_1, expected_steps):
    file, options = EXAMPLES[emission]
    model = lb.hidden_markov(lb.example_data(file), 2, emission=emission, **CHAIN, **options)
    path = lb.viterbi(model)
    assert lb.log_likelihood(model) == pytest.approx(score, abs=1e-8)  # both are exact up to rounding
    assert path.attrs["log_joint"] == pytest.approx(log_joint, abs=1e-8)
    assert path.values.sum() == steps_in_state_1
    assert lb.state_probabilities(model).values[:, 1].sum() == pytest.approx(expected_steps, abs=1e-8)


def test_the_earthquake_fit_agrees_with_hmmlearn():
    # PoissonHMM(2, init_params="", n_iter=5000, tol=1e-12).fit(y), from the values above
    model = lb.hidden_markov(lb.example_data("earthquakes.csv"), 2, emission="poisson", column="count")
    fit = lb.fit_ml(model, method="em")
    assert fit.log_likelihood == pytest.approx(-341.8787010, abs=1e-6)
    np.testing.assert_allclose(fit.estimates["rate"], [15.420763, 26.018238], rtol=1e-4)
    np.testing.assert_allclose(np.diag(fit.estimates["transition"]), [0.928374, 0.880966], rtol=1e-4)
