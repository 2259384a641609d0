"""ArviZ's functions take a result first, and ours a model. The slip gets a clear error."""

import pytest

import likebayes_pm as lb


@pytest.mark.parametrize("route", ["loo", "predict", "predictive_check", "evidence", "state_probabilities"])
def test_a_result_in_place_of_the_model_is_refused(route):
    fit = lb.fit_ml(lb.poisson([1, 0, 3]))
    with pytest.raises(lb.InputError, match=r"Expected a pm\.Model, but got Fit"):
        getattr(lb, route)(fit)
