import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate

from likebayes_pm import InputError
from likebayes_pm.core.checks import as_counts
from likebayes_pm.core.factory.building import building, dimension
from likebayes_pm.core.factory.ordering import is_symmetric
from likebayes_pm.core.factory.parameters import flat_dirichlet, parameter
from likebayes_pm.core.factory.supports import POSITIVE, REAL, SIMPLEX
from likebayes_pm.core.graphs import interpret, interpret_draws

pytestmark = pytest.mark.filterwarnings("error")


def toy(rate="free", probs="free", name="", labels="abc"):
    with building(name) as model:
        dim = dimension("kind", labels)
        parameter("rate", rate, default=lambda: pm.Gamma.dist(2, 1), support=POSITIVE, dims=[dim])
        parameter("probs", probs, default=lambda: flat_dirichlet(dim), support=SIMPLEX, dims=[dim])
    return model


@pytest.mark.parametrize(
    "probs", [[0.2, 0.3, 0.5], {"c": 0.5, "a": 0.2, "b": 0.3}, pd.Series([0.3, 0.5, 0.2], list("bca"))]
)
def test_values_fix_a_parameter_by_label(probs):
    model = toy(rate=2, probs=probs)
    assert model.free_RVs == []
    np.testing.assert_allclose(model["probs"].get_value(), [0.2, 0.3, 0.5])
    np.testing.assert_allclose(model["rate"].get_value(), [2, 2, 2])


def test_one_prior_serves_two_models():
    prior = pm.Exponential.dist(10)
    first, second = toy(rate=prior), toy(rate=prior, labels="ab")
    assert prior.name is None
    assert [interpret([], [m["rate"]])()[0].shape for m in (first, second)] == [(3,), (2,)]


def test_a_beta_prior_on_two_probabilities_is_a_dirichlet():
    rv = toy(probs=pm.Beta.dist(10, 3), labels="ab")["probs"]
    assert isinstance(rv.owner.op, pm.Dirichlet)
    np.testing.assert_array_equal(interpret([], [rv.owner.inputs[-1]])()[0], [10, 3])


def test_named_factories_share_a_variable():
    with pm.Model() as model:
        shared = pm.Gamma("rate", 2, 1)
        assert toy(rate=shared, name="one") is model
        toy(rate=pm.Gamma.dist(2, shared), name="two", labels="xy")
    assert [rv.name for rv in model.free_RVs] == ["rate", "one::probs", "two::rate", "two::probs"]
    assert model.coords == {"one::kind": tuple("abc"), "two::kind": tuple("xy")}


def test_a_failed_factory_leaves_the_model_alone():
    with pm.Model() as model:
        with pytest.raises(InputError):
            toy(probs=[1, 1, 1], name="gene")
        assert (model.free_RVs, model.coords) == ([], {})
        toy(name="gene")
    assert len(model.free_RVs) == 2


def foreign():
    with pm.Model():
        return pm.Gamma("other", 2, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rate": [1, -2, 3]}, r"rate\['b'\] is -2.0"),
        ({"rate": [1, 2]}, r"shape \(2,\)"),
        ({"rate": "fixed"}, "'fixed'"),
        ({"rate": pm.Normal.dist(5, 1)}, "pm.Truncated"),
        ({"rate": pm.Poisson.dist(5)}, "discrete"),
        ({"rate": pm.math.exp(pm.Normal.dist())}, "has no name"),
        ({"rate": pm.Gamma.dist(2, pm.Gamma.dist(2, 1))}, "has no name"),
        ({"rate": foreign()}, "another model"),
        ({"probs": [0.5, 0.5, 0.5]}, "The sum of probs is 1.5"),
        ({"probs": {"a": 0.5, "b": 0.2, "z": 0.3}}, "unknown labels 'z' and lacks 'c'"),
        ({"probs": pm.Dirichlet.dist(np.ones(4))}, r"shape \(4,\)"),
        ({"probs": pm.Beta.dist(1, 1)}, "pm.Dirichlet.dist with 3"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        toy(**arguments)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([1.7, 2.2], r"counts\[0\] is 1.7"),
        ([-1, 2], r"counts\[0\] is -1\."),
        ([1, "x"], r"counts\[1\] is 'x'"),
    ],
)
def test_bad_counts_are_named(counts, message):
    with pytest.raises(InputError, match=message):
        as_counts(counts, "counts")
    assert as_counts([1.0, 2.0], "counts").tolist() == [1, 2]


@pytest.mark.parametrize(
    "prior",
    [
        pm.Normal.dist(1, 2),
        pm.Gamma.dist(2, 1),
        pm.Beta.dist(2, 3),
        pm.TruncatedNormal.dist(0, 1, upper=1),
    ],
)
def test_an_ordered_prior_is_sorted_and_integrates_to_one(prior):
    with building() as model:
        rv = parameter("x", prior, default=None, support=REAL, dims=[dimension("state", 2)], ordered=True)
    draw = interpret([], [rv])()[0]
    assert draw[0] < draw[1]
    grid = np.linspace(-14, 12, 131)
    points = np.stack(np.meshgrid(grid, grid), axis=-1).reshape(-1, 2)
    density = interpret_draws(model.value_vars, [model.logp()], stable=True)
    mass = np.exp(density(points)[0]).reshape(131, 131)
    assert integrate.trapezoid(integrate.trapezoid(mass, grid), grid) == pytest.approx(1, abs=1e-3)


def test_symmetry_of_arguments():
    sticky = np.eye(3) * 4 + 1
    assert is_symmetric(pm.Dirichlet.dist(sticky), (3, 3), (0, 1))
    assert not is_symmetric(np.triu(sticky), (3, 3), (0, 1))
    assert is_symmetric(pm.Gamma.dist(2, 1), (3,), (0,))
    assert not is_symmetric(pm.Gamma.dist([2, 2, 5], 1), (3,), (0,))
    with pm.Model():
        assert is_symmetric(pm.Gamma.dist(2, pm.Gamma("scale", 2, 1)), (3,), (0,))
        assert not is_symmetric(pm.Gamma("rates", 2, 1, shape=3), (3,), (0,))


def test_whole_number_labels_are_labels_too():
    for labels, rate in (([0, 1, 2], pd.Series({2: 7, 1: 6, 0: 5})), ([2, 1, 0], pd.Series([7, 6, 5]))):
        np.testing.assert_array_equal(toy(rate=rate, labels=labels)["rate"].get_value(), [5, 6, 7])
