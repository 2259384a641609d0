"""A signal that comes during a kernel ends in its handler's exception."""

import signal
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pytest

from likebayes_pm._backend.choice import chosen_backend
from likebayes_pm.core.kernels import check_signals, kernel


class Sums(NamedTuple):
    first: np.ndarray
    second: np.ndarray


@kernel(cache=True)
def unchecked(steps):
    total = 0.0
    for step in range(steps):
        total += np.sin(step)
    return Sums(np.full(1, total), np.ones(1))


@kernel(cache=True)
def checked(done, steps):
    for step in range(steps):
        check_signals()
        done[0] = step + 1


@kernel(cache=True)
def calling(done, steps):
    checked(done, steps)
    return done.copy(), done.copy()


@contextmanager
def pressing_ctrl_c_soon():
    usual = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, usual)


@pytest.mark.skipif(chosen_backend() == "stock", reason="Numba itself mishandles this signal")
def test_a_kernel_that_returns_arrays_raises_a_plain_keyboard_interrupt():
    unchecked(1)
    with pytest.raises(KeyboardInterrupt), pressing_ctrl_c_soon():
        unchecked(10**7)
    assert unchecked(2).first == pytest.approx(np.sin(1))


def test_a_loop_that_checks_is_left_early():
    done = np.zeros(1, np.int64)
    assert calling(done, 1000)[0] == 1000
    with pytest.raises(KeyboardInterrupt), pressing_ctrl_c_soon():
        calling(done, 10**11)
    assert 0 < done[0] < 10**11
