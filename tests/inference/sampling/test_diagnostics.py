"""Failures of a sampler are reported."""

import arviz as az
import numpy as np
import pytest

import likebayes_pm as lb

QUIET = {"random_seed": 1, "progressbar": False, "cores": 1}


@pytest.mark.parametrize(
    "setting", [{"max_treedepth": 1}, {"maxdepth": 1}, {"nuts": {"max_treedepth": 1}}], ids=str
)
def test_trajectories_cut_short_are_reported_by_us_and_by_arviz(line_posterior, setting):
    with pytest.warns(lb.ReliabilityWarning) as caught:
        found = lb.sample(line_posterior[0], 200, **QUIET, **setting)
    assert any("maximum tree depth" in str(warning.message) for warning in caught)
    assert found["sample_stats"]["tree_depth"].max() == 1
    cut = int(found["sample_stats"]["reached_max_treedepth"].sum())
    assert f"{cut} of 800 transitions reached the maximum tree depth" in lb.diagnose(found).problems
    _, report = az.diagnose(found, show_diagnostics=False, return_diagnostics=True)
    assert report["treedepth"]["n_max"] == cut > 400
    found["sample_stats"] = (
        found["sample_stats"].to_dataset().rename(reached_max_treedepth="maxdepth_reached")
    )
    assert any("tree depth" in problem for problem in lb.diagnose(found).problems)


def test_an_energy_that_drifts_slowly_is_reported(line_posterior):
    found = line_posterior[1].copy(deep=True)
    before = set(lb.diagnose(found).problems)
    found["sample_stats"]["energy"].values[2] = np.sin(np.arange(1000) / 10)
    [problem] = set(lb.diagnose(found).problems) - before
    assert f"E-BFMI is {float(az.bfmi(found)['energy'].min()):.2f}" in problem
