import numpy as np
import pymc as pm
import pytest

from tests.calibration.families import FAMILIES
from tests.calibration.ranks import LEVEL, worst_quantity

pytestmark = pytest.mark.calibration


@pytest.mark.parametrize("family", FAMILIES)
def test_the_posterior_is_calibrated(family):
    quantity, p_value = worst_quantity(FAMILIES[family]())
    print(f"{family}: p = {p_value:.3g} for {quantity}")
    assert p_value > LEVEL, quantity


def test_the_check_fails_on_a_wrong_likelihood():
    """The simulator draws Poisson counts, but the density takes each to be one larger."""
    with pm.Model() as model:
        pm.CustomDist(
            "y",
            pm.Gamma("rate", 3, 0.5),
            random=lambda rate, rng, size: rng.poisson(rate, size),
            logp=lambda value, rate: pm.logp(pm.Poisson.dist(rate), value + 1),
            dtype="int64",
            observed=pm.Data("counts", np.ones(10, dtype=int)),
        )
    quantity, p_value = worst_quantity(model)
    print(f"wrong likelihood: p = {p_value:.3g} for {quantity}")
    assert p_value < LEVEL
