"""The stationary distribution and the matrix exponential, against SciPy and closed forms."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats

from likebayes_pm.core.ops import Pullback
from likebayes_pm.markov.matrices.ops import (
    MatrixExponential,
    Stationary,
    stationary_distribution,
    transition_matrices,
)

seeds = st.integers(0, 10**6)


def generator(moves):
    moves = moves * (1 - np.eye(len(moves)))
    return moves - np.diag(moves.sum(axis=1))


def expm(rates, times):
    return MatrixExponential().run(rates[None], np.zeros(len(times)), times)[0]


AWKWARD = {
    "repeated eigenvalues": generator(np.ones((4, 4))),
    "not diagonalisable": generator(np.eye(4, k=1)),
    "complex eigenvalues": generator(np.roll(np.eye(4), 1, axis=1)),
    "no moves": np.zeros((4, 4)),
    "stiff": generator(np.eye(4, k=1) * 300 + np.eye(4, k=-1) * 0.01),
    "leaking": generator(np.ones((4, 4))) - np.diag([0.0, 1, 2, 3]),
    "growing": generator(np.ones((4, 4))) + np.diag([0.02, -1, 0, 0.05]),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_exponential_and_pullback_match_scipy(name):
    rng = np.random.default_rng(0)
    rates = np.stack([AWKWARD[name], generator(rng.exponential(size=(4, 4)))])
    group, times = np.array([0, 0, 1, 0, 0]), np.array([0.0, 1e-3, 0.7, 0.6, 25.0])
    cotangent = rng.normal(size=(5, 4, 4))
    [found] = MatrixExponential().run(rates, group, times)
    for_rates, for_times = Pullback(MatrixExponential()).run(rates, group, times, cotangent)
    expected = np.zeros_like(rates)
    for t, (g, time) in enumerate(zip(group, times, strict=True)):
        matrix, derivative = linalg.expm_frechet(rates[g].T * time, cotangent[t])
        expected[g] += time * derivative
        np.testing.assert_allclose(found[t], matrix.T, atol=1e-11)
        assert for_times[t] == pytest.approx((cotangent[t] * (rates[g] @ matrix.T)).sum(), abs=1e-9)
    np.testing.assert_allclose(for_rates, expected, atol=1e-9)


@pytest.mark.parametrize("k", [1, 3, 4, 7])  # matrices that fill whole vectors, and that do not
def test_many_times_of_one_matrix_match_scipy(k):
    rng = np.random.default_rng(k)
    rates = generator(rng.exponential(size=(k, k)) * (rng.random((k, k)) < 0.6))
    # Enough for the long series and a part of a batch, with times on both sides of where squaring takes over.
    times = np.r_[0, 1e-9, rng.uniform(0, 24, 43) / max(-rates.min(), 1)]
    inputs, cotangent = (rates[None], np.zeros(45), times), rng.normal(size=(45, k, k))
    [for_rates], for_times = Pullback(MatrixExponential()).run(*inputs, cotangent)
    pairs = [linalg.expm_frechet(rates.T * time, given) for time, given in zip(times, cotangent, strict=True)]
    transposes, derivatives = map(np.array, zip(*pairs, strict=True))
    np.testing.assert_allclose(expm(rates, times), transposes.mT, atol=1e-13)
    np.testing.assert_allclose(for_rates, np.tensordot(times, derivatives, 1), atol=1e-11)
    np.testing.assert_allclose(for_times, (cotangent * (rates @ transposes.mT)).sum(axis=(1, 2)), atol=1e-11)


def test_tiny_probabilities_keep_their_digits_and_impossible_moves_are_zero():
    [matrix] = expm(generator(np.eye(41, k=1)), [0.5])  # a Poisson process, stopped at 40
    np.testing.assert_allclose(matrix[0, :40], stats.poisson.pmf(np.arange(40), 0.5), rtol=1e-12)
    assert not np.tril(matrix, -1).any()


def test_a_very_long_time_gives_the_stationary_distribution():
    rates = generator(np.random.default_rng(1).exponential(size=(5, 5)))
    np.testing.assert_allclose(
        expm(rates, [1e30])[0], np.tile(Stationary().run(rates)[0], (5, 1)), rtol=1e-12
    )


def test_a_slow_move_beside_fast_ones_takes_its_own_time():
    [matrix] = expm(generator(np.array([[0, 1e7, 0], [1e7, 0, 2e-7], [0, 0, 0]])), [1e7])
    assert matrix[0, 2] == pytest.approx(1 - np.exp(-1), rel=1e-9)


def test_a_bad_rate_or_time_gives_nan_for_itself_alone():
    rates = np.stack([generator(np.ones((3, 3))), generator(-np.ones((3, 3))), np.full((3, 3), np.inf)])
    [found] = MatrixExponential().run(rates, [0, 0, 0, 0, 1, 2], [1, -1, np.nan, np.inf, 1, 1])
    np.testing.assert_allclose(found[0], linalg.expm(rates[0]))
    assert np.isnan(found[1:]).all()


@given(seeds, st.integers(1, 7))
def test_chapman_kolmogorov(seed, k):
    rng = np.random.default_rng(seed)
    rates = generator(rng.exponential(size=(k, k)) * (rng.random((k, k)) < 0.5))
    s, t = rng.exponential(2, size=2)
    first, second, both = expm(rates, [s, t, s + t])
    np.testing.assert_allclose(first @ second, both, rtol=1e-11)


@given(seeds, st.integers(2, 7))
def test_stationary_balances_and_its_gradient_matches_differences(seed, k):
    rng = np.random.default_rng(seed)
    moves = rng.exponential(size=(k, k)) * (rng.random((k, k)) < 0.4)
    moves[:, rng.integers(k)] += 0.1  # one closed class; the other states may be transient
    [found] = Stationary().run(moves)
    np.testing.assert_allclose(found @ generator(moves), 0, atol=1e-14)
    assert found.sum() == pytest.approx(1)
    cotangent, direction = rng.normal(size=k), rng.random((k, k))
    [gradient] = Pullback(Stationary()).run(moves, cotangent)
    values = [Stationary().run(moves + h * direction)[0] @ cotangent for h in (0, 1e-6, 2e-6)]
    slope = np.dot([-1.5, 2, -0.5], values) / 1e-6  # one-sided, since rates cannot be negative
    assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-5, abs=1e-7)


def test_stationary_of_sticky_absorbing_and_split_chains():
    np.testing.assert_allclose(Stationary().run([[1, 1e-30], [3e-30, 1]])[0], [0.75, 0.25])
    assert Stationary().run([[1, 0, 0], [0.5, 0.5, 0], [0, 0.5, 0.5]])[0].tolist() == [1, 0, 0]
    assert Stationary().run(np.eye(2))[0].tolist() == [0, 0]


def test_symbolic_forms_give_the_two_state_formulas():
    a, t = pt.dscalar(), pt.dmatrix()
    rates = pt.stack([pt.stack([-a, a]), pt.as_tensor([2.0, -2.0])])
    moved, settled = transition_matrices(rates, t)[0, 1, 0, 1], stationary_distribution(rates[None])[0, 1]
    outputs = [moved, pt.grad(moved, t)[0, 1], settled, pt.grad(settled, a)]
    found = pytensor.function([a, t], outputs, mode="FAST_COMPILE")(1.0, [[9.0, 0.5]])
    np.testing.assert_allclose(found, [(1 - np.exp(-1.5)) / 3, np.exp(-1.5), 1 / 3, 2 / 9])
