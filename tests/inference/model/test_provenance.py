"""A result knows the data that it was made with."""

import pytest

import likebayes_pm as lb

pytestmark = pytest.mark.filterwarnings("error")


def test_results_are_refused_after_a_covariate_changes(line, points, tmp_path):
    model = line(*points)
    posterior = lb.sample(model, 200, random_seed=1, progressbar=False)
    lb.save(lb.fit_ml(model), tmp_path / "fit.nc")
    lb.set_data(model, x=points[0] + 0.3)
    for route in (lb.loo, lb.evidence, lambda m, _: lb.load(tmp_path / "fit.nc", m)):
        with pytest.raises(lb.ModelError, match="'x' changed"):
            route(model, posterior)
    posterior.attrs.clear()  # as from pm.sample
    assert lb.evidence(model, posterior, random_seed=1).log == pytest.approx(
        lb.evidence(model, random_seed=2).log, abs=0.04
    )
