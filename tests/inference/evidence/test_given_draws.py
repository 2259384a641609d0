"""Draws handed to `loo` or `evidence` are used if they are of the model's posterior, and only then."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.inference.evidence.given_draws import posterior_defect
from likebayes_pm.inference.model.simulation import prior_draws
from tests.inference.evidence_cases import eight_schools, galaxies


def as_tree(draws, chains=4):
    """A bare posterior, with nothing that says where it came from."""
    arrays = {name: np.reshape(v, (chains, -1, *np.shape(v)[1:])) for name, v in draws.items()}
    dims = {
        name: ("chain", "draw", *(f"{name}_dim_{i}" for i in range(v.ndim - 2))) for name, v in arrays.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset({n: (dims[n], v) for n, v in arrays.items()})})


def flat(posterior):
    return {name: v.values.reshape(-1, *v.shape[2:]) for name, v in posterior["posterior"].items()}


EDITS = {
    "uncentred intercept": lambda d: {"intercept": d["intercept"] - 2 * d["slope"]},
    "half a standard deviation off": lambda d: {"sd": d["sd"] + d["sd"].std() / 2},
    "too wide": lambda d: {"slope": d["slope"].mean() + 1.3 * (d["slope"] - d["slope"].mean())},
    "too narrow": lambda d: {name: v.mean() + 0.7 * (v - v.mean()) for name, v in d.items()},
    "no correlation": lambda d: {"slope": d["slope"][::-1]},
    "one chain off": lambda d: {"slope": d["slope"] + (np.arange(4000) < 1000)},
    "one value": lambda d: {name: np.full(4000, v.mean()) for name, v in d.items()},
    "outside the range": lambda d: {"sd": -d["sd"]},
    "not numbers": lambda d: {"sd": np.where(np.arange(4000) == 7, np.nan, d["sd"])},
    "selected": lambda d: {name: v[d["sd"] > np.median(d["sd"])][:1600] for name, v in d.items()},
    "another shape": lambda d: {"slope": np.column_stack([d["slope"]] * 2)},
}


@pytest.mark.parametrize("edit", EDITS)
def test_edited_draws_are_refused(line_posterior, edit):
    model, posterior = line_posterior
    edited = as_tree(flat(posterior) | EDITS[edit](flat(posterior)))
    for route in (lb.loo, lambda *both: lb.evidence(*both, "bridge")):
        with pytest.raises(lb.ModelError, match="not of this model's posterior"):
            route(model, edited)


def test_draws_of_the_prior_or_of_other_data_are_refused_or_replaced(line, points, line_posterior):
    model, posterior = line_posterior
    other = lb.sample(line(points[0], points[1] + 0.1), random_seed=1, progressbar=False)
    right = lb.evidence(model, posterior, random_seed=1).log
    for draws in (flat(other), prior_draws(model, 400, np.random.default_rng(0))):
        with pytest.raises(lb.ModelError, match="not of this model's posterior"):
            lb.loo(model, as_tree(draws))
        found = lb.evidence(model, as_tree(draws), random_seed=1)
        assert (found.reliable, found.log) == (True, pytest.approx(right, abs=0.05))
        assert "new ones were made" in found.notes[0]


@pytest.mark.filterwarnings("ignore::likebayes_pm.ReliabilityWarning")
def test_the_models_own_draws_pass_whatever_their_number(line_posterior):
    model, _ = line_posterior
    for seed, draws in enumerate([25, 50, 100, 300, 1000] * 4):
        posterior = lb.sample(model, draws, random_seed=seed, progressbar=False, log_likelihood=False)
        assert posterior_defect(model, as_tree(flat(posterior))) is None


def test_a_conjugate_model_checks_draws_against_its_closed_form():
    with pm.Model() as model:
        pm.Binomial("y", pm.Data("n", 10), pm.Beta("p", 1, 1), observed=9)
    rng = np.random.default_rng(0)
    exact = 9 * np.log(9 / 11) + np.log(1 / 11)
    assert lb.loo(model, as_tree({"p": rng.beta(10, 2, 4000)})).elpd == pytest.approx(exact, abs=0.1)
    assert lb.loo(model, random_seed=1).elpd == pytest.approx(exact, abs=0.1)
    with pytest.raises(lb.ModelError, match="'p' do not follow its exact posterior"):
        lb.loo(model, as_tree({"p": rng.beta(11, 3, 4000)}))


def test_draws_of_a_discrete_parameter_are_checked_without_a_gradient():
    y = np.array([4, 5, 3, 6, 1, 0, 2, 1])
    with pm.Model() as model:
        change = pm.DiscreteUniform("change", 0, 8)
        pm.Poisson("y", pm.math.switch(np.arange(8) < change, 4, pm.Exponential("late", 1)), observed=y)
    sums, counts = (np.append(np.cumsum(v[::-1])[::-1], 0) for v in (y, np.ones(8)))
    late = np.linspace(0, 12, 2000)[:, None, None]
    rates = np.where(np.arange(8) < np.arange(9)[:, None], 4, late)
    weights = (stats.poisson.pmf(y, rates).prod(axis=2) * np.exp(-late[:, 0])).sum(axis=0)
    rng = np.random.default_rng(0)
    change = rng.choice(9, 4000, p=weights / weights.sum())
    draws = {"change": change, "late": rng.gamma(1 + sums[change], 1 / (1 + counts[change]))}
    assert posterior_defect(model, as_tree(draws)) is None
    assert "'late'" in posterior_defect(model, as_tree(draws | {"late": 2 * draws["late"]}))
    assert posterior_defect(model, as_tree(draws | {"change": rng.integers(9, size=4000)})) is not None


def test_too_few_draws_are_replaced_or_flagged(line_posterior):
    model, posterior = line_posterior
    few = posterior.isel(draw=slice(2))
    assert lb.evidence(model, few, random_seed=1).reliable
    assert lb.loo(model, few).warning
    with pytest.warns(lb.ReliabilityWarning, match="8 draws are too few"):
        assert not lb.evidence(model, few, "bridge").reliable


def test_what_holds_no_draws_is_refused(line_posterior):
    model, posterior = line_posterior
    for given in ({"slope": 1.0}, xr.DataTree.from_dict({"prior": posterior["posterior"].to_dataset()})):
        with pytest.raises(lb.InputError, match="holds no posterior draws"):
            lb.loo(model, given)


def bounded_by_the_data():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Gamma("top", 5, 0.5), observed=[1, 2, 3.5, 4])
    return model


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::likebayes_pm.ReliabilityWarning")
@pytest.mark.parametrize(
    "build",
    [
        bounded_by_the_data,
        lambda: eight_schools(centred=True),
        lambda: galaxies(np.random.default_rng(0).normal(20, 2, 30), 2, True),
        lambda: lb.hidden_markov(np.random.default_rng(0).poisson(3, 40), states=2, emission="poisson"),
    ],
)
def test_hard_edges_funnels_and_overlapping_labels_raise_no_false_alarm(build):
    model = build()
    for seed in range(10):
        posterior = lb.sample(model, random_seed=seed, progressbar=False, log_likelihood=False, cores=1)
        assert posterior_defect(model, posterior) is None
