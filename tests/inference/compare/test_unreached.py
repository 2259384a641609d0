"""LOO flags a unit that alone rules out some parameter values."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import likebayes_pm as lb


def as_posterior(**draws):
    arrays = {
        name: (("chain", "draw", f"{name}_dim_0")[: x.ndim + 1], x.reshape(2, -1, *x.shape[1:]))
        for name, x in draws.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(arrays)})


def test_loo_flags_the_sites_whose_sightings_fix_their_state():
    seen, rng = np.array([0, 2, 0, 1, 3, 0]), np.random.default_rng(0)
    with pm.Model() as model:
        occupied = pm.Bernoulli("occupied", 0.6, shape=6)
        pm.Binomial("seen", 4, 0.3 * occupied, observed=seen)
    chance = np.where(seen > 0, 1, 0.6 * 0.7**4 / (0.6 * 0.7**4 + 0.4))
    with pytest.warns(lb.ReliabilityWarning, match="LOO is too high"):
        result = lb.loo(model, as_posterior(occupied=rng.binomial(1, chance, (1000, 6))))
    assert result.warning
    np.testing.assert_array_equal(np.isinf(result.pareto_k), seen > 0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::likebayes_pm.ReliabilityWarning")
@pytest.mark.parametrize(("values", "flagged"), [([1, 2, 2.5, 4], [3]), ([1, 2, 4, 4], [])])
def test_loo_flags_the_value_that_alone_sets_a_bound(values, flagged):
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Pareto("top", 2, 1), observed=values)
    top = stats.pareto(6, scale=4).rvs(2000, random_state=0)
    assert list(np.flatnonzero(np.isinf(lb.loo(model, as_posterior(top=top)).pareto_k))) == flagged
