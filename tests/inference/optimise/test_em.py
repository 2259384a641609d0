"""Accelerated EM, and the finish that the families share."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.inference.optimise.em import convergence_rate, maximise_by_em, run_em

pytestmark = pytest.mark.filterwarnings("error")


@given(st.integers(0, 1000))
def test_accelerated_em_never_falls(seed):
    rng = np.random.default_rng(seed)
    densities = stats.poisson.pmf(rng.poisson(rng.choice([2, 3, 5], 200))[:, None], [2, 3, 5])
    calls = []

    def step(point):
        calls.append(point)
        joint = densities * point["weights"]
        return np.log(joint.sum(axis=1)).sum(), {"weights": (joint / joint.sum(axis=1)[:, None]).mean(axis=0)}

    plain = start = {"weights": rng.dirichlet(np.ones(3))}
    point, trace, converged = run_em(step, start)
    for _ in range(len(calls)):
        value, plain = step(plain)
    assert converged
    assert np.all(np.diff(trace) >= 0)
    assert trace[-1] >= value - 1e-6
    assert point["weights"].sum() == pytest.approx(1)


def test_em_is_refused_without_a_step(genotypes):
    with pytest.raises(lb.ModelError, match="no EM step"):
        lb.fit_ml(genotypes([81, 18, 1]), method="em")


def mixture_step(densities):
    """EM for the weights of a mixture whose components have these densities at each observation."""

    def step(point):
        joint = densities * point["weights"]
        totals = joint.sum(axis=1, keepdims=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(totals).sum(), {"weights": (joint / totals).mean(axis=0)}

    return step


def test_a_whole_fit_by_em_is_exact_on_its_boundary():
    # Two components each explain some rows outright; the third is worse than a blend of them everywhere.
    densities = np.repeat([[1, 0, 0.2], [0, 1, 0.2]], [30, 10], axis=0)
    starts = [{"weights": weights} for weights in np.random.default_rng(0).dirichlet(np.ones(3), 3)]
    found = maximise_by_em(mixture_step(densities), starts)
    assert found.point["weights"].tolist() == [pytest.approx(0.75), pytest.approx(0.25), 0]
    assert found.log_likelihood == pytest.approx(30 * np.log(0.75) + 10 * np.log(0.25), abs=1e-10)
    assert (found.n_parameters, found.at_boundary, found.converged) == (2, ("weights",), True)
    assert np.all(np.diff(found.trace) >= 0)
    assert found.maxima == pytest.approx([found.log_likelihood] * 3, abs=1e-5)
    assert maximise_by_em(mixture_step(np.zeros((1, 3))), starts) is None


def test_the_convergence_rate_is_the_fraction_of_missing_information():
    def update(point):  # a normal mean, from 6 values that sum to 12 and 4 that are missing
        return {"mean": (12 + 4 * point["mean"]) / 10}

    assert convergence_rate(update, {"mean": np.array([2.0])}, {"mean": np.ones(1)}) == pytest.approx(0.4)
