"""Every family's model can be widened, and its own posterior passes the check of given draws."""

import numpy as np
import pytensor
import pytest

import likebayes_pm as lb
from likebayes_pm.inference.evidence.given_draws import posterior_defect
from likebayes_pm.inference.evidence.widening import widened
from likebayes_pm.inference.model import closed_forms as exact
from likebayes_pm.inference.model.pointwise import total_log_likelihood
from likebayes_pm.inference.model.simulation import prior_draws
from tests.calibration.families import FAMILIES

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::likebayes_pm.ReliabilityWarning")]

NAMES = [name for name in FAMILIES if "unknown tree" not in name]


@pytest.mark.parametrize("name", NAMES)
def test_a_width_of_one_changes_nothing(name):
    model, rng = FAMILIES[name](), np.random.default_rng(0)
    same = widened(model, pytensor.shared(1.0))
    assert [rv.name for rv in same.free_RVs] == [rv.name for rv in model.free_RVs]
    if (conjugate := exact.conjugate(same)) is not None:
        assert conjugate.log_evidence == pytest.approx(exact.conjugate(model).log_evidence)
    assert bool(exact.family_starts(same, rng, 1)) == bool(exact.family_starts(model, rng, 1))
    # A uniform prior becomes a beta on (0, 1), so compare the likelihoods that prior draws give.
    ours, theirs = (np.sort(total_log_likelihood(m, prior_draws(m, 200, rng))) for m in (same, model))
    assert theirs[60] <= ours[100] <= theirs[140]


@pytest.mark.parametrize("name", NAMES)
def test_a_familys_own_posterior_is_accepted(name):
    model = FAMILIES[name]()
    posterior = lb.sample(model, 500, random_seed=1, cores=1, progressbar=False, log_likelihood=False)
    assert posterior_defect(model, posterior) is None
