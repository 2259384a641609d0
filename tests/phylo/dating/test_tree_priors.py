"""The tree priors and soft bounds: recorded densities, total mass by quadrature, and their simulators."""

from itertools import product
from math import factorial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats

import likebayes_pm as lb
from likebayes_pm.core.graphs import interpret, interpret_draws
from likebayes_pm.inference.model.simulation import draws_of

SIX = "(((a,b),c),((d,e),f));"  # its 5 nodes have 6 orders in time
FOUR = "((a,b),(c,d));"


def log_density(dist, ages):
    return interpret([], [pm.logp(dist, np.array(ages, float))])()[0]


# BEAST 1.10.4 on these trees: coalescentLikelihood, and speciationLikelihood with Gernhard's model. It does not
# condition on the topology, so the two differ by a count of histories.
@pytest.mark.parametrize(
    ("growth", "serial", "level"), [(0, -9.38145366, -12.98145366), (0.4, -9.63256366, -14.31491707)]
)
def test_the_coalescent_matches_beast(growth, serial, level):
    tips = {"a": 0.0, "b": 0.4, "c": 1.6, "d": 0.9, "e": 0.6, "f": 0.2}
    found = log_density(lb.Coalescent.dist(SIX, 2.5, growth, tip_ages=tips), [1, 2.5, 1.4, 2.1, 3.7])
    assert found == pytest.approx(serial, abs=1e-7)
    found = log_density(lb.Coalescent.dist(SIX, 2.5, growth), [1, 2.5, 0.4, 2.1, 3.7])
    assert found == pytest.approx(level + np.log(15 * 10 * 6 * 3 / 6), abs=1e-7)


@pytest.mark.parametrize(
    ("rates", "beast"),
    [((0.8, 0, 1), -11.83571776), ((0.8, 0.3, 1), -11.04513428), ((0.8, 0.3, 0.4), -9.74516967)],
)
def test_birth_death_matches_beast(rates, beast):
    found = log_density(lb.BirthDeath.dist(SIX, *rates), [1, 2.5, 0.4, 2.1, 3.7])
    assert found == pytest.approx(beast + np.log(factorial(6) / 6), abs=1e-7)


def mass_and_means(dist, floors=(0, 0), points=24):
    """Gauss-Legendre quadrature over the ages of FOUR, in each of the two orders of its cherries."""
    nodes, weights = np.polynomial.legendre.leggauss(points)
    u = np.array(list(product((nodes + 1) / 2, repeat=3)))
    gaps = u / (1 - u)
    volume = np.prod(list(product(weights / 2, repeat=3)), axis=1) / ((1 - u) ** 2).prod(axis=1)
    ages = np.vstack([(gaps.cumsum(axis=1) + floors[first])[:, [first, 1 - first, 2]] for first in (0, 1)])
    value = pt.tensor(shape=(3,))
    masses = np.tile(volume, 2) * np.nan_to_num(
        np.exp(interpret_draws([value], [pm.logp(dist, value)])(ages)[0])
    )
    return masses.sum(), masses @ np.log(ages) / masses.sum()


PRIORS = {
    "constant": lambda: lb.Coalescent.dist(FOUR, 1.5),
    "growth": lambda: lb.Coalescent.dist(FOUR, 3.0, 0.5),
    "skygrid": lambda: lb.Coalescent.dist(FOUR, [2.0, 4.0, 1.0], grid=[0, 0.5, 2]),
    "Yule": lambda: lb.Yule.dist(FOUR, 0.7),
    "birth-death": lambda: lb.BirthDeath.dist(FOUR, 1.0, 0.6, 0.5),
    "more deaths than births": lambda: lb.BirthDeath.dist(FOUR, 0.5, 0.9, 0.5),
}


@pytest.mark.parametrize("name", PRIORS)
def test_a_prior_integrates_to_one_and_its_simulator_agrees(name):
    dist = PRIORS[name]()
    mass, means = mass_and_means(dist)
    assert mass == pytest.approx(1, abs=2e-3)  # the error of 24 points an axis
    logs = np.log(draws_of(dist, 500, np.random.default_rng(1)))
    assert (abs(logs.mean(axis=0) - means) < 4 * stats.sem(logs)).all()


@pytest.mark.slow
def test_with_dated_tips_the_mass_is_the_probability_of_the_topology():
    # a and b meet before c arrives, at age 1; or else they are the first of the three pairs to meet.
    dist, value = lb.Coalescent.dist("((a,b),c);", 2.0, tip_ages=[0, 0, 1.0]), pt.tensor(shape=(2,))
    x, gap = np.meshgrid((np.arange(150) + 0.5) / 12.5 * 1.25, (np.arange(100) + 0.5) / 5)
    ages = np.column_stack([x.ravel(), np.maximum(x, 1).ravel() + gap.ravel()])
    masses = np.exp(interpret_draws([value], [pm.logp(dist, value)])(ages)[0]) * 0.1 * 0.2
    assert masses.sum() == pytest.approx(1 - 2 / 3 * np.exp(-0.5), rel=2e-3)
    drawn = draws_of(dist, 1000, np.random.default_rng(0))
    assert (abs(drawn.mean(axis=0) - masses @ ages / masses.sum()) < 4 * stats.sem(drawn)).all()


def test_calibrated_birth_death_is_yang_and_rannalas():
    with pm.Model() as model:
        lb.BirthDeath("age", SIX, 1, 1, 0.1, calibrations={"root": (3, 5), "a c": (2, 3)})
    value = model["age"].type()
    density = interpret([value], [pm.logp(model["age"], value)])

    def expected(ab, abc, de, def_, root):
        others = np.array([ab, de, def_])
        below, share = int((others < abc).sum()), (1 + 0.1 * root) / root * abc / (1 + 0.1 * abc)
        orders = factorial(below) / share**below * factorial(3 - below) / (1 - share) ** (3 - below)
        return np.log(orders * np.prod((1 + 0.1 * root) / (root * (1 + 0.1 * others) ** 2)) / 6)

    for ages in ([1, 2.5, 0.4, 2.1, 3.7], [2.19, 2.2, 2.5, 4.4, 4.5]):
        assert density(np.array(ages))[0] == pytest.approx(expected(*ages))
    crossing = [density(np.array([1, 2.5, 0.4, 2.5 + step, 3.7]))[0] for step in (-1e-6, 1e-6)]
    assert crossing[0] == pytest.approx(crossing[1], abs=1e-4)
    assert len(model.potentials) == 2


@pytest.mark.parametrize(("lower", "upper"), [(6, 8), (0, 8), (6, np.inf)])
def test_soft_bounds_leave_their_tails_outside(lower, upper):
    dist, value = lb.SoftBounds.dist(lower, upper), pt.dscalar()
    density = interpret([value], [pt.exp(pm.logp(dist, value))])
    ends = np.unique([0, lower, upper, np.inf])
    masses = [integrate.quad(lambda t: density(t)[0], *ends[i : i + 2])[0] for i in range(len(ends) - 1)]
    assert masses == pytest.approx(
        {(6, 8): [0.025, 0.95, 0.025], (0, 8): [0.975, 0.025]}.get((lower, upper), [0.025, 0.975])
    )
    drawn = draws_of(dist, 2000, np.random.default_rng(0))
    for share in (0.02, 0.5, 0.98):
        below = integrate.quad(lambda t: density(t)[0], 0, np.quantile(drawn, share), points=[6])[0]
        assert below == pytest.approx(share, abs=4 * np.sqrt(share * (1 - share) / 2000))
