"""Default priors are the same however a model divides its data among factory calls."""

import cloudpickle
import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st

import likebayes_pm as lb
from likebayes_pm.core.factory.scales import Spread, scale_sources


def by_group(factory, groups, **keywords):
    with pm.Model() as model:
        for number, values in enumerate(groups):
            factory(values, name=f"group{number}", **keywords)
    return model


def prior_settings(model, prefix=""):
    settings = {v.name: v.get_value()[()] for v in model.data_vars if "_prior_" in v.name}
    return {name.removeprefix(prefix): value for name, value in settings.items() if name.startswith(prefix)}


rng = np.random.default_rng(0)
CASES = {
    "poisson": (lb.poisson, rng.poisson(0.7, (20, 2)), {}),
    "negative_binomial": (lb.negative_binomial, rng.poisson(5, (3, 8)), {}),
    "normal": (lb.normal, rng.normal(10, 2, (5, 4)), {}),
    "multivariate_normal": (lb.multivariate_normal, rng.normal(10, [1, 100], (3, 10, 2)), {}),
    "exponential": (lb.exponential, rng.exponential(3, (6, 3)), {}),
    "gamma": (lb.gamma, rng.gamma(2, 3, (3, 9)), {}),
}


@pytest.mark.parametrize(("factory", "groups", "keywords"), CASES.values(), ids=CASES)
def test_each_group_gets_the_prior_of_the_pooled_data(factory, groups, keywords):
    pooled, divided = factory(np.concatenate(groups), **keywords), by_group(factory, groups, **keywords)
    expected = prior_settings(pooled)
    assert expected
    for number in range(len(groups)):
        found = prior_settings(divided, f"group{number}::")
        assert found.keys() == expected.keys()
        for name in expected:
            assert found[name] == pytest.approx(expected[name], rel=1e-12)


@pytest.mark.parametrize("emission", ["poisson", "normal"])
def test_a_call_for_each_sequence_gets_the_prior_of_all_the_sequences(emission):
    sequences = list(np.random.default_rng(1).poisson(8, (3, 30)))
    together = prior_settings(lb.hidden_markov(sequences, 2, emission=emission))
    apart = prior_settings(by_group(lb.hidden_markov, sequences, states=2, emission=emission), "group0::")
    assert together
    assert apart == pytest.approx(together)


def test_the_evidence_of_alike_groups_is_that_under_one_prior():
    groups = CASES["poisson"][1]
    common = by_group(lb.poisson, groups, rate=pm.Exponential.dist(scale=groups.mean()))
    assert lb.evidence(by_group(lb.poisson, groups)).log == pytest.approx(lb.evidence(common).log, abs=1e-9)


def test_a_group_with_a_fixed_rate_still_counts_and_a_failed_call_does_not():
    with pm.Model() as model:
        lb.poisson([1, 1], name="free")
        lb.poisson([3, 3], rate=2.0, name="fixed")
        with pytest.raises(lb.InputError):
            lb.poisson([9, 9], rate=-1.0, name="failed")
    assert model["free::rate_prior_mean"].get_value() == 2


def test_unlike_quantities_keep_their_own_scales_and_a_pooled_rival_is_refused():
    metres, grams = np.random.default_rng(2).normal([[1.7], [70_000]], [[0.1], [9000]], (2, 12))
    both = by_group(lb.normal, [metres, grams])
    assert prior_settings(both, "group0::") == pytest.approx(prior_settings(lb.normal(metres)))
    with pytest.raises(lb.ModelError, match="different parts of the measurements"):
        lb.compare({"apart": both, "pooled": lb.normal(np.r_[metres, grams])})


def test_a_rival_that_gives_a_factory_only_part_of_the_data_is_refused():
    with pm.Model() as mixed:
        lb.poisson([1, 2, 0])
        pm.Poisson("others", pm.Gamma("other_rate", 2, 1), observed=[4, 5, 3])
    with pytest.raises(lb.ModelError, match="different parts of the counts"):
        lb.compare({"mixed": mixed, "pooled": lb.poisson([1, 2, 0, 4, 5, 3])})


def test_the_record_of_a_scale_survives_copies_of_the_model():
    model = lb.negative_binomial([1, 2, 0, 7])
    assert scale_sources(model) == {"counts": [[10.0]]}
    assert scale_sources(pm.do(model, {"alpha": 2.0})) == scale_sources(model)
    assert scale_sources(cloudpickle.loads(cloudpickle.dumps(model))) == scale_sources(model)


@given(st.lists(st.lists(st.floats(-1e3, 1e3), min_size=1, max_size=6), min_size=1, max_size=5))
def test_pooled_summaries_equal_the_summary_of_the_pooled_values(groups):
    pooled, values = Spread.pooled([Spread.of(np.array(group)) for group in groups]), np.concatenate(groups)
    assert (pooled.count, pooled.mean, pooled.variance) == pytest.approx(
        (len(values), values.mean(), values.var()), abs=1e-8
    )
