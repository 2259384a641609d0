"""The forward algorithm and decoding against sums over every path, and against each other."""

import itertools
import math

import numpy as np
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.graphs import interpret
from likebayes_pm.markov.forward import log_space as logspace
from likebayes_pm.markov.forward.hidden_chain import HiddenChain, simulate_path
from likebayes_pm.markov.forward.ops import as_leave_one_out, forward_terms
from likebayes_pm.markov.forward.scaled import lanes_for
from likebayes_pm.markov.forward.tables import solver
from likebayes_pm.markov.forward.viterbi import wide_viterbi

seeds = st.integers(0, 2**32)


def random_chain(seed, steps, states=3, matrices=2, symbols=4, zeros=0.25, spread=1.0, starts=0.2):
    """Asymmetric, with impossible moves and starts, missing steps and several sequences."""
    rng = np.random.default_rng(seed)

    def simplexes(*shape):
        weights = rng.random((*shape, states)) * (rng.random((*shape, states)) >= zeros)
        weights[..., rng.integers(states)] += 0.1
        return weights / weights.sum(axis=-1, keepdims=True)

    moves = np.where(
        rng.random(steps) < starts, -1 - rng.integers(2, size=steps), rng.integers(matrices, size=steps)
    )
    moves[0] = -1
    log_emission = spread * rng.normal(size=(symbols, states))
    return HiddenChain(
        simplexes(2), simplexes(matrices, states), log_emission, rng.integers(-1, symbols, steps), moves
    )


def log_joints(chain, steps=None, without=None):
    """Every path, and the log of its probability jointly with the data, from the definition."""
    steps = len(chain.rows) if steps is None else steps
    paths = np.array(list(itertools.product(range(chain.initial.shape[1]), repeat=steps)))
    logs = np.zeros(len(paths))
    for t, (row, move) in enumerate(zip(chain.rows[:steps], chain.moves, strict=False)):
        entry = (
            chain.initial[-1 - move, paths[:, t]]
            if move < 0
            else chain.transition[move, paths[:, t - 1], paths[:, t]]
        )
        with np.errstate(divide="ignore"):
            logs += np.log(entry)
        if row >= 0 and t != without:
            logs += chain.log_emission[row, paths[:, t]]
    return paths, logs


def marginals(paths, logs, states=3):
    return np.einsum("p,ptk->tk", np.exp(logs - logsumexp(logs)), np.eye(states)[paths])


# A spread of 2000 puts emissions beyond the range of a float; 60 puts them near the fast kernel's floors.
@given(seeds, st.integers(1, 6), st.sampled_from([1.0, 60.0, 2000.0]))
def test_every_answer_equals_the_sum_over_every_path(seed, steps, spread):
    chain = random_chain(seed, steps, spread=spread)
    paths, logs = log_joints(chain)
    total = logsumexp(logs)
    left_out = [total - logsumexp(log_joints(chain, without=t)[1]) for t in range(steps)]
    close = {"rtol": 1e-10, "atol": 1e-10}
    for solve in (solver(0), solver(4)):
        assert solve(*chain.arrays, True, logspace.TOTAL)[0] == pytest.approx(total, abs=1e-10)
        np.testing.assert_allclose(
            solve(*chain.arrays, True, logspace.SMOOTHED)[-1], marginals(paths, logs), **close
        )
        np.testing.assert_allclose(
            solve(*chain.arrays, True, logspace.LEAVE_ONE_OUT)[-1][:, 0], left_out, **close
        )
    prefixes = [log_joints(chain, t + 1) for t in range(steps)]
    np.testing.assert_allclose(chain.terms().cumsum(), [logsumexp(p[1]) for p in prefixes], **close)
    for solve in (solver(0), solver(4)):
        np.testing.assert_allclose(
            solve(*chain.arrays, True, logspace.TERMS)[-1][:, 0], chain.terms(), **close
        )
    for filtered in (chain.filtered(), solver(4)(*chain.arrays, True, logspace.FILTERED)[-1]):
        np.testing.assert_allclose(filtered, [marginals(*p)[-1] for p in prefixes], **close)
    path, log_joint = chain.viterbi()
    assert log_joint == pytest.approx(logs.max())
    assert logs[(paths == path).all(axis=1)] == pytest.approx(logs.max())


@given(seeds, st.booleans())
def test_gradients_match_finite_differences_even_at_exact_zeros(seed, log):
    chain = random_chain(seed, 7)
    emission = chain.log_emission if log else np.exp(chain.log_emission)
    emission[0, 0] = emission[0, 0] if log else 0.0
    parameters, data = [chain.initial, chain.transition, emission], (chain.rows, chain.moves, log)
    if not np.isfinite(logspace.step_terms(*parameters, *data).sum()):
        return
    signed = np.random.default_rng(seed).normal(size=7)
    found = [(np.ones(7), solver(width)(*parameters, *data, logspace.GRADIENT)[1:4]) for width in (0, 4)]
    found.append((signed, logspace.weighted_gradient(*parameters, *data, signed)))
    for which, array in enumerate(parameters):
        for index in np.ndindex(array.shape):
            before, terms = array[index], []
            for step in (2e-7, 1e-7, 0.0):  # one-sided, of second order, since a zero cannot go down
                array[index] = before + step
                terms.append(logspace.step_terms(*parameters, *data))
            slopes = (4 * terms[1] - terms[0] - 3 * terms[2]) / 2e-7
            for weights, gradients in found:
                assert gradients[which][index] == pytest.approx(weights @ slopes, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("states", [2, 3, *(pytest.param(k, marks=pytest.mark.slow) for k in (1, 7, 9, 32))])
@pytest.mark.parametrize(
    ("matrices", "zeros", "starts"), [(1, 0, 0), (1, 0.3, 0.01), (1, 0, 0.7), (3, 0.3, 1e-4)]
)
def test_lanes_blocks_and_kmers_agree_with_the_log_scale(states, matrices, zeros, starts):
    chain = random_chain(states, 70_001, states, matrices, zeros=zeros, starts=starts)  # three blocks or more
    for want in range(4):
        fast, exact = (solver(width)(*chain.arrays, True, want) for width in (lanes_for(states), 0))
        assert len(fast[-1]) == (70_001 if want >= logspace.SMOOTHED else 0)  # so it did not fall back
        for part in range([1, 4, 5, 5][want]):
            np.testing.assert_allclose(fast[part], exact[part], rtol=1e-9, atol=1e-9)


def test_a_state_that_scaling_would_lose_is_kept():
    # Left to right: state 0 falls to exp(-5000) of state 1, and then turns out to be the only good one.
    rows = np.repeat([1, 0], [500, 1000])
    chain = HiddenChain([1, 0], [[0.9, 0.1], [0, 1]], [[0, -10], [-10, 0]], rows)
    stays = np.arange(1, 1501)
    paths = np.arange(1500) >= stays[:, None]
    logs = -10 * (paths != rows).sum(axis=1) + (stays - 1) * math.log(0.9) + (stays < 1500) * math.log(0.1)
    assert chain.log_likelihood() == pytest.approx(logsumexp(logs), rel=1e-12)
    assert chain.smoothed()[400, 0] == pytest.approx(1)
    assert all(np.isfinite(part).all() for part in chain.solve(logspace.GRADIENT)[:4])


def test_impossible_data_and_bad_parameters_give_minus_infinity():
    chain = HiddenChain([1, 0], np.eye(2), [[0, -np.inf], [-np.inf, 0]], [0] * 150 + [1, 0])
    total, *gradients, _ = chain.solve(logspace.GRADIENT)
    assert total == -np.inf
    assert not any(gradient.any() for gradient in gradients)
    for question in (chain.smoothed, chain.filtered, chain.viterbi):
        with pytest.raises(ModelError, match="step 150"):
            question()
    for which, bad in [(0, -0.1), (1, np.nan), (1, -0.1), (2, np.nan), (2, np.inf)]:
        chain = random_chain(0, 5000, 2, matrices=1)
        chain.arrays[which].flat[1] = bad
        assert chain.log_likelihood() == -np.inf


@pytest.mark.parametrize(
    ("rows", "moves"),
    [([0, 2], [-1, 0]), ([0, -2], [-1, 0]), ([0, 0], [0, 0]), ([0, 0], [-1, 1]), ([0], [-1, 0])],
)
def test_indices_are_checked(rows, moves):
    with pytest.raises(ValueError, match=r"moves|observation|length"):
        HiddenChain([0.5, 0.5], np.eye(2), np.zeros((2, 2)), rows, moves).log_likelihood()


@pytest.mark.parametrize("states", [2, 3, 7])
def test_viterbi_in_lanes_agrees_with_the_plain_loop(states):
    chain, path = random_chain(2, 3000, states, starts=0.01), np.empty(3000, np.int32)
    log_joint = wide_viterbi(*chain.arrays, path)
    np.testing.assert_array_equal(chain.viterbi()[0], path)
    assert chain.viterbi()[1] == log_joint


def test_viterbi_with_more_states_than_lanes():
    chain = random_chain(1, 4, states=11)
    paths, logs = log_joints(chain)
    path, log_joint = chain.viterbi()
    assert log_joint == pytest.approx(logs.max())
    assert logs[(paths == path).all(axis=1)] == pytest.approx(logs.max())


@pytest.mark.parametrize("given_data", [True, False])
def test_drawn_paths_follow_their_distribution(given_data):
    chain, rng = random_chain(3, 4), np.random.default_rng(0)
    if given_data:
        drawn = chain.sample_paths(rng, 5000)
    else:
        chain.rows[:] = -1
        drawn = np.array(
            [simulate_path(rng, chain.initial, chain.transition, chain.moves) for _ in range(5000)]
        )
    logs = log_joints(chain)[1]
    counts = np.bincount(drawn @ 3 ** np.arange(3, -1, -1), minlength=81)
    possible = logs > -np.inf
    assert not counts[~possible].any()
    assert stats.chisquare(counts[possible], 5000 * np.exp(logs - logsumexp(logs))[possible]).pvalue > 0.01


def test_the_ops_run_the_kernels():
    chain = random_chain(5, 9)
    inputs = [pt.dmatrix(), pt.dtensor3(), pt.dmatrix()]
    terms = forward_terms(*inputs, chain.rows, chain.moves, states=3)
    outputs = [
        terms,
        as_leave_one_out(forward_terms(*inputs, chain.rows, chain.moves, states=3)),
        pt.grad(terms.sum(), inputs[2]),
    ]
    found = interpret(inputs, outputs)(*chain.arrays[:3])
    for value, expected in zip(
        found, [chain.terms(), chain.leave_one_out(), chain.expected_counts().emission], strict=True
    ):
        np.testing.assert_allclose(value, expected, atol=1e-12)
    plain = chain.initial[0], chain.transition[0], chain.log_emission
    [total] = interpret([], [forward_terms(*plain).sum()], stable=True)()
    assert total == pytest.approx(HiddenChain(*plain).log_likelihood())
