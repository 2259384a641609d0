"""The evidence of hand-written models, against closed forms and quadrature."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats
from scipy.special import betaln

import likebayes_pm as lb
from likebayes_pm.inference.model.data_signature import alignment_offsets, data_signature


def offsets(**models):
    return alignment_offsets({name: data_signature(model) for name, model in models.items()})


def test_an_ab_test_has_one_evidence_however_its_arms_are_written():
    def rows(successes):
        with pm.Model() as model:
            pm.Binomial("y", [200, 210], pm.Beta("p", 2, 8, shape=2), observed=successes)
        return model

    with pm.Model() as apart:
        pm.Binomial("a", 200, pm.Beta("p", 2, 8), observed=20)
        pm.Binomial("b", 210, pm.Beta("q", 2, 8), observed=38)
    with pm.Model() as pooled:
        pm.Binomial("y", 410, pm.Beta("p", 2, 8), observed=58)
    models = {"rows": rows([20, 38]), "apart": apart, "pooled": pooled}
    logs = {name: lb.evidence(models[name]).log + offset for name, offset in offsets(**models).items()}
    two = betaln(22, 188) + betaln(40, 180) - 2 * betaln(2, 8)
    assert logs == pytest.approx({"rows": two, "apart": two, "pooled": betaln(60, 360) - betaln(2, 8)})
    with pytest.raises(lb.ModelError, match="observations differ"):
        offsets(first=rows([20, 38]), second=rows([30, 28]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::likebayes_pm.ReliabilityWarning")
def test_the_evidence_of_a_uniform_with_unknown_bounds():
    y = np.random.default_rng(7).uniform(1, 4, 12)
    with pm.Model() as model:
        pm.Uniform("y", pm.Normal("a", 0, 2), pm.Normal("b", 5, 2), observed=y)

    def joint(b, a):
        return np.exp(-(a**2 + (b - 5) ** 2) / 8) / (8 * np.pi) * (b - a) ** -12

    truth = np.log(integrate.dblquad(joint, -8, y.min(), y.max(), 12, epsabs=0, epsrel=1e-6)[0])
    result = lb.evidence(model, random_seed=1, cores=1)
    assert result.reliable
    assert result.log == pytest.approx(truth, abs=4 * result.se)


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_widening_a_hierarchy_widens_each_level():
    y = np.array([2.0, -1, 4, 0])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("theta", 0, pm.Gamma("tau", 16, 8), shape=4), 3, observed=y)
    tau = np.linspace(0, 15, 3001)
    joint = stats.gamma.pdf(tau, 16, scale=0.25) * stats.norm.pdf(y[:, None], 0, np.hypot(3, 2 * tau)).prod(
        axis=0
    )
    table = lb.prior_sensitivity({"model": model}, [2], random_seed=1)
    assert table.loc[(2, "model"), "log_evidence"] == pytest.approx(
        np.log(np.trapezoid(joint, tau)), abs=0.08
    )
