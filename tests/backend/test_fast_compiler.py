"""The fast backend's lean compiler, and the caches that let a later process skip its work."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from likebayes_pm._backend.fast.codegen import lean_compiler


def test_a_function_left_without_machine_code_still_serves_later_callers():
    inner = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)(lambda x: np.full(2, x).sum())

    @numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
    def printing(x):  # reaches Python through its environment
        print("seen", inner(x))

    with lean_compiler():
        printing.compile((numba.float64,))
    assert inner.overloads[numba.float64,].library._deferred
    assert not printing.overloads[numba.float64,].library._deferred

    @numba.njit
    def outer(x):
        printing(x)
        return inner(x) + 1

    assert outer(2.0) == 5


@pytest.mark.slow
def test_a_second_process_compiles_nothing_and_neither_leaves_temporary_files(tmp_path):
    script = """
import likebayes_pm as lb
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    fit = lb.fit_ml(lb.negative_binomial([0, 9, 2, 14, 1]))
print(repr(fit.log_likelihood), bool(compiled.buffer))
"""
    (tmp_path / "tmp").mkdir()
    places = {
        "LIKEBAYES_CACHE_DIR": str(tmp_path / "ours"),
        "PYTENSOR_FLAGS": f"base_compiledir={tmp_path}",
        "TMPDIR": str(tmp_path / "tmp"),
    }
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | places, text=True).split()
        for _ in range(2)
    )
    assert (first[1], second) == ("True", [first[0], "False"])
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.slow
def test_cached_ops_that_call_python_serve_a_new_model_and_stay_out_of_pytensors_way(tmp_path):
    """PyTensor finds LAPACK's routines in object mode."""
    script = """
import sys, numpy as np, pytensor.tensor as pt
from likebayes_pm._backend.graphs import CompiledDensity
x = pt.dmatrix()
output = pt.concatenate([pt.linalg.cholesky(x)[1] + float(sys.argv[1]), x.ravel()])
call = CompiledDensity([x], output, 1).bind([(2, 2)], [])
print(*call(np.array([[4.0, 2.0, 2.0, 10.0]]))[0][0])
"""
    places = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    places["LIKEBAYES_CACHE_DIR"] = str(tmp_path / "ours")
    for shift in (1, 2):
        printed = subprocess.check_output([sys.executable, "-c", script, str(shift)], env=places, text=True)
        assert list(map(float, printed.split())) == [1 + shift, 3 + shift]
    assert not list((tmp_path / "numba").iterdir())
