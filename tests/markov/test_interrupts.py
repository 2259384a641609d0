"""A signal's handler stops long calls on chains, also from inside a compiled graph."""

import signal

import numpy as np
import pandas as pd
import pytest

import likebayes_pm as lb

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")]


def many_states(steps, states=1000):
    rng = np.random.default_rng(0)
    chain = {"initial": np.ones(states) / states, "transition": rng.dirichlet(np.ones(states), states)}
    model = lb.hidden_markov(rng.poisson(5, steps), states, emission="poisson", **chain)
    return model, {"rate": np.linspace(1, 9, states)}


def long_drift(steps):
    table = pd.DataFrame({"time": [0, steps // 3], "count": [5, 5], "size": 10})
    return lb.wright_fisher(table, population_size=2000, method="exact", mutation=0.01), {"selection": 0.0}


def likelihood(model, values):
    return lb.log_likelihood(model, **values)


def fit(model, _):
    return lb.fit_ml(model, starts=1, random_seed=1)


@pytest.mark.parametrize(
    ("build", "call"),
    [
        (many_states, likelihood),
        (many_states, lb.state_probabilities),
        (many_states, lb.viterbi),
        (long_drift, likelihood),
        (long_drift, fit),
    ],
)
def test_a_long_call_is_stopped_from_within(build, call):
    call(*build(30))  # compiles
    arguments = build(60_000)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        # After it fires, the timer counts down again, and so tells how much more work was done.
        signal.setitimer(signal.ITIMER_VIRTUAL, 1, 1000)
        with pytest.raises(KeyboardInterrupt):
            call(*arguments)
    finally:
        left, _ = signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert 1000 - left < 2
    assert np.isfinite(likelihood(*build(30)))
