"""Pairwise distances."""

import numpy as np
import pytest

import likebayes_pm as lb


def test_distance_formulas():
    rows = {"x": "A" * 100 + "-", "y": "G" * 15 + "C" * 5 + "A" * 80 + "C", "z": "C" * 101, "none": "-" * 101}
    assert lb.pairwise_distances(rows, "p").loc["x", "y"] == pytest.approx(0.2)
    jc = lb.pairwise_distances(rows)
    np.testing.assert_allclose(jc.loc["x"], [0, -0.75 * np.log(1 - 0.2 / 0.75), np.inf, np.nan])
    kimura = -0.5 * np.log(1 - 2 * 0.15 - 0.05) - 0.25 * np.log(1 - 2 * 0.05)
    assert lb.pairwise_distances(rows, "K80").loc["y", "x"] == pytest.approx(kimura)
    np.testing.assert_allclose(lb.pairwise_distances(rows, "K80", kappa=1), jc, rtol=2e-5)


@pytest.mark.parametrize("give_values", [False, True])
def test_distances_recover_the_length_of_a_simulated_path(give_values):
    values = {"kappa": [3, 9], "frequencies": [0.4, 0.3, 0.2, 0.1]}
    drawn = lb.simulate_alignment("(a:0.3,b:0.2);", 200_000, "TN93", random_seed=2, **values)
    found = lb.pairwise_distances(drawn, "TN93", **(values if give_values else {}))
    assert found.loc["a", "b"] == pytest.approx(0.5, abs=0.008)  # three standard errors
