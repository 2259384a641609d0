"""The strict clock."""

import numpy as np
import pymc as pm
import pytest

import likebayes_pm as lb
from likebayes_pm.core.graphs import interpret
from likebayes_pm.core.ops import Pullback
from likebayes_pm.phylo.clock import AgesFromRatios, age_limits
from tests.phylo.oracles import finite_difference

SMALL = {"a": "ACGTAC-TGA", "b": "ACGTTCRTGA", "c": "ATGTACGTCA", "d": "GTGTACGNCC"}


def test_ages_from_ratios_and_their_gradient():
    rng, op, tree = np.random.default_rng(6), AgesFromRatios(), lb.as_tree("(((a,b),c,d),(e,f));")
    arrays = [np.array([0.5, 0.8, 0.1, 2.0]), np.zeros(6), tree.parents, *age_limits(tree.parents, {})]
    np.testing.assert_allclose(op.run(*arrays)[0], [0.8, 1.6, 0.2, 2.0])
    arrays[1], weights = rng.random(6), rng.normal(size=(2, 4))
    for index, gradient in enumerate(Pullback(op).run(*arrays, *weights)):
        direction = rng.normal(size=gradient.shape)
        expected = finite_difference(lambda *a: (op.run(*a) * weights).sum(), arrays, index, direction)
        assert (gradient * direction).sum() == pytest.approx(expected, rel=1e-7)


def test_the_clock_test(tmp_path):
    even = "(((a:0.1,b:0.1):0.1,c:0.2):0.1,(d:0.15,e:0.15):0.15);"
    trees = (even, even.replace("a:0.1", "a:0.25"))
    tests = [lb.clock_test(lb.simulate_alignment(tree, 2000, random_seed=3), even, "JC69") for tree in trees]
    assert [test.df for test in tests] == [3, 3]
    assert tests[0].p_value > 0.01 > 1e-6 > tests[1].p_value


def test_the_clock_prior_is_uniform_over_node_ages():
    model = lb.phylogeny(SMALL, "(((a,b),c),d);", "JC69", clock=True, root_age=1)
    lengths = np.array(interpret([], [model["branch_length"]])()[0])
    assert lengths[[0, 4, 5]].sum() == pytest.approx(lengths[3])
    # Ages 0 < y < x < 1 have density 2; the ratios (y / x, x) have the Jacobian x.
    density = interpret([], [pm.logp(model["age_ratio"], np.array([0.3, 0.6])).sum()])()[0]
    assert np.exp(density) == pytest.approx(2 * 0.6)
